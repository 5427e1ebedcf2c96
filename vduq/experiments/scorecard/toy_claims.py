"""What the paper says about its toy problems."""

import pandas as pd

from vduq.experiments.scorecard.claim import Claim, Runs, Test, redrawn, spread


def _vduq(runs: Runs) -> pd.DataFrame:
    return runs("sinusoid", "vduq")


def _ensemble(runs: Runs) -> pd.DataFrame:
    return runs("sinusoid", "ensemble")


def _reverts(where: str, statement: str, region: str, place: str) -> Claim:
    def share(runs: Runs) -> pd.Series:
        return _vduq(runs)[f"std_{region}"] / _vduq(runs).prior_std

    rule = f"the latent sd {place} is at least 0.9 of the prior's"
    test = Test("toy", "toy-bands", rule, lambda runs: share(runs) >= 0.9, lambda runs: spread(share(runs)))
    return Claim(where, statement, "picture", test)


def _confidence(panel: str, statement: str, method: str, low: float, high: float) -> Claim:
    def holds(runs: Runs) -> pd.Series:
        moons = runs("moons", method)
        return moons.confidence_far.between(low, high) & (moons.confidence_on_data >= 0.9)

    rule = f"mean confidence is from {low} to {high} far from the data, and at least 0.9 on it"
    test = Test("toy", "moons-entropy", rule, holds, lambda runs: spread(runs("moons", method).confidence_far))
    return Claim(f"Figure 3{panel}", statement, "picture", test)


def _accuracy(where: str, statement: str, published: str, method: str, least: float) -> Claim:
    test = Test(
        "toy",
        "moons-seeds",
        f"test accuracy is at least {least:.0%}",
        lambda runs: runs("moons", method).accuracy >= least,
        lambda runs: spread(100 * runs("moons", method).accuracy, 1) + "%",
    )
    return Claim(where, statement, published, test)


def _collapse(where: str, statement: str, network: str, *, collapses: bool) -> Claim:
    name = f"evenness_{network}"
    rule = f"the 1st percentile of its stretch is {'under' if collapses else 'at least'} 0.05 of the 99th"
    test = redrawn(
        "feature_collapse", "collapse-stretch", rule, lambda found: (found[name] < 0.05) == collapses, name, digits=3
    )
    return Claim(where, statement, "picture", test)


def _starved(count: int) -> Claim:
    def ratio(runs: Runs, name: str) -> pd.Series:
        return runs("growing_data", "closed_forms")[f"{name}_between_3000"]

    test = Test(
        "toy",
        "toy-random-features",
        "with 3,000 rows, the sd between the clusters is under half the exact GP's, and over 0.9 of it "
        "with 20 inducing points",
        lambda runs: (ratio(runs, f"random_{count}") < 0.5) & (ratio(runs, "inducing_20") > 0.9),
        lambda runs: f"{spread(ratio(runs, f'random_{count}'))} against {spread(ratio(runs, 'inducing_20'))}",
        needs_paper_scale=False,
    )
    return Claim("Section 4", f"Random features can give unreliable uncertainty (with {count:,})", "argument", test)


CLAIMS = [
    _reverts("Figure 1", "vDUQ reverts to the prior away from the data", "far", "five or more units from the data"),
    _reverts("Section 5.1", "It does so directly at the edge of the data", "edge", "one unit outside the data"),
    Claim(
        "Figure 1",
        "A deep ensemble extrapolates wrongly and confidently",
        "picture",
        Test(
            "toy",
            "toy-bands",
            "at x = −15 its error exceeds two of its sds",
            lambda runs: _ensemble(runs).error_at_left_end > 2 * _ensemble(runs).std_at_left_end,
            lambda runs: spread(_ensemble(runs).error_at_left_end / _ensemble(runs).std_at_left_end, 1) + " sds",
        ),
    ),
    Claim(
        "Figure 1",
        "Between the clusters the ensemble is certain and vDUQ is not",
        "picture",
        Test(
            "toy",
            "toy-seeds",
            "vDUQ's latent sd there exceeds the ensemble's",
            lambda runs: _vduq(runs).std_between - _ensemble(runs).std_between,
            lambda runs: f"{spread(_vduq(runs).std_between)} against {spread(_ensemble(runs).std_between)}",
        ),
    ),
    Claim(
        "Section 5.1",
        "A network's predicted sd measures noise only",
        "argument",
        Test(
            "toy",
            "toy-bands",
            "two such sds cover under half of the true curve away from the data",
            lambda runs: runs("sinusoid", "gaussian_ensemble").truth_covered_away_by_noise < 0.5,
            lambda runs: spread(runs("sinusoid", "gaussian_ensemble").truth_covered_away_by_noise),
        ),
    ),
    Claim(
        "Figure 4",
        "Joint samples are rougher away from the data",
        "picture",
        Test(
            "toy",
            "toy-samples",
            "their steps around the mean are larger far from the data than on it",
            lambda runs: _vduq(runs).roughness_far - _vduq(runs).roughness_on_data,
            lambda runs: spread(_vduq(runs).roughness_far / _vduq(runs).roughness_on_data) + " times",
        ),
    ),
    Claim(
        "Figure 6",
        "With noise of sd 0.5, the band widens to hold it",
        "picture",
        Test(
            "toy",
            "toy-samples",
            "the learned noise sd is from 0.4 to 0.75",
            lambda runs: runs("noisy_sinusoid", "vduq").noise_std.between(0.4, 0.75),
            lambda runs: spread(runs("noisy_sinusoid", "vduq").noise_std),
        ),
    ),
    _confidence("a", "A softmax network is certain away from the data", "softmax", 0.9, 1.0),
    _confidence("b", "Unconstrained deep kernel learning is certain there too", "dkl", 0.75, 1.0),
    _confidence("c", "vDUQ is certain on the data and uncertain away from it", "vduq", 0.5, 0.75),
    _accuracy("Section 5.2", "A softmax network separates the moons", "100%", "softmax", 0.99),
    _accuracy("Appendix A.1", "vDUQ learns the moons with Adam at 0.01", "setting", "vduq_constant_rate", 0.95),
    _accuracy(
        "Appendix A.1", "It does with SGD at 0.01, if the appendix has swapped them", "setting", "vduq_sgd", 0.95
    ),
    _collapse("Figure 2", "An unconstrained network collapses its features", "free", collapses=True),
    _collapse("Figure 2", "A spectrally normalised one does not", "spectral", collapses=False),
    _collapse("Section 3", "Nor does a reversible one", "reversible", collapses=False),
    Claim(
        "Proposition 1",
        "A map that reduces dimension is not bi-Lipschitz",
        "proof",
        redrawn(
            "proposition_1",
            "proposition-twins",
            "a search finds two distant inputs whose features are under 0.001 times as far apart",
            lambda found: found.stretch_reducing < 1e-3,
            "stretch_reducing",
            digits=4,
        ),
    ),
    _starved(20),
    _starved(1024),
]
