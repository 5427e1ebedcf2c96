"""Advice, overlap and averages, against closed forms, a known truth and EconML."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.causal.test_estimator import quick, study
from vduq.causal import advice, averages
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
    assert (quick().fit(y, generator.permutation(t), X=X).decide(X) != "defer").mean() < 0.2


@pytest.mark.parametrize("wrong", ["propensity", "expected"])
def test_an_average_survives_one_wrong_model(wrong):
    generator = np.random.default_rng(0)
    x = generator.random(40_000)
    propensity, expected = 0.2 + 0.6 * x, np.stack([3 * x, 5 * x])
    treated = generator.random(len(x)) < propensity
    y = np.where(treated, expected[1], expected[0]) + generator.normal(size=len(x))
    known = averages.Study(y, treated, np.ones_like(x), propensity, expected)
    found = averages.all_three(known._replace(**{wrong: np.full_like(getattr(known, wrong), 0.5)}))
    # The mean of 2x over everyone, the treated and the untreated.
    np.testing.assert_allclose([estimate for estimate, _ in found], [1.0, 1.2, 0.8], atol=0.04)


def test_in_a_plain_trial_the_standard_error_is_welchs():
    y, treated = np.random.default_rng(0).exponential(size=500), np.arange(500) < 100
    means = np.array([[y[~treated].mean()], [y[treated].mean()]]).repeat(500, 1)
    estimate, error = averages.doubly_robust(
        averages.Study(y, treated, np.ones(500), np.full(500, 0.2), means), "everyone"
    )
    assert estimate / error == pytest.approx(stats.ttest_ind(y[treated], y[~treated], equal_var=False)[0], rel=0.01)


@given(st.floats(-5, 5), st.floats(0.01, 5), st.floats(0, 1), st.floats(0.51, 0.99))
def test_advice_never_has_less_than_the_stated_confidence(benefit, std, any_effect, confidence):
    (found,) = advice.advise(np.array([benefit]), np.array([std]), any_effect, confidence, 0.0)
    sign = {"treat": 1, "do not treat": -1}.get(found)
    assert sign is None or stats.norm.cdf(sign * benefit / std) >= confidence
