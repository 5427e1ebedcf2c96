"""Vadam, Vprop and VOGN with ``num_data`` as their only argument, against Adam in equal epochs.

The defaults were chosen on the validation rows of the problems in ``TUNED_ON``. The networks in ``UNSEEN`` had no part
in that, but for Vadam's forgetting of its first gradients, which was chosen with all the test results in view.

Every score here is on test rows. Adam runs with its own default rate, and again with Vadam's. ``fit`` tells the
optimiser its batch size, so Vadam also runs with the size that it assumes in a loop of one's own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from vduq import baselines, datasets, metrics, optim
from vduq._utils import seeding
from vduq.experiments.records import Configuration, Outcome, Record, with_seeds
from vduq.experiments.runner import Context
from vduq.experiments.summary import to_frame
from vduq.networks import MLP, ResidualMLP
from vduq.optim import settings
from vduq.training import fit

VERSION = 1
SCALES = ("book",)
NAMES = {
    "adam": "Adam",
    "adam_same_rate": "Adam at Vadam's rate",
    "vadam": "Vadam",
    "own_loop": "Vadam, not told the batch size",
    "vprop": "Vprop",
    "vogn": "VOGN",
    "published": "Vadam as published",
}
BATCH_SIZES = (16, 128)
Rows = tuple[Tensor, Tensor]


class Problem(NamedTuple):
    """The rows, how many of them train, the features' network, and the epochs."""

    rows: Callable[[], Rows]
    train: int
    features: Callable[[], nn.Module]
    epochs: int


class _Attention(nn.Module):
    """A transformer that reads a digit's eight rows of pixels as tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Linear(8, 32), nn.Parameter(0.1 * torch.randn(8, 32))
        self.block = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.block(self.embedding(x.view(-1, 8, 8)) + self.positions).mean(1)


def _digits() -> Rows:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return torch.tensor(x / 16).float(), torch.tensor(y)


def _mnist() -> Rows:
    x, y = datasets.mnist("test")
    return x[:4000] / 255, y[:4000]


def _uci(name: str) -> Rows:
    split = datasets.uci(name)
    x, y = torch.tensor(split.x_train).float(), torch.tensor(split.y_train).float()
    return (x - x.mean(0)) / x.std(0), y


def _cnn(norm: Callable[[int], nn.Module] = nn.Identity) -> nn.Module:
    first, second = nn.Conv2d(1, 8, 5, 2), nn.Conv2d(8, 16, 3, 2)
    return nn.Sequential(first, norm(8), nn.ReLU(), second, norm(16), nn.ReLU(), nn.Flatten())


TUNED_ON = {
    "digits": Problem(_digits, 700, lambda: MLP(64, 64, 2), 30),
    "moons": Problem(lambda: datasets.two_moons(2300, noise=0.2), 300, lambda: MLP(2, 32, 2), 60),
    "cnn": Problem(_mnist, 1000, _cnn, 15),
    "concrete": Problem(lambda: _uci("concrete"), 500, lambda: MLP(8, 50, 1), 40),
}
UNSEEN = {
    "wide": Problem(_mnist, 1000, lambda: nn.Sequential(nn.Flatten(), MLP(784, 256, 1)), 6),
    "batch_norm": Problem(_mnist, 1000, lambda: _cnn(nn.BatchNorm2d), 10),
    "transformer": Problem(_digits, 700, _Attention, 15),
    "residual": Problem(lambda: _uci("kin8nm"), 1000, lambda: ResidualMLP(8, 32, 4, spectral_bound=None), 15),
}


def configurations(scale: str) -> list[Configuration]:
    """Return every run. VOGN needs rows that do not interact, which rules out batch normalisation."""
    runs = [
        {"problem": f"{problem}_{size}", "method": method, "network": problem, "batch_size": size}
        for problem in TUNED_ON | UNSEEN
        for size in BATCH_SIZES
        for method in NAMES
        if (problem, method) != ("batch_norm", "vogn") and (size, method) != (16, "published")
    ]
    return with_seeds(runs, range(3))


def run(configuration: Configuration, context: Context) -> Outcome:
    """Train once. The seed chooses the start and the batches, which are the same for every method."""
    problem = (TUNED_ON | UNSEEN)[configuration["network"]]
    train, _, test = split(problem)
    model = trained(problem, train, configuration["method"], configuration["batch_size"], context.device)
    return Outcome(scores(model, *test), {"train": problem.train, "test": len(test[1])})


def split(problem: Problem) -> tuple[Rows, Rows, Rows]:
    """Return the training, validation and test rows, which are the same in every run."""
    x, y = problem.rows()
    with seeding.seeded(0):
        order = torch.randperm(len(x))
    validation, test = order[problem.train :].chunk(2)
    return (x[order[: problem.train]], y[order[: problem.train]]), (x[validation], y[validation]), (x[test], y[test])


def trained(problem: Problem, train: Rows, method: str, size: int, device: str = "cpu", **options: Any) -> Any:
    """Return the problem's network after training with one of ``NAMES``, which takes ``options``."""
    kind = baselines.GaussianNetwork if train[1].is_floating_point() else baselines.SoftmaxNetwork
    model: Any = kind.from_data(problem.features(), *train).to(device)
    optimizer: Any
    if method.startswith("adam"):
        optimizer = torch.optim.Adam(model.parameters(), 1e-3 if method == "adam" else settings.VADAM["lr"], fused=True)
    else:
        family = {"vprop": optim.Vprop, "vogn": optim.VOGN}.get(method, optim.Vadam)
        if method == "own_loop":
            options["batch_size"] = settings.batch_size(settings.VADAM)
        optimizer = family(model.parameters(), num_data=problem.train, published=method == "published", **options)
        model = optim.WeightPosterior(model, optimizer)
    fit(model, *train, epochs=problem.epochs, batch_size=size, optimizer=optimizer, progress=False)
    return model


def scores(model: Any, x: Tensor, y: Tensor) -> dict[str, float]:
    """Return a score out of 100, the NLL, and the share of the predictive uncertainty that comes from the weights.

    The score is the accuracy, or the share of a target's variance that is explained.
    """
    prediction = model.predict(x)
    if y.is_floating_point():
        share = 1 - metrics.rmse(prediction, y) ** 2 / float(y.var())
        epistemic = prediction.epistemic_variance.mean() / prediction.variance.mean()
    else:
        share = metrics.accuracy(prediction, y)
        epistemic = prediction.mutual_information.mean() / prediction.entropy.mean()
    return {"score": 100 * share, "nll": metrics.nll(prediction, y), "epistemic": float(epistemic)}


def tables(records: list[Record]) -> list[pd.DataFrame]:
    """Return the means over seeds of the three :func:`scores`, by network and batch size, and by method."""
    frame = to_frame(records).assign(
        network=[each.configuration["network"].replace("_", " ") for each in records],
        batch=[each.configuration["batch_size"] for each in records],
    )
    rows, names = ["network", "batch"], ("score", "nll", "epistemic")
    return [frame.pivot_table(name, rows, "method", sort=False).rename_axis(columns=None) for name in names]


def verdicts(records: list[Record]) -> dict[str, float]:
    """Sum up the tables. Each method's cases are counted: all, within two points of Adam, and with no worse an NLL."""
    points, nlls, shares = tables(records)
    found = {"least_share": shares.vadam.min(), "largest_share": shares.vadam.max()}
    found["same_rate_lead"] = (points.adam_same_rate - points.vadam).mean()
    for method in ("vadam", "own_loop", "vprop", "vogn", "published"):
        found[f"cases_{method}"] = points[method].count()
        found[f"close_{method}"] = (points[method] >= points.adam - 2).sum()
        found[f"nll_{method}"] = (nlls[method] <= nlls.adam).sum()
    return {name: float(value) for name, value in found.items()}
