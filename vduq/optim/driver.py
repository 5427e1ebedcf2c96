"""What a trainer's callback does to a variational optimiser."""

from contextlib import ExitStack, suppress
from typing import Any

import torch

from vduq.optim.core import VariationalOptimizer


class Driver:
    """Holds a draw in the weights for each micro-batch's forward and backward pass, and at no other time.

    Args:
        optimizer: The trainer's optimiser.
        max_grad_norm: The trainer's own limit on the gradient, which the optimiser takes over.
        loader: The training rows' loader.
        size: The rows of a micro-batch, if the trainer knows.
        pieces: The micro-batches of a step.
        processes: How many train together.
    """

    def __init__(
        self, optimizer: object, max_grad_norm: float | None, loader: Any, size: int | None, pieces: int, processes: int
    ) -> None:
        name = type(optimizer).__name__
        if not isinstance(optimizer, VariationalOptimizer):
            raise ValueError(f"the trainer's optimizer must come from vduq.optim; got {name}")
        if hasattr(optimizer, "step_on_batch"):
            raise ValueError(f"optimizer {name} needs each row's own gradient, which a trainer lacks; use vduq.fit")
        if optimizer.param_groups[0]["num_draws"] != 1:
            raise ValueError("num_draws must be 1 in a trainer, which passes each batch only once")
        for group in optimizer.param_groups:
            if any(each.requires_grad and torch.finfo(each.dtype).bits < 32 for each in group["params"]):
                raise ValueError("precision must keep the weights in 32 bits, or rounding loses their noise; use mixed")
        self.optimizer, self._held, self._limit = optimizer, ExitStack(), optimizer.max_grad_norm
        optimizer.driven, optimizer.max_grad_norm = True, max_grad_norm or self._limit
        self._pieces, self._batches, self._last_share = pieces, 0, 1.0
        rows = size and size * pieces * processes
        # A stream has no length, and so no last batch to expect.
        with suppress(TypeError, AttributeError):
            if size and rows and processes == 1:
                self._batches, rest = len(loader), len(loader.dataset) - (len(loader) - 1) * size
                last = (self._batches - 1) % pieces * size + (rest if 0 < rest < size else size)
                rows = last if self._batches <= pieces else rows
                self._last_share = last / rows
        optimizer._expect_batches(rows)

    @property
    def steps_per_epoch(self) -> int:
        """The steps of a pass over the loader, or 0 if they are not known."""
        return -(-self._batches // self._pieces)

    def begin(self, step: int) -> None:
        """Tell the optimiser if this step of an epoch, counted from 0, is the last, which may have fewer rows."""
        self.optimizer._expect_share(self._last_share if step + 1 == self.steps_per_epoch else 1.0)

    def hold(self) -> None:
        """Put this step's draw into the weights."""
        if not self.optimizer.sampling:
            self._held.enter_context(self.optimizer.sample_weights())

    def release(self, *_: object) -> None:
        """Restore the means."""
        self._held.close()

    def finish(self) -> None:
        """Leave the weights and the optimiser as they would be with no trainer."""
        self.release()
        self.optimizer.driven, self.optimizer.max_grad_norm = False, self._limit
