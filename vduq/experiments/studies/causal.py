"""Table 2 of the paper: treatment effects on IHDP, IHDP Cov. and CEMNIST, with deferral.

Two simulated studies check that the estimator's defaults are not special to IHDP. A run's seed is its replication or
trial. Settings were chosen on IHDP's replications 901 to 1,000, and on other draws of the simulated studies.
"""

import time
from typing import cast

import numpy as np

from vduq import datasets
from vduq._utils.types import Fields
from vduq.causal import TreatmentEffectEstimator, VDUQEffects, baselines, metrics
from vduq.experiments.records import Configuration, Outcome, with_seeds
from vduq.experiments.runner import Context

VERSION = 1
# Raise a method's when it changes, which leaves the others' records standing.
REVISIONS = {"estimator": 5, "cevae": 2}
SCALES = ("book", "paper")
LIBRARIES = ("stochtree", "econml")
DEFERRAL_RATES = {"ihdp": 0.1, "ihdp_cov": 0.5, "cemnist": 0.5, "smooth": 0.1, "step": 0.1}
CURVE_RATES = np.arange(10) / 10
METHODS: Fields = {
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
NAMES = dict(
    zip(
        METHODS,
        ("BART", "BT-Learner", "BTARNet", "BCFR-MMD", "BDragonnet", "BCEVAE", "DKLITE", "vDUQ")
        + ("Causal forest", "Exact GPs", "Our estimator"),
        strict=True,
    )
)
PROBLEM_NAMES = {"ihdp": "IHDP", "ihdp_cov": "IHDP Cov.", "cemnist": "CEMNIST"}
# The paper's Table 2: √PEHE after deferring at random, and by uncertainty.
_TABLE_2 = {
    "bart": ((1.90, 1.60), (2.6, 1.8), (2.1, 2.0)),
    "t_learner": ((0.95, 0.69), (2.3, 1.3), (0.27, 0.04)),
    "tarnet": ((1.10, 0.76), (2.2, 1.2), (0.18, 0.00)),
    "cfr_mmd": ((1.30, 0.91), (2.5, 1.7), (0.32, 0.13)),
    "dragonnet": ((1.50, 1.05), (2.4, 1.3), (0.22, 0.02)),
    "cevae": ((1.80, 1.47), (2.5, 1.7), (0.30, 0.04)),
    "dklite": ((1.74, 1.34), (2.6, 1.8)),
    "vduq": ((0.90, 0.53), (1.82, 1.23), (0.16, 0.01)),
}
PUBLISHED = {
    problem: {method: row[column] for method, row in _TABLE_2.items() if column < len(row)}
    for column, problem in enumerate(PROBLEM_NAMES)
}
_DROPOUT_METHODS = ("t_learner", "tarnet", "cfr_mmd", "dragonnet", "cevae")
_IMAGE_METHODS = ("bart", *_DROPOUT_METHODS, "vduq")
SIMULATED = ("smooth", "step")
_RUNS = {
    "book": {"ihdp": 30, "ihdp_cov": 30, "cemnist": 3, "smooth": 3, "step": 3},
    "paper": {"ihdp": 1000, "ihdp_cov": 1000, "cemnist": 20, "smooth": 20, "step": 20},
}
# On IHDP, the paper's recipe and the estimator go on to the replications that published figures refer to. On IHDP Cov.,
# the recipe and its closest rival in the first 30 go on to as many as those 30 said it would take to tell them apart.
_LEAST_RUNS = {"ihdp": {"vduq": 100, "estimator": 100}, "ihdp_cov": {"vduq": 170, "cfr_mmd": 170}}
_BOOK_IMAGE_EPOCHS = 6


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study at this scale, replication by replication."""
    runs = []
    methods = {"cemnist": _IMAGE_METHODS} | dict.fromkeys(SIMULATED, ("bart", "estimator"))
    for problem, count in _RUNS[scale].items():
        for method in methods.get(problem, METHODS):
            run: Configuration = {"problem": problem, "method": method, "settings": _settings(scale, problem, method)}
            if method in REVISIONS:
                run["revision"] = REVISIONS[method]
            if problem == "cemnist" and scale == "book":
                run["threshold_rows"] = 500
            least = _LEAST_RUNS.get(problem, {}).get(method, 0)
            runs += with_seeds([run], range(1, max(count, least) + 1))
    return sorted(runs, key=lambda run: run["seed"])


def run(configuration: Configuration, context: Context) -> Outcome:
    """Fit one method on one replication, and score it on the test rows."""
    problem, seed, kind = configuration["problem"], configuration["seed"], METHODS[configuration["method"]]
    train, test = _data(problem, seed)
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
    if isinstance(model, TreatmentEffectEstimator):
        scores |= _advice(model, test)
    errors, wrong = metrics.deferral_curve(estimate, std, test.effect, CURVE_RATES)
    deferred = [1 - policies["uncertainty"][test.group == group].mean() for group in np.unique(test.group)]
    arrays = {"pehe_curve": errors, "wrong_curve": wrong, "deferred_by_group": deferred}
    return Outcome(scores, {"train": len(train.y), "test": len(test.y)}, arrays)


def _advice(estimator: TreatmentEffectEstimator, test: datasets.CausalRows) -> dict[str, float]:
    """Score ``decide``. A benefit is clear if it is at least the noise's standard deviation, which is 1 here."""
    decision, clear = estimator.decide(test.x), test.effect >= 1
    wrong = np.where(test.effect > 0, decision == "do not treat", decision == "treat")
    found = {"advised": (decision != "defer").mean(), "advised_wrongly": wrong.mean()}
    found["blocks_kept"] = cast(int, estimator.model_.features.depth) > 0
    return found | ({"clear_benefit_treated": (decision[clear] == "treat").mean()} if clear.any() else {})


def _data(problem: str, seed: int) -> datasets.CausalSplit:
    if problem in SIMULATED:
        return datasets.simulated_study(problem, seed=seed)
    return datasets.cemnist(seed) if problem == "cemnist" else datasets.ihdp(seed, covariate_shift=problem != "ihdp")


def _settings(scale: str, problem: str, method: str) -> Fields:
    images = problem == "cemnist"
    if scale == "paper":
        return {"lr": 2e-4} if images and method == "cevae" else {}
    if method == "bart":
        return {"draws": 200 if images else 500}
    if not images:
        return {}
    return {"epochs": _BOOK_IMAGE_EPOCHS} | ({"patch": 2} if method == "vduq" else {"passes": 12})
