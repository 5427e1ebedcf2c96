"""Tables 1 and 3 and Figure 5 of the paper: CIFAR-10, with SVHN and CIFAR-100 as unfamiliar images.

Trained weights stay in ``networks`` beside the records, where git ignores them. An ensemble's members are the
softmax networks with the next five seeds, and are trained only if they are not there.
"""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from torch import Tensor

from vduq import baselines, datasets
from vduq._utils.types import Fields
from vduq.experiments import records
from vduq.experiments.records import Configuration, Outcome
from vduq.experiments.runner import Context
from vduq.experiments.studies import image_scores, image_training
from vduq.predictor import Predictor

VERSION = 1
SCALES = ("book", "medium", "gpu", "paper")
MEMBERS = 5
INDUCING_COUNTS = (10, 20, 50, 100)
NAMES = {
    "softmax": "Softmax",
    "ensemble": "Ensemble of five",
    "sngp": "SNGP",
    "duq": "DUQ",
    "duq_published": "DUQ, published penalty",
    "ddu": "DDU",
    "vduq_free": "vDUQ, no cap",
    "vduq_convolutions": "vDUQ, convolutions only",
    "vduq_momentum": "vDUQ, momentum 0.1",
    "vduq": "vDUQ",
}
# Accuracy in percent, and AUROC against SVHN: the paper's Table 1 and Section 5.3, and DDU's own paper.
PUBLISHED = {
    "softmax": (96.2, 0.932),
    "ensemble": (96.6, 0.967),
    "sngp": (96.0, 0.940),
    "duq": (94.6, 0.940),
    "duq_published": (94.6, 0.940),
    "ddu": (96.0, 0.981),
    "vduq_free": (96.2, 0.937),
    "vduq_convolutions": (None, 0.93),
    "vduq": (95.6, 0.958),
}
PUBLISHED_TABLE_3 = dict(zip(INDUCING_COUNTS, (96.12, 96.07, 96.17, 96.25), strict=True))

_WRN_28_10 = {"depth": 28, "width": 10, "patch": 1, "dropout": 0.3}
_SGD = {"optimizer": "sgd", "lr": 0.1, "weight_decay": 5e-4}
_MUON = {"optimizer": "muon", "lr": 0.02, "convolution_lr": 0.08, "head_lr": 0.02, "weight_decay": 0.02}
_SHARED = {"batch_size": 128, "padding": 4, "schedule": "triangle", "autocast": False}
_NETWORK = {
    "book": {"depth": 10, "width": 2, "patch": 2, "dropout": 0.0},
    # Sized so that a core trains one in about two hours. So narrow a network needs no dropout.
    "medium": {"depth": 16, "width": 2, "patch": 1, "dropout": 0.0},
    "gpu": _WRN_28_10,
    "paper": _WRN_28_10,
}
_TRAINING: dict[str, Fields] = {
    "book": _SHARED | _MUON | {"epochs": 8, "padding": 2, "autocast": True},
    "medium": _SHARED | _SGD | {"epochs": 30, "schedule": "steps", "autocast": True},
    "gpu": _SHARED | _SGD | {"epochs": 25, "autocast": True},
    "paper": _SHARED | _SGD | {"epochs": 200, "schedule": "steps"},
}
_FREE, _CONVOLUTIONS, _ALL = (
    {"spectral_bound": None},
    {"spectral_bound": 3.0, "batch_norm": False},
    {"spectral_bound": 3.0},
)
_GP = {"num_inducing": 10}
_DUQ = {"lengthscale": 0.1, "penalty": 0.5, "momentum": 0.999}
# What each method changes, by section. Its entry in the scale's own settings applies on top.
_METHODS: dict[str, dict[str, Fields]] = {
    "softmax": {"network": _FREE},
    "vduq": {"network": _ALL, "head": _GP},
    "vduq_free": {"network": _FREE, "head": _GP},
    "vduq_convolutions": {"network": _CONVOLUTIONS, "head": _GP},
    # Free batch norm has torch's momentum of 0.1, and capped the paper's 0.01. This run differs in the cap alone.
    "vduq_momentum": {"network": _ALL, "head": _GP, "training": {"batch_norm_momentum": 0.1}},
    "sngp": {"network": _CONVOLUTIONS | {"spectral_bound": 6.0}},
    "ddu": {"network": _CONVOLUTIONS | {"sensitive": True}, "training": {"density_rows": 50_000}},
    "duq": {"network": _FREE, "head": _DUQ},
    "duq_published": {"network": _FREE, "head": _DUQ},
    "sv_dkl": {"network": _FREE},
    "convolutional_gp": {"head": {"num_inducing": 1000, "stride": 1}, "training": _MUON | {"weight_decay": 0.0}},
}
_PUBLISHED_SETTINGS: dict[str, dict[str, Fields]] = {
    "sngp": {"network": {"dropout": 0.1}, "training": {"epochs": 250, "lr": 0.05, "weight_decay": 3e-4}},
    "duq": {"training": {"lr": 0.05}},
}
_GPU_SETTINGS = {name: _PUBLISHED_SETTINGS[name] for name in ("duq",)} | {"sngp": {"training": {"lr": 0.05}}}
_BOOK_SETTINGS: dict[str, dict[str, Fields]] = {
    **{name: {"training": {"head_lr": 0.3}} for name in _METHODS if name.startswith("vduq")},
    "sngp": {"training": {"head_lr": 0.03}},
    "duq": {"head": {"momentum": 0.95, "penalty": 0.05}},
    "duq_published": {"head": {"momentum": 0.95}},
    "sv_dkl": {"training": {"head_lr": 0.005}},
    "convolutional_gp": {"head": {"num_inducing": 100, "stride": 3}, "training": {"head_lr": 0.1, "lr": 0.03}},
}
# Every other method has three. A run of the ensemble takes five networks.
_BOOK_SEEDS = {"softmax": 10, "sngp": 10, "vduq_free": 28, "vduq_momentum": 28, "ensemble": 3}
_MEDIUM_METHODS, _MEDIUM_SEEDS = ("softmax", "vduq"), range(4)


def published(methods: Collection[str]) -> pd.DataFrame:
    """Return each method's published accuracy and AUROC as text, which is empty for a setting of our own."""
    # Where DUQ has two rows, the first has our penalty.
    known = {name: PUBLISHED[name] for name in PUBLISHED if name != "duq" or "duq_published" not in methods}
    rows = {
        name: ("" if points is None else f"{points / 100:.3f}", f"{auroc:.3f}")
        for name, (points, auroc) in known.items()
    }
    return pd.DataFrame(rows, ["accuracy", "auroc"]).T.reindex(list(methods), fill_value="")


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study at this scale: Table 1's, the two other GPs', then Table 3's."""
    if scale == "medium":
        return [configure(scale, method, seed) for seed in _MEDIUM_SEEDS for method in _MEDIUM_METHODS]

    def seeds(name: str) -> range:
        return range({"book": _BOOK_SEEDS.get(name, 3), "gpu": MEMBERS if name == "softmax" else 1, "paper": 5}[scale])

    runs = [
        configure(scale, method, seed) | {"problem": "table1"}
        for method in list(_METHODS)[:-2]
        for seed in seeds(method)
        # At the other scales, DUQ itself has the published penalty.
        if scale == "book" or method != "duq_published"
    ]
    runs.sort(key=lambda configuration: configuration["seed"])
    for method in ("sv_dkl", "convolutional_gp"):
        runs += [configure(scale, method, seed) | {"problem": "other_gps"} for seed in seeds(method)]
    for seed in seeds("inducing"):
        for count in INDUCING_COUNTS:
            sized = _merged(configure(scale, "vduq", seed), {"head": {"num_inducing": count}})
            runs.append(sized | {"problem": "table3", "method": f"vduq_{count}"})
    return runs + [configure(scale, "softmax", seed) | {"method": "ensemble"} for seed in seeds("ensemble")]


def configure(scale: str, method: str, seed: int) -> Configuration:
    """Return the settings of one method of Table 1."""
    base = {"problem": "table1", "method": method, "seed": seed}
    base |= {"network": _NETWORK[scale], "head": {}, "training": _TRAINING[scale]}
    adjusted = {"book": _BOOK_SETTINGS, "gpu": _GPU_SETTINGS}.get(scale, _PUBLISHED_SETTINGS).get(method, {})
    return _merged(_merged(base, _METHODS[method]), adjusted)


def run(configuration: Configuration, context: Context) -> Outcome:
    """Train one method on all 50,000 images, and score it."""
    # Read before training, so that a missing file costs no time.
    tests = {"cifar10": datasets.cifar10("test")}
    if configuration["problem"] != "table3":
        tests |= {"svhn": datasets.svhn(), "cifar100": datasets.cifar100()}
    images, labels = datasets.cifar10("train")
    x, y = datasets.standardise(images.to(context.device)), labels.to(context.device)

    trained = partial(trained_network, x=x, y=y, results_dir=context.checkpoint.parent.parent)
    model: Predictor
    if configuration["method"] == "ensemble":
        seeds = range(MEMBERS * configuration["seed"], MEMBERS * (configuration["seed"] + 1))
        members = [trained(configuration | {"method": "softmax", "seed": seed}) for seed in seeds]
        model, seconds = baselines.DeepEnsemble(each for each, _ in members), sum(each for _, each in members)
    else:
        model, seconds = trained(configuration)
    density_rows = configuration["training"].get("density_rows", image_scores.DENSITY_ROWS)
    outcome = image_scores.evaluate(model, (x, y), tests, density_rows)
    return replace(outcome, metrics=outcome.metrics | {"seconds_per_epoch": seconds})


def own_score(method: str) -> str:
    """Return the score by which a method's authors tell unfamiliar images apart."""
    return {"duq": "distance", "duq_published": "distance", "ddu": "density"}.get(method, "entropy")


def trained_network(configuration: Configuration, x: Tensor, y: Tensor, results_dir: Path) -> tuple[Predictor, float]:
    """Return a model and its seconds per epoch. It is trained only as far as its checkpoint lacks epochs."""
    record = records.record_path(results_dir / "cifar10", "networks", VERSION, configuration)
    return image_training.train(configuration, x, y, checkpoint=record.with_suffix(".pt"))


def _merged(configuration: Configuration, changes: dict[str, Fields]) -> Configuration:
    return deepcopy(configuration | {section: configuration[section] | values for section, values in changes.items()})
