"""The rival with one column, against least squares and planted effects."""

import numpy as np
import pytest

from tests.causal.test_decisions import trial
from tests.causal.test_estimator import quick
from vduq.causal.modifier import Modifier
from vduq.causal.trial import Adjustment

CUTS = np.array([[column, cut] for column in range(3) for cut in (-0.5, 0.0, 0.5)])


def fitted(effect, process, seed=0, units=None, rows=2000):
    generator = np.random.default_rng(seed)
    x, treated = generator.normal(size=(rows, 3)), generator.random(rows) < 0.5
    y = treated * effect(x) + generator.normal(size=rows)
    if units is not None:
        x, treated, y = x[units], treated[units], y[units]
    blind, constant = effect(x) / 2, y[treated].mean() - y[~treated].mean()
    adjustment = Adjustment(blind, blind - constant / 2, constant)
    left_out = blind + process(x) * np.array([[-0.5], [0.5]])
    return Modifier.of(trial(y, treated, x, units), adjustment, np.ones(3), CUTS, left_out), x, treated, y


def step(x):
    return 2.0 * (x[:, 1] > 0)


def test_a_clear_step_has_the_size_and_the_error_of_least_squares():
    found, x, treated, y = fitted(step, lambda x: x[:, 1] + 1)
    high, cells = x[:, 1] > 0, [(side, arm) for side in (True, False) for arm in (True, False)]
    means, errors = np.array(
        [
            (each.mean(), each.var() / len(each))
            for each in (y[(high == side) & (treated == arm)] for side, arm in cells)
        ]
    ).T
    gap, variance = found.moments(np.array([[0, 1.0, 0], [0, -1.0, 0]]))
    assert gap[0] - gap[1] == pytest.approx(means @ [1, -1, -1, 1], rel=0.02)
    assert np.sqrt(variance).sum() == pytest.approx(np.sqrt(errors.sum()), rel=0.05)
    assert found.log_bayes_factor > 100 and found.trust < 0.1
    assert found.moments(x, average=True)[1] < variance.min() / 100


def test_the_process_is_trusted_where_two_columns_matter():
    def both(x):
        return x[:, 0] + x[:, 2]

    assert fitted(both, both)[0].trust > 0.99


def test_a_placebo_mostly_speaks_for_a_constant_effect():
    factors = [fitted(lambda x: 0 * x[:, 0], step, seed, rows=400)[0].log_bayes_factor for seed in range(40)]
    assert np.median(factors) < 0 and np.mean(np.exp(factors) > 10) <= 0.05


def test_copies_within_a_cluster_add_no_evidence():
    once, copied = (fitted(step, step, units=np.arange(200).repeat(times), rows=200)[0] for times in (1, 5))
    assert copied.log_bayes_factor == pytest.approx(once.log_bayes_factor)


def test_on_a_skewed_outcome_the_mix_halves_the_processs_squared_error():
    errors, held = [], []
    for seed in range(3):
        generator = np.random.default_rng(seed)
        X, T = generator.normal(size=(400, 4)), generator.random(400) < 0.5
        truth = np.sign(X[:, 2])
        estimator = quick().fit(generator.lognormal(0.3 * X[:, 0], 0.9) + T * truth, T, X=X)
        lower, upper = estimator.effect_interval(X)
        process = estimator._plain_effects(estimator._inputs(X)).mean.numpy() * estimator.y_scale_
        errors.append([estimator.effect(X) - truth, process - truth])
        held.append((lower <= truth) & (truth <= upper))
    mixed, alone = np.square(errors).mean((0, 2))
    assert mixed < alone / 2 and np.mean(held) > 0.85
