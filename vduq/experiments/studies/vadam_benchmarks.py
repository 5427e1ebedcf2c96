"""The supervised benchmarks of the talk and of its paper (Khan et al., 2018): Australian, MNIST, Adult and UCI.

A problem's name ends in what is varied: the batch size, the prior's precision or the number of training rows.
"""

import copy
import math

import numpy as np
import torch

from vduq import datasets, metrics
from vduq._utils.types import Array
from vduq.experiments.records import Configuration, Outcome, with_seeds
from vduq.experiments.runner import Context
from vduq.experiments.studies import weight_space_uci
from vduq.experiments.studies.weight_space import Learner, log_losses

VERSION = 1
SCALES = ("book", "paper")
BATCH_SIZES = (1, 4, 16, 128)
ADULT_SIZES = (1605, 2265, 3185, 4781, 6414, 11_220, 16_100, 22_696, 32_561)
PRECISIONS = {
    "book": (0.01, 0.1, 1, 10, 100),
    "paper": (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500),
}
# The authors start a posterior as wide as its prior. At book scale, "narrow" runs start at this precision.
NARROW_START = 100
_DEFAULTS = {"width": 64, "depth": 1, "lr": 1e-3, "prior_precision": 1.0, "draws": 1, "passes": 10, "checks": 10}
_VALIDATION_SHARE, _AUSTRALIAN_ROWS = 0.15, 345
# Raise it when the scoring of MNIST changes, which leaves the other records standing.
_MNIST_REVISION = 2


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study at this scale."""
    book, runs = scale == "book", []

    def add(problem: str, method: str, **settings: object) -> None:
        runs.append({"problem": problem, "method": method, "settings": _DEFAULTS | settings})

    for size in BATCH_SIZES:
        few = 1 if book else 16
        for method, draws in (("bbb", 1), ("bbb_16", 16), ("vadam", few), ("vogn", few)):
            # The authors' 16 × batch size epochs, which are 5,500 to 6,100 steps.
            steps = 16 * size * math.ceil(_AUSTRALIAN_ROWS / size)
            add(f"australian_{size}", method, batch_size=size, steps=steps, draws=draws, checks=16, one_logit=True)
    budget = (
        {"batch_size": 100, "steps": 1200, "checks": 3} if book else {"batch_size": 1, "steps": 120_000, "draws": 10}
    )
    for precision in PRECISIONS[scale]:
        for method in ("bbb", "vadam"):
            mnist = {"width": 400, "prior_precision": precision, "revision": _MNIST_REVISION, **budget}
            add(f"mnist_{precision}", method, **mnist)
            if book and precision < NARROW_START:
                add(f"mnist_{precision}", started_narrow(method, precision), initial_precision=NARROW_START, **mnist)
    for size in ADULT_SIZES:
        for method in ("adam", "adam_stopped", "vadam"):
            add(f"adult_{size}", method, batch_size=32, lr=3e-3, steps=3000 if book else 50_000, rows=size)
    # Vadam's smallest and largest batches are too close for three seeds.
    ends = [f"australian_{size}" for size in (BATCH_SIZES[0], BATCH_SIZES[-1])]
    close = [run for run in runs if book and run["method"] == "vadam" and run["problem"] in ends]
    seeded = with_seeds(runs, range(3 if book else 20)) + with_seeds(close, range(3, 10))
    return seeded + weight_space_uci.configurations(scale)


def started_narrow(method: str, precision: float) -> str:
    """Return the name of a method's runs on MNIST that start narrow. Under a tight prior, the usual ones do."""
    return f"{method}_narrow" if precision < NARROW_START else method


def run(configuration: Configuration, context: Context) -> Outcome:
    """Train one method, and follow its test loss."""
    family, settings = configuration["problem"].split("_")[0], configuration["settings"]
    if family in datasets.UCI_SETS:
        return weight_space_uci.run(configuration, context)
    x, y, x_test, y_test = (torch.as_tensor(part).to(context.device) for part in _data(family, configuration))
    x, x_test = x.float(), x_test.float()
    stopped = configuration["method"] == "adam_stopped"
    end = int(len(x) * (1 - _VALIDATION_SHARE)) if stopped else len(x)
    learner = Learner(configuration["method"].split("_")[0], x[:end], y[:end], settings)
    model, curve, best = learner.model, [], math.inf
    for _ in range(settings["checks"] * (3 if stopped else 1)):
        learner.train(settings["steps"] // (settings["checks"] * (3 if stopped else 1)))
        if stopped and (held_out := log_losses(learner.model, x[end:], y[end:])[0]) < best:
            model, best = copy.deepcopy(learner.model), held_out
        if family != "adult":
            curve.append(log_losses(model, x_test, y_test))
    test_loss, joint_loss = curve[-1] if curve else log_losses(model, x_test, y_test)
    scores = {
        "test_loss": test_loss,
        "joint_loss": joint_loss,
        "train_loss": log_losses(model, x[:10_000], y[:10_000])[0],
    }
    scores["accuracy"] = metrics.accuracy(model.predict(x_test), y_test)
    arrays = dict(zip(("test_loss", "joint_loss"), np.transpose(curve), strict=True)) if curve else {}
    return Outcome(scores, {"train": len(y), "test": len(y_test)}, arrays)


def _data(family: str, configuration: Configuration) -> tuple[Array, ...]:
    if family == "australian":
        return datasets.australian_split()
    if family == "mnist":
        (x, y), (x_test, y_test) = datasets.mnist("train"), datasets.mnist("test")
        return x.flatten(1) / 255, y, x_test.flatten(1) / 255, y_test
    # Seeded subsets of a9a, of the sizes of LIBSVM's a1a to a9a.
    inputs, labels = datasets.libsvm("a9a")
    rows = np.random.default_rng(configuration["seed"]).permutation(len(labels))[: configuration["settings"]["rows"]]
    return inputs[rows], labels[rows], *datasets.libsvm("a9a.t")
