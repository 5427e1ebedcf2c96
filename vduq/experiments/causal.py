"""Table 2 of the paper: treatment effects on IHDP, IHDP Cov. and CEMNIST, with deferral.

A run's seed is its replication or trial. Settings were chosen on IHDP's replications 901 to 1,000 only.
"""

import time
from typing import Any

import numpy as np

from vduq import datasets
from vduq.causal import TreatmentEffectEstimator, VDUQEffects, baselines, metrics
from vduq.experiments.records import Configuration, Outcome
from vduq.experiments.runner import Context

VERSION = 1
SCALES = ("book", "paper")
LIBRARIES = ("stochtree", "econml")
DEFERRAL_RATES = {"ihdp": 0.1, "ihdp_cov": 0.5, "cemnist": 0.5}
CURVE_RATES = np.arange(10) / 10
METHODS: dict[str, Any] = {
    "bart": baselines.BART,
    "t_learner": baselines.TLearner,
    "tarnet": baselines.TARNet,
    "cfr_mmd": baselines.CFRMMD,
    "dragonnet": baselines.Dragonnet,
    "cevae": baselines.CEVAE,
    "dklite": baselines.DKLITE,
    "vduq": VDUQEffects,
    "causal_forest": baselines.CausalForest,
    "exact_gps": baselines.ExactGPs,
    "estimator": TreatmentEffectEstimator,
}
_DROPOUT_METHODS = ("t_learner", "tarnet", "cfr_mmd", "dragonnet", "cevae")
_IMAGE_METHODS = ("bart", *_DROPOUT_METHODS, "vduq")
_BOOK_RUNS = {"ihdp": 30, "ihdp_cov": 30, "cemnist": 3}
_BOOK_RUNS_OF_OURS = 100
_BOOK_EPOCHS = {"ihdp": 300, "ihdp_cov": 300, "cemnist": 6}


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study at this scale, replication by replication."""
    runs = []
    for problem in DEFERRAL_RATES:
        for method in _IMAGE_METHODS if problem == "cemnist" else METHODS:
            if scale == "paper":
                count = 20 if problem == "cemnist" else datasets.causal.IHDP_REPLICATIONS
            else:
                count = (
                    _BOOK_RUNS_OF_OURS if problem == "ihdp" and method in ("vduq", "estimator") else _BOOK_RUNS[problem]
                )
            run = {"problem": problem, "method": method, "settings": _settings(scale, problem, method)}
            if problem == "cemnist" and scale == "book":
                run["threshold_rows"] = 1000
            runs += [run | {"seed": seed} for seed in range(1, count + 1)]
    return sorted(runs, key=lambda run: run["seed"])


def run(configuration: Configuration, context: Context) -> Outcome:
    """Fit one method on one replication, and score it on the test rows."""
    problem, seed, kind = configuration["problem"], configuration["seed"], METHODS[configuration["method"]]
    images = problem == "cemnist"
    train, test = datasets.cemnist(seed) if images else datasets.ihdp(seed, covariate_shift=problem == "ihdp_cov")
    seeding = {"random_state" if kind is TreatmentEffectEstimator else "seed": seed}
    started = time.process_time()
    model = kind(device=context.device, **seeding, **configuration["settings"]).fit(train.y, train.t, X=train.x)
    seconds = time.process_time() - started
    reference = model.effect_std(train.x[: configuration.get("threshold_rows")])
    estimate, std = model.effect_and_std(test.x)
    rate = DEFERRAL_RATES[problem]
    policies = {
        "all": np.ones(len(std), bool),
        "random": metrics.keep_at_random(len(std), rate, seed),
        "uncertainty": metrics.keep_certain(std, rate, reference),
        "test_quantile": metrics.keep_certain(std, rate),
    }
    scores = {"fit_seconds": seconds, "coverage": metrics.interval_coverage(estimate, std, test.effect)}
    scores["deferred"] = 1 - policies["uncertainty"].mean()
    for policy, kept in policies.items():
        if kept.any():
            scores[f"pehe_{policy}"] = metrics.root_pehe(estimate[kept], test.effect[kept])
            scores[f"wrong_{policy}"] = metrics.wrong_recommendations(estimate[kept], test.effect[kept])
    errors, wrong = metrics.deferral_curve(estimate, std, test.effect, CURVE_RATES)
    deferred = [1 - policies["uncertainty"][test.group == group].mean() for group in np.unique(test.group)]
    arrays = {"pehe_curve": errors, "wrong_curve": wrong, "deferred_by_group": deferred}
    return Outcome(scores, {"train": len(train.y), "test": len(test.y)}, arrays)


def _settings(scale: str, problem: str, method: str) -> dict[str, Any]:
    images = problem == "cemnist"
    settings: dict[str, Any] = {"lr": 2e-4} if images and method == "cevae" and scale == "paper" else {}
    if scale == "paper":
        return settings
    if method == "bart":
        return {"draws": 200 if images else 500}
    if method in _DROPOUT_METHODS:
        return {"epochs": _BOOK_EPOCHS[problem], "passes": 20 if images else 40}
    return {"epochs": _BOOK_EPOCHS[problem], "patch": 2 if images else 1} if method == "vduq" else {}
