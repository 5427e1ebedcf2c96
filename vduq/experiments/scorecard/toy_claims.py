"""What the paper says about its toy problems."""

from collections.abc import Callable

import pandas as pd

from vduq.experiments.scorecard.claim import Claim, Runs, Test, first_higher, redrawn

_VDUQ, _ENSEMBLE = ("sinusoid", "vduq"), ("sinusoid", "ensemble")


def _test(
    figure: str,
    rule: str,
    metrics: dict[str, tuple[str, str, str]],
    holds: Callable[..., pd.Series],
    digits: int = 2,
    *,
    needs_paper_scale: bool = True,
) -> Test:
    """Return a test whose sides are each a problem, a method and a metric of the toy study."""

    def sides(runs: Runs) -> dict[str, pd.Series]:
        return {name: runs(problem, method)[metric] for name, (problem, method, metric) in metrics.items()}

    chapter = "two_moons" if figure.startswith("moons") else "toy_regression"
    return Test("toy", chapter, figure, rule, sides, holds, digits, needs_paper_scale=needs_paper_scale)


def _reverts(where: str, statement: str, region: str, place: str) -> Claim:
    rule = f"the latent sd {place} is at least 0.9 of the prior's"
    sides = {"sd there": (*_VDUQ, f"std_{region}"), "prior's sd": (*_VDUQ, "prior_std")}
    return Claim(where, statement, "picture", _test("toy-bands", rule, sides, lambda std, prior: std / prior >= 0.9))


def _confidence(panel: str, statement: str, method: str, low: float, high: float) -> Claim:
    test = _test(
        "moons-entropy",
        f"mean confidence is from {low} to {high} far from the data, and at least 0.9 on it",
        {"far away": ("moons", method, "confidence_far"), "on the data": ("moons", method, "confidence_on_data")},
        lambda far, near: far.between(low, high) & (near >= 0.9),
    )
    return Claim(f"Figure 3{panel}", statement, "picture", test)


def _accuracy(where: str, statement: str, published: str, method: str, least: float) -> Claim:
    sides = {"accuracy": ("moons", method, "accuracy")}
    test = _test("moons-seeds", f"test accuracy is at least {least}", sides, lambda accuracy: accuracy >= least, 3)
    return Claim(where, statement, published, test)


def _collapse(where: str, statement: str, network: str, *, collapses: bool) -> Claim:
    test = redrawn(
        "feature_collapse",
        "collapse-stretch",
        f"the 1st percentile of its stretch over the 99th is {'under' if collapses else 'at least'} 0.05",
        {"evenness": f"evenness_{network}"},
        lambda evenness: (evenness < 0.05) == collapses,
        3,
    )
    return Claim(where, statement, "picture" if where.startswith("Figure") else "argument", test)


def _starved(count: int) -> Claim:
    methods = {f"{count:,} random features": f"random_{count}", "20 inducing points": "inducing_20"}
    test = _test(
        "toy-random-features",
        "with 3,000 rows, the gap's sd is under 0.5 of the exact GP's, and over 0.9 with inducing points",
        {name: ("growing_data", "closed_forms", f"{key}_between_3000") for name, key in methods.items()},
        lambda random, inducing: (random < 0.5) & (inducing > 0.9),
        needs_paper_scale=False,
    )
    return Claim("Section 4", f"With {count:,} random features, uncertainty can be unreliable", "argument", test)


CLAIMS = [
    _reverts("Figure 1", "vDUQ reverts to the prior away from the data", "far", "five or more units from the data"),
    _reverts("Section 5.1", "vDUQ reverts directly at the edge of the data", "edge", "one unit outside the data"),
    Claim(
        "Figure 1",
        "A deep ensemble extrapolates wrongly and confidently",
        "picture",
        _test(
            "toy-bands",
            "at x = −15 its error exceeds two of its sds",
            {"error": (*_ENSEMBLE, "error_at_left_end"), "sd": (*_ENSEMBLE, "std_at_left_end")},
            lambda error, std: error > 2 * std,
            1,
        ),
    ),
    Claim(
        "Figure 1",
        "Between the clusters the ensemble is certain and vDUQ is not",
        "picture",
        _test(
            "toy-seeds",
            "vDUQ's latent sd there exceeds the ensemble's",
            {"vDUQ": (*_VDUQ, "std_between"), "ensemble": (*_ENSEMBLE, "std_between")},
            first_higher,
        ),
    ),
    Claim(
        "Section 5.1",
        "A network's predicted sd measures noise only",
        "argument",
        _test(
            "toy-bands",
            "two such sds cover under half of the true curve away from the data",
            {"share covered": ("sinusoid", "gaussian_ensemble", "truth_covered_away_by_noise")},
            lambda covered: covered < 0.5,
        ),
    ),
    Claim(
        "Figure 4",
        "Joint samples are rougher away from the data",
        "picture",
        _test(
            "toy-samples",
            "their steps around the mean are larger far from the data than on it",
            {"far away": (*_VDUQ, "roughness_far"), "on the data": (*_VDUQ, "roughness_on_data")},
            first_higher,
            3,
        ),
    ),
    Claim(
        "Figure 6",
        "With noise of sd 0.5, the band widens to hold it",
        "picture",
        _test(
            "toy-samples",
            "the learned noise sd is from 0.4 to 0.75",
            {"noise sd": ("noisy_sinusoid", "vduq", "noise_std")},
            lambda noise: noise.between(0.4, 0.75),
        ),
    ),
    _confidence("a", "A softmax network is certain away from the data", "softmax", 0.9, 1.0),
    _confidence("b", "Unconstrained deep kernel learning is certain away from the data", "dkl", 0.75, 1.0),
    _confidence("c", "vDUQ is certain on the data and uncertain away from it", "vduq", 0.5, 0.75),
    _accuracy("Section 5.2", "A softmax network separates the moons", "1.000", "softmax", 0.99),
    _accuracy("Appendix A.1", "vDUQ learns the moons with Adam at 0.01", "setting", "vduq_constant_rate", 0.95),
    _accuracy(
        "Appendix A.1, if it has swapped the optimisers",
        "vDUQ learns the moons with SGD at 0.01",
        "setting",
        "vduq_sgd",
        0.95,
    ),
    _collapse("Figure 2", "An unconstrained network collapses its features", "free", collapses=True),
    _collapse("Figure 2", "A spectrally normalised network does not collapse", "spectral", collapses=False),
    _collapse("Section 3", "A reversible network does not collapse", "reversible", collapses=False),
    Claim(
        "Proposition 1",
        "A map that reduces dimension is not bi-Lipschitz",
        "proof",
        redrawn(
            "proposition_1",
            "proposition-twins",
            "a search finds two distant inputs whose features are under 0.001 times as far apart",
            {"stretch": "stretch_reducing"},
            lambda stretch: stretch < 1e-3,
            7,
        ),
    ),
    _starved(20),
    _starved(1024),
]
