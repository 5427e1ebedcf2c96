"""Arrays and ``DataLoader`` objects as one source of checked batches on the model's device."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from vduq import checks, state
from vduq.predictor import Predictor
from vduq.sample import split_pair


class Batches:
    """A data set for ``model``. Arrays stay where they are, so arrays on the device are never copied."""

    def __init__(self, model: nn.Module, x: Any, y: Any, batch_size: int, prefix: str = "") -> None:
        self.model, self.batch_size, self.prefix = model, batch_size, prefix
        self.loader = x if isinstance(x, DataLoader) else None
        if self.loader is not None and y is not None:
            raise ValueError(f"{prefix}y must be left out when {prefix}x is a DataLoader")
        if self.loader is None:
            if y is None:
                raise ValueError(f"{prefix}y is required unless {prefix}x is a DataLoader")
            self.x, self.y = self._checked(x, y)
        self._reference = state.reference_tensor(model)
        self._takes_indices = state.takes_indices(model)

    def in_order(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield every row once."""
        if self.loader is not None:
            yield from self._from_loader(self.loader)
        else:
            for x, y in zip(self.x.split(self.batch_size), self.y.split(self.batch_size), strict=True):
                yield self._to_model(x, y)

    def shuffled(self, seed: int, epoch: int, rank: int, processes: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield this process's share of one epoch, in an order that depends only on the seed and the epoch."""
        order_seed = state.derive_seed(seed, epoch)
        if self.loader is not None:
            if hasattr(self.loader.sampler, "set_epoch"):
                self.loader.sampler.set_epoch(epoch)
            for owner in (self.loader, self.loader.sampler):
                if (generator := getattr(owner, "generator", None)) is not None:
                    generator.manual_seed(order_seed)
            yield from self._from_loader(self.loader)
            return
        order = torch.randperm(len(self.x), generator=torch.Generator().manual_seed(order_seed))
        # Every process must take the same number of steps, so a few rows may be used twice.
        order = order[torch.arange(rank, len(order) + -len(order) % processes, processes) % len(order)]
        ends = self._batch_ends(len(order))
        x_rows, y_rows = (order.to(tensor.device).tensor_split(ends) for tensor in (self.x, self.y))
        for for_x, for_y in zip(x_rows, y_rows, strict=True):
            yield self._to_model(self.x.index_select(0, for_x), self.y.index_select(0, for_y))

    def steps(self, processes: int) -> int:
        """Return the number of batches in each process's epoch."""
        return len(self.loader) if self.loader is not None else len(self._batch_ends(-(-len(self.x) // processes))) + 1

    def fingerprint(self) -> str:
        """Identify the data, so that a checkpoint is not resumed on other rows."""
        if self.loader is not None:
            return f"a DataLoader with batch size {self.loader.batch_size}"
        digest = hashlib.sha256()
        for tensor in (self.x, self.y):
            for piece in tensor.split(1024):
                digest.update(piece.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return f"{len(self.x)} rows ({digest.hexdigest()[:12]}) in batches of {self.batch_size}"

    def _batch_ends(self, rows: int) -> list[int]:
        # A lone last row joins the batch before it, since batch normalisation cannot train on one row.
        return list(range(self.batch_size, rows - (self.batch_size > 1), self.batch_size))

    def _from_loader(self, loader: DataLoader) -> Iterator[tuple[Tensor, Tensor]]:
        number = -1
        for number, batch in enumerate(loader):
            yield self._to_model(*self._checked(*split_pair(batch), f" in batch {number}"))
        if number < 0:
            raise ValueError(f"{self.prefix}x must have at least one row; the DataLoader is empty")

    def _checked(self, x: Any, y: Any, suffix: str = "") -> tuple[Tensor, Tensor]:
        x_name, y_name = f"{self.prefix}x{suffix}", f"{self.prefix}y{suffix}"
        x, y = checks.as_rows(x_name, x).detach(), checks.as_rows(y_name, y).detach()
        checks.same_length(**{x_name: x, y_name: y})
        if isinstance(self.model, Predictor):
            self.model.check_inputs(x, x_name)
            self.model.check_targets(y, y_name)
        else:
            checks.finite(x_name, x)
            checks.finite(y_name, y)
        return x, y

    def _to_model(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        device, dtype = self._reference.device, self._reference.dtype
        x_type = x.dtype if self._takes_indices and not x.is_floating_point() else dtype
        y_type = dtype if y.is_floating_point() else y.dtype
        to_accelerator = device.type != "cpu"
        return x.to(device, x_type, non_blocking=to_accelerator), y.to(device, y_type, non_blocking=to_accelerator)
