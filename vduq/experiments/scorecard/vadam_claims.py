"""What the talk says about Vadam."""

from collections.abc import Callable

import pandas as pd

from vduq.experiments.scorecard.claim import Claim, Runs, Test, redrawn, spread
from vduq.experiments.studies.vadam_benchmarks import ADULT_SIZES, BATCH_SIZES, PRECISIONS

_Measure = Callable[[Runs, str], pd.Series]
_ROBUSTNESS = "vadam-mnist-adult"


def _lower(measure: _Measure, what: str, first: str, second: str, figure: str = "vadam-australian") -> Test:
    return Test(
        "vadam_benchmarks",
        figure,
        f"{what} is the lower",
        lambda runs: measure(runs, second) - measure(runs, first),
        lambda runs: f"{spread(measure(runs, first))} against {spread(measure(runs, second))}",
    )


def _range_over(family: str, values: tuple[float, ...]) -> _Measure:
    def measure(runs: Runs, method: str) -> pd.Series:
        losses = pd.DataFrame({value: runs(f"{family}_{value}", method).joint_loss for value in values})
        return losses.max(axis=1) - losses.min(axis=1)

    return measure


def _early_loss(runs: Runs, method: str) -> pd.Series:
    return runs("australian_16", method).joint_loss_curve.map(lambda curve: curve[len(curve) // 5 - 1])


def _overfitting(runs: Runs, method: str) -> pd.Series:
    smallest = runs(f"adult_{ADULT_SIZES[0]}", method)
    return smallest.test_loss - smallest.train_loss


def _explores_better(name: str, method: str, published: str) -> Claim:
    def returns(runs: Runs, method: str) -> pd.Series:
        return runs("half_cheetah", method).final_return

    test = Test(
        "vadam_exploration",
        "exploration-cheetah",
        "its final return is the higher",
        lambda runs: returns(runs, "vadam") - returns(runs, method),
        lambda runs: f"{spread(returns(runs, 'vadam'), 0)} against {spread(returns(runs, method), 0)}",
    )
    return Claim("HalfCheetah", f"DDPG earns more when it explores with Vadam than with plain {name}", published, test)


def _doubt(statement: str, places: str, ratio: str) -> Claim:
    rule = f"it is higher {places}, by a factor over 1.5"
    test = redrawn("vadam_benchmarks", "vadam-segmentation", rule, lambda found: found[ratio] > 1.5, ratio, digits=1)
    return Claim("Segmentation", statement, "picture", test)


CLAIMS = [
    Claim(
        "Adam vs Vadam",
        "Vadam follows a logistic regression's posterior, where Adam finds only its mode",
        "animation",
        redrawn(
            "vadam_vs_adam",
            "vadam-animation",
            "it ends nearer than Adam to the exact posterior mean",
            lambda found: found.adam_from_mean - found.vadam_from_mean,
            "vadam_from_mean",
            "adam_from_mean",
        ),
    ),
    Claim(
        "Caveats",
        "Vadam needs small batches",
        "0.57 against 0.71 bits",
        _lower(
            lambda runs, size: runs(f"australian_{size}", "vadam").joint_loss,
            "on Australian its joint test loss with batches of 1, against 128,",
            "1",
            "128",
        ),
    ),
    Claim(
        "Caveats",
        "VOGN does better than Vadam",
        "0.56 against 0.71 bits",
        _lower(
            lambda runs, method: runs("australian_128", method).joint_loss,
            "on Australian with batches of 128, its joint test loss",
            "vogn",
            "vadam",
        ),
    ),
    Claim(
        "Australian",
        "Vadam converges faster than Bayes by Backprop",
        "picture",
        _lower(_early_loss, "after 48 epochs of batches of 16, its joint test loss", "vadam", "bbb"),
    ),
    Claim(
        "Australian",
        "Vadam is more robust to the batch size",
        "0.14 against 0.94 bits",
        _lower(_range_over("australian", BATCH_SIZES), "the range of its joint test loss", "vadam", "bbb"),
    ),
    Claim(
        "MNIST",
        "Vadam is more robust to the prior's precision",
        "picture",
        _lower(
            _range_over("mnist", PRECISIONS["book"]), "the range of its joint test loss", "vadam", "bbb", _ROBUSTNESS
        ),
    ),
    Claim(
        "Adult",
        "Vadam overfits a small training set less than Adam",
        "picture",
        _lower(_overfitting, "with 1,605 rows, its test loss less its training loss", "vadam", "adam", _ROBUSTNESS),
    ),
    _explores_better("SGD", "sgd", "5264 against 2860 and 2038"),
    _explores_better("Adam", "adam", "4314 against 3825, in the talk's paper"),
    Claim(
        "Local minima",
        "Vadam reaches flat minima where gradient descent sticks",
        "picture",
        redrawn(
            "vadam_vs_adam",
            "vadam-minima",
            "under noise, its median end point is less than half as high",
            lambda found: found.flat_descent / 2 - found.flat_vadam,
            "flat_vadam",
            "flat_descent",
        ),
    ),
    _doubt("Noise lies on boundaries", "near an edge than elsewhere", "edge_ratio"),
    _doubt("Ignorance lies on unfamiliar objects", "on unfamiliar digits than on familiar ones", "ignorance_ratio"),
]
