"""Advice, overlap and averages, against closed forms, a known truth and EconML."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.causal.test_estimator import quick, study
from vduq.causal import averages
from vduq.causal.evidence import Evidence
from vduq.causal.trial import Adjustment, Trial
from vduq.experiments.studies import decisions


@pytest.fixture(scope="module")
def lopsided():
    """The effect is x, and nobody with x above 1 is treated."""
    Y, T, X = study(400)
    return quick().fit(Y, T, X=X), X


def test_advice_needs_evidence_and_overlap(lopsided):
    estimator, X = lopsided[0], np.array([[-1.0], [0.6], [1.8], [30.0]])
    assert estimator.decide(X).tolist() == ["do not treat", "treat", "defer", "defer"]
    assert estimator.decide(X[:2], higher_is_better=False).tolist() == ["treat", "do not treat"]
    assert estimator.decide(X[1:2], min_effect=2).tolist() == ["do not treat"]
    assert estimator.decide(X[1:2], min_effect=estimator.effect(X[1:2])[0]).tolist() == ["defer"]
    with pytest.raises(ValueError, match="confidence must be above 0.5"):
        estimator.decide(X, confidence=0.5)


def test_poor_overlap_is_found_and_every_average_warns(lopsided):
    estimator, X = lopsided
    middle = np.abs(X[:, 0] + 0.5) < 1
    assert np.abs(estimator.propensity(X) - (0.5 - 0.2 * X[:, 0]))[middle].mean() < 0.1
    assert estimator.has_overlap(X)[middle].all() and estimator.has_overlap(X)[X[:, 0] > 1.3].mean() < 0.1
    for average in (estimator.summary, lambda: estimator.ate(X), lambda: estimator.ate_interval(X)):
        with pytest.warns(UserWarning, match=r"overlap: \d+% of"):
            average()


@pytest.mark.filterwarnings("error")
def test_an_average_with_overlap_does_not_warn(lopsided):
    assert lopsided[0].ate([[-1.0], [0.0]]) == pytest.approx(-0.5, abs=0.15)


@pytest.mark.filterwarnings("ignore:poor overlap")
def test_the_summary_undoes_confounding_as_econml_does_and_a_placebo_gets_no_advice():
    generator = np.random.default_rng(0)
    (y, t, X), truth = decisions.simulated(generator, has_effect=True)
    ours, theirs = quick().fit(y, t, X=X).summary(), decisions.econml_averages(y, t, X, seed=0)
    error = ours["standard error"]
    assert ((ours.estimate - pd.Series(truth)).abs() < 2.5 * error).all()
    assert abs(ours.estimate["everyone"] - theirs["everyone_estimate"]) < 1.5 * error["everyone"]
    assert ours["raw difference"].iloc[0] == pytest.approx(y[t].mean() - y[~t].mean())
    assert (quick().fit(y, generator.permutation(t), X=X).decide(X) == "defer").all()


@pytest.mark.parametrize("wrong", ["propensity", "expected"])
def test_an_average_survives_one_wrong_model(wrong):
    generator = np.random.default_rng(0)
    x = generator.random(40_000)
    propensity, expected = 0.2 + 0.6 * x, np.stack([3 * x, 5 * x])
    treated = generator.random(len(x)) < propensity
    y = np.where(treated, expected[1], expected[0]) + generator.normal(size=len(x))
    known = averages.Study(y, treated, np.ones_like(x), propensity, expected, np.arange(len(x)))
    found = averages.all_three(known._replace(**{wrong: np.full_like(getattr(known, wrong), 0.5)}))
    # The mean of 2x over everyone, the treated and the untreated.
    np.testing.assert_allclose([estimate for estimate, _ in found], [1.0, 1.2, 0.8], atol=0.04)


def test_in_a_plain_trial_the_standard_error_is_welchs():
    y, treated = np.random.default_rng(0).exponential(size=500), np.arange(500) < 100
    means = np.array([[y[~treated].mean()], [y[treated].mean()]]).repeat(500, 1)
    estimate, error = averages.doubly_robust(
        averages.Study(y, treated, np.ones(500), np.full(500, 0.2), means, np.arange(500)), "everyone"
    )
    assert estimate / error == pytest.approx(stats.ttest_ind(y[treated], y[~treated], equal_var=False)[0], rel=0.01)


def trial(y, treated, x, units=None):
    rows, share = len(y), np.full(len(y), treated.mean())
    units = np.arange(rows) if units is None else units
    return Trial(x, y, treated + 0.0, share, np.ones(rows), units, units % 5)


def evidence(study, seed=0):
    """Without the forests, which cost most and do not affect the level."""
    mean = np.full(len(study.y), study.y.mean())
    plain = Adjustment(mean, mean, study.y[study.treated > 0].mean() - study.y[study.treated == 0].mean())
    return Evidence.of(study, plain, np.random.default_rng(seed))


@pytest.mark.parametrize("design", ["rare outcome", "skewed and lopsided", "by cluster", "within clusters"])
def test_a_placebo_is_rarely_confirmed_for_anyone(design):
    generator, confirmed, units = np.random.default_rng(0), 0, np.arange(120) // 5
    for seed in range(100):
        x, treated = generator.normal(size=(120, 4)), generator.random(120) < (0.15 if "lopsided" in design else 0.5)
        y = (generator.random(120) < 0.05) + 0.0 if "rare" in design else generator.lognormal(0, 1.5, 120)
        if "cluster" in design:
            treated, y = (
                treated[units] if "by" in design else treated,
                generator.normal(size=24)[units] * (1 + treated * (design != "by cluster")),
            )
        study = trial(y, treated, x, units if "cluster" in design else None)
        confirmed += np.any(evidence(study, seed).confirms(x, 0.0, 0.8))
    assert confirmed <= stats.binom.ppf(0.99, 100, 0.1)


def test_three_clusters_against_three_prove_nothing():
    units, x = np.arange(120) // 20, np.random.default_rng(0).normal(size=(120, 2))
    found = evidence(trial(10.0 * (units % 2) + x[:, 0], units % 2 > 0, x, units))
    # Two of the twenty ways to choose three are as extreme.
    assert found.p_value > 0.1 and not np.any(found.confirms(x, 0.0, 0.9))


def test_the_groups_that_gain_and_lose_are_confirmed_up_to_their_effect():
    generator = np.random.default_rng(0)
    x, treated = generator.normal(size=(2000, 3)), generator.random(2000) < 0.5
    found = evidence(trial(treated * np.sign(x[:, 1]) + generator.normal(size=2000), treated, x))
    gain, lose = found.confirms(x, 0.0, 0.9)
    assert found.varying > 0.999 and gain[x[:, 1] > 0.1].all() and lose[x[:, 1] < -0.1].all()
    assert found.confirms(x, 0.7, 0.9)[0].any() and not found.confirms(x, 1.1, 0.9)[0].any()


def test_a_trial_randomised_by_school_has_the_standard_error_of_its_schools():
    generator, school = np.random.default_rng(0), np.arange(400) // 10
    X, T = generator.normal(size=(400, 2)), school % 2
    Y = generator.normal(size=40)[school] + generator.normal(size=400)
    estimator, means = quick().fit(Y, T, X=X, groups=school), Y.reshape(40, 10).mean(1)
    right = np.sqrt(means[::2].var(ddof=1) / 20 + means[1::2].var(ddof=1) / 20)
    assert estimator.summary()["standard error"].iloc[0] == pytest.approx(right, rel=0.25)
    assert estimator.effect_std(X).min() > 0.8 * right and np.diff(estimator.ate_interval(X)) > 2.6 * right
    Y[:4] = -999
    with pytest.raises(ValueError, match="Y is -999 in row 0 and 3 more"):
        estimator.fit(Y, T, X=X)


def test_a_small_trial_has_overlap_and_shows_a_large_effect():
    generator = np.random.default_rng(0)
    X, T = generator.normal(size=(28, 6)), np.arange(28) % 2
    estimator = quick().fit(3 * T + generator.normal(size=28), T, X=X)
    assert (estimator.propensity(X) == 0.5).all() and (estimator.decide(X) == "treat").mean() > 0.9


def test_a_small_arm_without_events_proves_nothing():
    y, treated = np.arange(300) >= 282, np.arange(300) < 30
    means = np.array([[y[~treated].mean()], [0]]).repeat(300, 1)
    study = averages.Study(y + 0.0, treated, np.ones(300), np.full(300, 0.1), means, np.arange(300))
    estimate, error = averages.doubly_robust(study, "everyone")
    assert stats.fisher_exact(pd.crosstab(y, treated)).pvalue > 0.1 and abs(estimate) < 1.645 * error
