"""One contract for every row of Table 2."""

import numpy as np
import pytest

from vduq.causal import VDUQEffects, baselines, metrics

NETWORK = {"epochs": 40, "lr": 0.003}
DROPOUT = NETWORK | {"passes": 20}
METHODS = {
    baselines.BART: {"draws": 50},
    baselines.TLearner: DROPOUT,
    baselines.TARNet: DROPOUT,
    baselines.CFRMMD: DROPOUT,
    baselines.Dragonnet: DROPOUT,
    baselines.CEVAE: DROPOUT,
    baselines.DKLITE: {"steps": 150, "lr": 0.01},
    baselines.CausalForest: {},
    baselines.ExactGPs: {"iterations": 10},
    VDUQEffects: NETWORK | {"num_inducing": 20, "lr": 0.01},
}


@pytest.mark.parametrize("kind", METHODS, ids=lambda kind: kind.__name__)
def test_a_method_finds_an_effect_that_changes_sign_in_the_outcomes_units(kind):
    generator = np.random.default_rng(0)
    X, T = generator.normal(size=(400, 2)), generator.integers(0, 2, 400)
    effect = 100 * X[:, 0]
    model = kind(**METHODS[kind]).fit(5000 + (T - 0.5) * effect + generator.normal(size=400), T, X=X)
    estimate, std = model.effect_and_std(X)
    assert metrics.root_pehe(estimate, effect) < 60 and (std > 0).all()
    np.testing.assert_allclose(model.effect(X[:3]), estimate[:3], atol=0.01)


def test_cevae_predicts_with_its_sources_dropout_rates():
    X = np.random.default_rng(0).normal(size=(40, 2))
    network = baselines.CEVAE(epochs=1).fit(X[:, 0], np.arange(40) % 2, X=X).networks_[0]

    def rates(*parts):
        return [each.p for part in parts for each in part.modules() if hasattr(each, "p")]

    assert rates(network.treatment) == rates(network.outcomes.arms[0]) == [0.1, 0.5]
    assert set(rates(network.encode, network.latents)) == {0}


@pytest.mark.parametrize("kind", [baselines.TARNet, baselines.BART, VDUQEffects], ids=lambda kind: kind.__name__)
def test_a_binary_outcome_on_images_gives_a_difference_of_probabilities(kind):
    generator = np.random.default_rng(0)
    bright, T = generator.integers(0, 2, (2, 200))
    X = 0.1 * generator.random((200, 1, 16, 16)) + 0.9 * bright[:, None, None, None]
    estimate = kind(**METHODS[kind]).fit(T ^ bright, T, X=X).effect(X)
    assert np.abs(estimate).max() <= 1 and metrics.wrong_recommendations(estimate, 1 - 2 * bright) < 0.1


@pytest.mark.parametrize(
    ("Y", "T", "message"),
    [([1, 2, 3], [1, 1, 1], "both 0 and 1"), ([1, 2], [0, 1, 0], "Y has 2"), ([1, np.nan, 3], [0, 1, 0], "Y must be")],
)
def test_bad_studies_are_named(Y, T, message):
    with pytest.raises(ValueError, match=message):
        baselines.ExactGPs().fit(Y, T, X=[[0.0], [1], [2]])
