"""How the estimators split their rows and spend their training steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from vduq import checks, metrics
from vduq.training import fit

KERNELS = ("rbf", "matern12", "matern32", "matern52")
STEPS_PER_CHECK = 25
MAX_VALIDATION_ROWS = 1024
# Fewer validation rows than this say more about chance than about the model.
_MIN_VALIDATION_ROWS = 8


@dataclass(frozen=True)
class Recipe:
    """The settings that all estimators share. :class:`vduq.VDUQRegressor` describes them."""

    num_inducing: int | None
    kernel: str
    width: int
    depth: int
    spectral_bound: float | None
    max_steps: int | None
    lr: float
    validation_fraction: float
    device: str

    def __post_init__(self) -> None:
        for name in ("num_inducing", "max_steps"):
            if getattr(self, name) is not None:
                checks.whole_number(name, getattr(self, name))
        checks.one_of("kernel", self.kernel, KERNELS)
        checks.whole_number("width", self.width)
        checks.whole_number("depth", self.depth, minimum=0)
        if self.spectral_bound is not None:
            checks.positive("spectral_bound", self.spectral_bound)
        checks.positive("lr", self.lr)
        checks.fraction("validation_fraction", self.validation_fraction, or_zero=True)
        checks.device("device", self.device)

    def steps(self, rows: int) -> int:
        """Return the most gradient steps for a table of this size."""
        return self.max_steps or min(1500, max(400, rows // 5))

    def patience(self, rows: int) -> int:
        """Return how many checks may pass without progress: half the run, since annealing brings late gains."""
        return max(1, self.steps(rows) // (2 * STEPS_PER_CHECK))


class ValidatedByLikelihood(nn.Module):
    """Trains on a model's own loss, and stops on the likelihood of its whole prediction."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the model's loss or, in evaluation mode, the mean NLL."""
        return self.model.loss(x, y) if self.training else x.new_tensor(metrics.nll(self.model.predict(x), y))


def split_rows(rows: int, validation_fraction: float) -> tuple[Tensor, Tensor]:
    """Return shuffled training rows and validation rows. A tiny table has no validation rows."""
    held = min(int(rows * validation_fraction), MAX_VALIDATION_ROWS)
    held = held if held >= _MIN_VALIDATION_ROWS else 0
    order = torch.randperm(rows)
    return order[held:], order[:held]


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
    fit(
        objective,
        loader,
        epochs=checks_made,
        batch_size=MAX_VALIDATION_ROWS,
        optimizer=torch.optim.Adam(groups, fused=data[0].device.type in ("cpu", "cuda")),
        scheduler="one_cycle",
        validation=validation if validated else None,
        patience=patience if validated else None,
        progress=False,
    )
