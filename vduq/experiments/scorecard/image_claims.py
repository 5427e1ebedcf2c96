"""What the paper says about CIFAR-10."""

from collections.abc import Callable
from contextlib import suppress

import pandas as pd

from vduq.experiments.scorecard.claim import Claim, NotAtThisScaleError, Runs, Test, gap, spread
from vduq.experiments.studies.cifar10 import INDUCING_COUNTS, PUBLISHED, own_score

_Rule = Callable[[Runs], pd.Series]
_CAP_HELPS = "Spectral normalisation improves vDUQ's uncertainty"
# A method is judged by whichever of its settings detects SVHN best, where a scale tries others.
_OTHER_SETTINGS = {"duq": ("duq_published",)}


def _auroc(runs: Runs, method: str) -> pd.Series:
    return runs("table1", method)[f"auroc_svhn_{own_score(method)}"]


def _points(runs: Runs, method: str, problem: str = "table1") -> pd.Series:
    return 100 * runs(problem, method).accuracy


def _best_setting(runs: Runs, method: str) -> str:
    with suppress(NotAtThisScaleError):
        return max([method, *_OTHER_SETTINGS.get(method, ())], key=lambda each: _auroc(runs, each).mean())
    return method


def _row(
    statement: str, method: str, rule: str, holds: _Rule, where: str = "Table 1", premise: str | None = None
) -> Claim:
    def ours(runs: Runs) -> str:
        best = _best_setting(runs, method)
        return f"{spread(_points(runs, best), 1)}%, {spread(_auroc(runs, best), 3)}"

    accuracy, auroc = PUBLISHED[method]
    published = f"AUROC {auroc}" if accuracy is None else f"{accuracy}%, {auroc:.3f}"
    table = "cifar-table-1" if where == "Table 1" else "batch-norm-ablation"
    test = Test("cifar10", table, rule, holds, ours, shown_apart={"medium": "cifar-medium"})
    return Claim(where, statement, published, test, premise)


def _detects_better(name: str, method: str, rule: str = "its AUROC is the higher") -> Claim:
    def holds(runs: Runs) -> pd.Series:
        return gap(_auroc(runs, _best_setting(runs, method)), _auroc(runs, "softmax"))

    return _row(f"{name} detects SVHN better than softmax", method, rule, holds)


def _as_accurate(name: str, method: str, points: float) -> Claim:
    def holds(runs: Runs) -> pd.Series:
        return gap(_points(runs, method), _points(runs, "softmax")) + points

    return _row(f"{name} is about as accurate as softmax", method, f"it loses at most {points:g} point", holds)


def _less_accurate(name: str, method: str, published: str) -> Claim:
    test = Test(
        "cifar10",
        "cifar-table-3",
        "its accuracy is below vDUQ's after as many epochs",
        lambda runs: gap(_points(runs, "vduq_10", "table3"), _points(runs, method, "other_gps")),
        lambda runs: (
            f"{spread(_points(runs, method, 'other_gps'), 1)}% against {spread(_points(runs, 'vduq_10', 'table3'), 1)}%"
        ),
    )
    return Claim("Section 5.3", f"{name} is less accurate than vDUQ", published, test)


def _table3(runs: Runs) -> pd.DataFrame:
    return pd.DataFrame({count: _points(runs, f"vduq_{count}", "table3") for count in INDUCING_COUNTS})


def _share_above_one(runs: Runs) -> pd.Series:
    return runs("table1", "softmax").batch_norm_constants.map(lambda constants: (pd.Series(constants) > 1).mean())


CLAIMS = [
    _row(
        "A softmax WRN is accurate, and its entropy detects SVHN",
        "softmax",
        "accuracy is above 80%, and AUROC above 0.8",
        lambda runs: (_points(runs, "softmax") > 80) & (_auroc(runs, "softmax") > 0.8),
    ),
    _detects_better("An ensemble of five", "ensemble"),
    _detects_better("SNGP", "sngp"),
    _detects_better("DUQ", "duq", "with the best of the penalties tried, its AUROC is the higher"),
    _detects_better("vDUQ", "vduq"),
    _as_accurate("vDUQ", "vduq", 1),
    _as_accurate("vDUQ without spectral normalisation", "vduq_free", 0.5),
    _row(
        _CAP_HELPS,
        "vduq_free",
        "at the same batch-norm momentum, the AUROC without it is the lower",
        lambda runs: gap(_auroc(runs, "vduq_momentum"), _auroc(runs, "vduq_free")),
    ),
    _row(
        "Normalising only the convolutions loses that gain",
        "vduq_convolutions",
        "at the same batch-norm momentum, its AUROC is below vDUQ's",
        lambda runs: gap(_auroc(runs, "vduq_momentum"), _auroc(runs, "vduq_convolutions")),
        "Section 5.3",
        _CAP_HELPS,
    ),
    _less_accurate("SV-DKL", "sv_dkl", "91%, on a smaller network"),
    _less_accurate("The convolutional GP", "convolutional_gp", "64.6%"),
    Claim(
        "Section 5.3",
        "An epoch is barely slower than with a softmax output",
        "1.03 times as long",
        Test(
            "benchmarks",
            "wide-resnet-speed",
            "a training step of WRN-16-4 on a CPU takes at most 1.10 times as long",
            lambda runs: runs("wide_resnet", "cpu")["full.step"] <= 1.1,
            lambda runs: spread(runs("wide_resnet", "cpu")["full.step"]),
        ),
    ),
    Claim(
        "Figure 5",
        "Most batch-norm layers of a trained network have a Lipschitz constant above 1",
        "95%",
        Test(
            "cifar10",
            "batch-norm-constants",
            "more than half of a softmax network's do",
            lambda runs: _share_above_one(runs) > 0.5,
            lambda runs: spread(100 * _share_above_one(runs), 0) + "%",
        ),
    ),
    Claim(
        "Table 3",
        "Accuracy barely depends on the number of inducing points",
        "96.07% to 96.25%",
        Test(
            "cifar10",
            "cifar-table-3",
            "from 10 to 100 points it varies by under one point",
            lambda runs: 1 - (_table3(runs).max(axis=1) - _table3(runs).min(axis=1)),
            lambda runs: f"{_table3(runs).mean().min():.1f}% to {_table3(runs).mean().max():.1f}%",
        ),
    ),
]
