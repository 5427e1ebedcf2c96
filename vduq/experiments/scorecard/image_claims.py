"""What the paper says about CIFAR-10."""

from contextlib import suppress

import pandas as pd

from vduq.experiments.scorecard.claim import Claim, NotAtThisScaleError, Runs, Test, first_higher, first_lower
from vduq.experiments.studies.cifar10 import INDUCING_COUNTS, NAMES, PUBLISHED, own_score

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


def _published_aurocs(first: str, second: str) -> str:
    return f"{PUBLISHED[first][1]:.3f} against {PUBLISHED[second][1]:.3f}"


def _detects_better(name: str, method: str, rule: str = "its AUROC is the higher") -> Claim:
    def sides(runs: Runs) -> dict[str, pd.Series]:
        return {NAMES[each]: _auroc(runs, each) for each in (_best_setting(runs, method), "softmax")}

    test = Test("cifar10", "cifar10", "cifar-table-1", rule, sides, first_higher, 3)
    return Claim("Table 1", f"{name} detects SVHN better than softmax", _published_aurocs(method, "softmax"), test)


def _as_accurate(name: str, method: str, points: float) -> Claim:
    def sides(runs: Runs) -> dict[str, pd.Series]:
        return {NAMES[each]: _points(runs, each) for each in (method, "softmax")}

    rule = f"its accuracy, in percent, is at most {points:g} lower"
    test = Test("cifar10", "cifar10", "cifar-table-1", rule, sides, first_higher, 1, points)
    published = f"{PUBLISHED[method][0]} against {PUBLISHED['softmax'][0]}"
    return Claim("Table 1", f"{name} is about as accurate as softmax", published, test)


def _ablation(where: str, statement: str, method: str, premise: str | None = None) -> Claim:
    def sides(runs: Runs) -> dict[str, pd.Series]:
        return {NAMES[each]: _auroc(runs, each) for each in ("vduq_momentum", method)}

    rule = "at the same batch-norm momentum, the AUROC on SVHN is higher with every layer capped"
    test = Test("cifar10", "spectral_batch_norm", "batch-norm-ablation", rule, sides, first_higher, 3)
    published = f"{PUBLISHED['vduq'][1]}, at a momentum of 0.01, against {PUBLISHED[method][1]}"
    return Claim(where, statement, published, test, premise)


def _less_accurate(name: str, method: str, published: str) -> Claim:
    def sides(runs: Runs) -> dict[str, pd.Series]:
        return {
            name.removeprefix("The "): _points(runs, method, "other_gps"),
            "vDUQ": _points(runs, "vduq_10", "table3"),
        }

    rule = "its accuracy, in percent, is below vDUQ's after as many epochs"
    test = Test("cifar10", "cifar10", "cifar-table-3", rule, sides, first_lower, 1)
    return Claim(
        "Section 5.3", f"{name} is less accurate than vDUQ", f"{published} against {PUBLISHED['vduq'][0]}", test
    )


def _worst_and_best_count(runs: Runs) -> dict[str, pd.Series]:
    table = pd.DataFrame({count: _points(runs, f"vduq_{count}", "table3") for count in INDUCING_COUNTS})
    return {"worst number": table.min(axis=1), "best number": table.max(axis=1)}


def _step_time(runs: Runs) -> dict[str, pd.Series]:
    rounds = runs("wide_resnet", "cpu")
    return {"vDUQ's seconds": rounds["full.seconds"], "softmax's seconds": rounds["softmax.seconds"]}


def _share_above_one(runs: Runs) -> dict[str, pd.Series]:
    constants = runs("table1", "softmax").batch_norm_constants
    return {"share of layers": constants.map(lambda each: (pd.Series(each) > 1).mean())}


CLAIMS = [
    Claim(
        "Table 1",
        "A softmax WRN is accurate, and its entropy detects SVHN",
        "0.962 and 0.932",
        Test(
            "cifar10",
            "cifar10",
            "cifar-table-1",
            "accuracy and AUROC are both above 0.8",
            lambda runs: {"accuracy": runs("table1", "softmax").accuracy, "AUROC": _auroc(runs, "softmax")},
            lambda accuracy, auroc: (accuracy > 0.8) & (auroc > 0.8),
            3,
        ),
    ),
    _detects_better("An ensemble of five", "ensemble"),
    _detects_better("SNGP", "sngp"),
    _detects_better("DUQ", "duq", "with the better of two penalties, its AUROC is the higher"),
    _detects_better("vDUQ", "vduq"),
    _as_accurate("vDUQ", "vduq", 1),
    _as_accurate("vDUQ without spectral normalisation", "vduq_free", 0.5),
    _ablation("Table 1", _CAP_HELPS, "vduq_free"),
    _ablation("Section 5.3", "Normalising only the convolutions loses that gain", "vduq_convolutions", _CAP_HELPS),
    _less_accurate("SV-DKL", "sv_dkl", "91, on a smaller network,"),
    _less_accurate("The convolutional GP", "convolutional_gp", "64.6"),
    Claim(
        "Section 5.3",
        "An epoch is barely slower than with a softmax output",
        "1.03",
        Test(
            "benchmarks",
            "performance",
            "wide-resnet-speed",
            "a training step of WRN-16-4 on a CPU takes at most 1.10 times as long; the difference is relative",
            _step_time,
            lambda ours, softmax: 1 - ours / softmax,
            margin=0.1,
        ),
    ),
    Claim(
        "Figure 5",
        "Most batch-norm layers of a trained network have a Lipschitz constant above 1",
        "0.95",
        Test(
            "cifar10",
            "spectral_batch_norm",
            "batch-norm-constants",
            "more than half of a softmax network's do",
            _share_above_one,
            lambda share: share > 0.5,
        ),
    ),
    Claim(
        "Table 3",
        "Accuracy barely depends on the number of inducing points",
        "96.07 against 96.25",
        Test(
            "cifar10",
            "cifar10",
            "cifar-table-3",
            "from 10 to 100 points, a seed's worst accuracy, in percent, is at most 1 below its best",
            _worst_and_best_count,
            first_higher,
            margin=1,
        ),
    ),
]
