"""What a model's ``from_data`` learns from the training set before training starts."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from vduq import checks, state
from vduq.predictor import TASKS

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class DataSample:
    """Up to ``SAMPLE_ROWS`` random training inputs, and the sizes of the whole set."""

    x: Tensor
    num_data: int
    num_outputs: int

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return tuple(self.x.shape[1:])

    def features(self, network: nn.Module, *, training: bool) -> Tensor:
        """Pass the inputs through ``network``, which must return one finite vector per row."""
        if not isinstance(network, nn.Module):
            raise TypeError(f"features must be a torch.nn.Module; got {type(network).__name__}")
        # Large inputs go in pieces, which bounds memory and gives batch norm the batches of training.
        pieces = self.x.tensor_split(1 if self.x.ndim <= 2 else -(-len(self.x) // 128))
        with state.mode(network, training=training), torch.no_grad():
            outputs = [network(state.to_inputs(piece, network)) for piece in pieces]
        if not isinstance(outputs[0], Tensor) or outputs[0].ndim != 2:
            found = tuple(outputs[0].shape) if isinstance(outputs[0], Tensor) else type(outputs[0]).__name__
            raise ValueError(f"features must return a tensor of shape (rows, features); got {found}")
        result = torch.cat(outputs)
        checks.finite("the output of features", result)
        return result.to(state.reference_tensor(network, result).dtype)


def sample_data(x: Any, y: Any, task: str, num_data: int | None = None, num_classes: int | None = None) -> DataSample:
    """Check a training set, given as arrays or as a ``DataLoader`` of pairs, and draw a sample from it."""
    checks.one_of("task", task, TASKS)
    if isinstance(x, DataLoader):
        if y is not None:
            raise ValueError("y must be left out when x is a DataLoader")
        inputs, targets = _scan_loader(x)
    else:
        if y is None:
            raise ValueError("y is required unless x is a DataLoader")
        inputs, targets = checks.as_rows("x", x), checks.as_rows("y", y)
        checks.same_length(x=inputs, y=targets)
        checks.finite("x", inputs)
        inputs = inputs[torch.randperm(len(inputs))[:SAMPLE_ROWS].to(inputs.device)]
    if num_data is not None:
        checks.whole_number("num_data", num_data)
    return DataSample(inputs, int(num_data or len(targets)), _count_outputs(targets, task, num_classes))


def _scan_loader(loader: DataLoader) -> tuple[Tensor, Tensor]:
    """Return a uniform sample of the inputs and every target. A loader may be sorted by class, so read it all."""
    kept: list[Tensor] = []
    targets: list[Tensor] = []
    keys = torch.empty(0)
    for batch in loader:
        x, y = split_pair(batch)
        checks.finite(f"x in batch {len(targets)}", x)
        targets.append(y)
        keys, best = torch.cat([keys, torch.rand(len(x))]).topk(min(SAMPLE_ROWS, len(keys) + len(x)))
        kept = [kept[index] if index < len(kept) else x[index - len(kept)].clone() for index in best.tolist()]
    if not targets:
        raise ValueError("x must have at least one row; the DataLoader is empty")
    return torch.stack(kept), torch.cat(targets)


def split_pair(batch: Any) -> tuple[Tensor, Tensor]:
    """Return the inputs and targets of a batch from a ``DataLoader``."""
    if not isinstance(batch, list | tuple) or len(batch) != 2:
        raise ValueError("a DataLoader must yield (x, y) pairs")
    return checks.as_rows("x", batch[0]), checks.as_rows("y", batch[1])


def _count_outputs(y: Tensor, task: str, num_classes: int | None) -> int:
    if task == "classification":
        if num_classes is not None:
            checks.whole_number("num_classes", num_classes, minimum=2)
        checks.labels("y", y, num_classes)
        if num_classes is None and int(y.max()) == 0:
            raise ValueError("y holds only class 0; pass num_classes if it is a sample")
        return int(num_classes or int(y.max()) + 1)
    if num_classes is not None:
        raise ValueError("num_classes is only for task='classification'")
    if y.ndim > 2 or y[0].numel() == 0:
        raise ValueError(f"y must have shape (rows,) or (rows, targets); got {tuple(y.shape)}")
    checks.finite("y", y, allow_nan=y[0].numel() > 1)
    return y[0].numel()


def describe(
    features: nn.Module, x: Any, y: Any, task: str, num_classes: int | None = None
) -> tuple[int, int, tuple[int, ...]]:
    """Check a training set, and return the number of features, the number of outputs and the shape of a row."""
    with state.seeded(0):
        sample = sample_data(x, y, task, num_classes=num_classes)
    embedded = DataSample(sample.x[:2], sample.num_data, sample.num_outputs).features(features, training=False)
    return embedded.shape[1], sample.num_outputs, sample.input_shape
