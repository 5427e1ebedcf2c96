import numpy as np
import pytest
import torch

from vduq import TreatmentEffectEstimator
from vduq.causal.effects import left_out_means, with_treatment
from vduq.causal.recipe import _TunedGP
from vduq.networks import ArmNetwork


def study(rows, seed=0):
    """Treatment is confounded by x, and nobody with x above 1 is treated."""
    generator = np.random.default_rng(seed)
    X = generator.uniform(-2, 2, (rows, 1))
    T = generator.random(rows) < np.where(X[:, 0] > 1, 0, 0.5 - 0.2 * X[:, 0])
    return 10 + 3 * np.sin(X[:, 0]) + T * X[:, 0] + 0.2 * generator.standard_normal(rows), T, X


def quick(**settings):
    return TreatmentEffectEstimator(**{"max_steps": 25, "random_state": 0, **settings})


@pytest.fixture(scope="module")
def fitted():
    Y, T, X = study(300)
    return quick().fit(Y, T, X=X)


def test_effects(fitted):
    X = np.array([[-1.5], [-0.7], [0.5], [2.0]])
    np.testing.assert_allclose(fitted.effect(X)[:3], X[:3, 0], atol=0.15)


def test_the_processs_variances_are_those_of_gpytorchs_joint_posterior(fitted, monkeypatch):
    monkeypatch.setattr(fitted, "_modifier", None)
    X = np.linspace(-2, 2, 7)[:, None]
    model, x = fitted.model_, fitted._inputs(X)
    with torch.no_grad():
        joint = model.gp(model.embed(torch.cat([with_treatment(x, 0), with_treatment(x, 1)]))).covariance_matrix[0]
    contrast = np.c_[-np.eye(7), np.eye(7)] * fitted.y_scale_
    covariance = contrast @ joint.numpy() @ contrast.T
    # The effect plainly varies, so all that is added is half the squared error of a constant one.
    covariance += (fitted._evidence.error * fitted.y_scale_) ** 2 / 2
    np.testing.assert_allclose(fitted.effect_std(X), np.sqrt(np.diag(covariance)), rtol=1e-3)
    lower, upper = fitted.ate_interval(X, alpha=0.05)
    assert (upper - lower) / 2 == pytest.approx(1.96 * np.sqrt(covariance.mean()), rel=1e-2)
    np.testing.assert_allclose(np.diff(fitted.effect_interval(X), axis=0)[0], 3.29 * fitted.effect_std(X), rtol=1e-3)


def test_a_column_that_was_switched_off_comes_back_if_it_changes_the_effect():
    x, t = torch.randn(600, 4).double(), torch.arange(600) % 2
    y = x[:, 0] + t * (1.5 * x[:, 1]).cos() + 0.3 * torch.randn(600)
    tuned = _TunedGP(ArmNetwork(4, depth=0), "matern32", (with_treatment(x, t), y), 0.0).double()
    for view in tuned.network.views:
        view.log_scales.data[:] = torch.tensor([-1.0, -9, -9, -9, -9])
    tuned.revive_columns()
    assert tuned.network.views[1].log_scales.tolist() == [-1, -1, -9, -9, -9]


def test_left_out_means_are_those_of_a_refit_even_with_few_inducing_points():
    Y, T, X = study(60)
    model = quick(num_inducing=6).fit(Y, T, X=X).model_
    x = torch.randn(40, model.input_shape[0] - 1).double()
    xt, y, weight = with_treatment(x, torch.arange(40) % 2), torch.randn(40).double(), 0.5 + torch.rand(40).double()
    model.condition(xt, y, weight=weight)
    found = left_out_means(model.frozen(), xt, y, model.likelihood.noise.detach() / weight)
    model.condition(xt[1:], y[1:], weight=weight[1:])
    expected = model.predict(with_treatment(x[[0, 0]], torch.arange(2))).mean
    torch.testing.assert_close(found[:, 0], expected, atol=1e-6, rtol=1e-5)


def test_a_rare_outcomes_noisier_arm_is_not_taken_for_a_varying_effect():
    generator = np.random.default_rng(1)
    X, T = generator.normal(size=(3000, 10)), generator.integers(0, 2, 3000)
    Y = generator.random(3000) < 0.02 + 0.05 * T
    effect = TreatmentEffectEstimator(depth=0, num_inducing=128, random_state=0).fit(Y, T, X=X).effect(X)
    assert effect.mean() == pytest.approx(Y[T == 1].mean() - Y[T == 0].mean(), abs=0.004) and effect.std() < 0.025


def test_named_arms_cannot_flip_the_sign():
    Y, T, X = study(50)
    names, expected = np.where(T, "drug", "placebo"), quick().fit(Y, T, X=X).effect(X)
    np.testing.assert_allclose(quick(control="placebo").fit(Y, names, X=X).effect(X), expected)
    unsaid = quick().fit(Y, names, X=X)
    with pytest.raises(ValueError, match="which of .* is the control"):
        unsaid.effect(X)
    np.testing.assert_allclose(unsaid.effect(X, T0="placebo", T1="drug"), expected, atol=1e-3)
    np.testing.assert_allclose(unsaid.effect(X, T0="drug", T1="placebo"), -expected, atol=1e-3)
    lower, upper = unsaid.effect_interval(X, T0="drug")
    assert (lower < -expected).all() and (-expected < upper).all()


def test_a_binary_outcome_gives_a_difference_of_probabilities():
    generator = np.random.default_rng(0)
    X, T = generator.uniform(-1, 1, (1500, 1)), generator.integers(0, 2, 1500)
    estimator = quick(max_steps=200, num_inducing=16).fit(generator.random(1500) < 0.25 + 0.5 * T, T, X=X)
    lower, upper = estimator.ate_interval(X, alpha=0.01)
    assert 0.35 < lower < 0.5 < upper < 0.65
    assert np.abs(estimator.effect(X) - 0.5).max() < 0.1
    # The standard error of a difference between two rates of 1/4 and 3/4, with 750 rows each.
    assert estimator.summary().loc["everyone", "standard error"] == pytest.approx((2 * 3 / 16 / 750) ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    ("T", "settings", "message"),
    [
        ([1, 1, 1], {}, "exactly two arms; it has 1"),
        ([0, 1, 2], {}, "exactly two arms; it has 3"),
        ([0, 1], {}, "X has 3, T has 2"),
        ([0, None, 1], {}, "row 1 has none"),
        (["a", "b", "a"], {"control": "c"}, "control must be one of"),
        ([0, 1, 0], {"outcome": "binary"}, "Y must hold 0 and 1"),
    ],
)
def test_bad_studies_are_named(T, settings, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit([1.0, 2.0, 3.0], T, X=[[0], [1], [2]])
