"""Training for a number of steps, whatever the size of the data."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from vduq import progress
from vduq.training.loop import fit

STEPS_PER_CHECK = 25
_VALIDATION_BATCH_ROWS = 1024


class _RandomBatches(IterableDataset):
    def __init__(self, x: Tensor, y: Tensor, batch_size: int, steps: int) -> None:
        self.x, self.y, self.batch_size, self.steps = x, y, min(batch_size, len(x)), steps
        self.unused = torch.empty(0, dtype=torch.long)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(self.steps):
            if len(self.unused) < self.batch_size:
                self.unused = torch.randperm(len(self.x))
            rows, self.unused = self.unused[: self.batch_size], self.unused[self.batch_size :]
            yield self.x[rows], self.y[rows]


def train_in_steps(
    objective: nn.Module,
    groups: list[dict[str, Any]],
    data: tuple[Tensor, Tensor],
    validation: tuple[Tensor, Tensor],
    *,
    steps: int,
    batch_size: int,
    patience: int | None,
    steps_per_check: int = STEPS_PER_CHECK,
) -> None:
    """Train for a number of steps that does not depend on the table's size, keeping the best on validation."""
    checks_made = -(-steps // steps_per_check)
    loader = DataLoader(_RandomBatches(*data, batch_size, -(-steps // checks_made)), batch_size=None)
    validated = len(validation[0]) > 0
    bar = progress.bar("Training the network", checks_made)

    def advance(*_: object) -> None:
        bar.update()

    with bar:
        fit(
            objective,
            loader,
            epochs=checks_made,
            batch_size=_VALIDATION_BATCH_ROWS,
            optimizer=torch.optim.Adam(groups, fused=data[0].device.type in ("cpu", "cuda")),
            scheduler="one_cycle",
            validation=validation if validated else None,
            patience=patience if validated else None,
            callback=advance,
            progress=False,
        )
