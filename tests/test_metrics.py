import math

import pytest
import scipy.stats
import sklearn.metrics
import torch
from hypothesis import given
from hypothesis import strategies as st

from vduq import ClassificationPrediction, MultilabelPrediction, RegressionPrediction, metrics


def classified(probs):
    probs = torch.as_tensor(probs, dtype=torch.float64)
    return ClassificationPrediction.from_draws(probs[None], torch.zeros(len(probs)))


def test_classification_scores_equal_scikit_learns():
    probs, y = torch.randn(200, 4, dtype=torch.float64).softmax(1), torch.randint(4, (200,))
    prediction = classified(probs)
    assert metrics.accuracy(prediction, y) == pytest.approx(sklearn.metrics.accuracy_score(y, probs.argmax(1)))
    assert metrics.nll(prediction, y[:, None].numpy()) == pytest.approx(sklearn.metrics.log_loss(y, probs))
    assert prediction.entropy.tolist() == pytest.approx(scipy.stats.entropy(probs, axis=1).tolist())


@pytest.mark.parametrize("metric", [metrics.accuracy, metrics.nll, metrics.calibration_error])
@pytest.mark.parametrize("form", [torch.Tensor.clone, torch.Tensor.numpy, torch.Tensor.tolist])
def test_plain_probabilities_score_as_a_prediction_does(metric, form):
    probs, y = torch.randn(200, 4, dtype=torch.float64).softmax(1), torch.randint(4, (200,))
    assert metric(form(probs), y) == pytest.approx(metric(classified(probs), y))


def test_calibration_error_worked_by_hand():
    prediction = classified([[0.6, 0.4], [0.6, 0.4], [0.0, 1.0], [0.05, 0.95]])
    # Bin (0.5, 0.6]: confidence 0.6, accuracy 0.5. Bin (0.9, 1]: confidence 0.975, accuracy 1.
    assert metrics.calibration_error(prediction, [0, 1, 1, 1], bins=10) == pytest.approx((0.1 + 0.025) / 2)


def test_regression_scores_equal_scipys():
    mean, epistemic, noise = torch.randn(4000), torch.rand(4000), torch.rand(4000)
    prediction, std = RegressionPrediction(mean, epistemic, noise), (epistemic + noise).sqrt()
    y = mean + std * torch.randn(4000)
    assert metrics.nll(prediction, y[:, None]) == pytest.approx(-scipy.stats.norm.logpdf(y, mean, std).mean())
    assert metrics.rmse(prediction, y) == pytest.approx(sklearn.metrics.root_mean_squared_error(y, mean))
    assert metrics.coverage(prediction, y, 0.8) == pytest.approx(0.8, abs=0.02)
    assert prediction.interval(0.8)[1].tolist() == pytest.approx(scipy.stats.norm.ppf(0.9, mean, std), abs=1e-5)


def test_aupr_takes_the_unfamiliar_rows_as_positive():
    familiar, unfamiliar = [1, 2, 3, 4, 5, 6, 7, 9], [8, 10]
    # By falling score the unfamiliar rows come first and third.
    assert metrics.aupr(familiar, unfamiliar) == pytest.approx((1 + 2 / 3) / 2)
    assert metrics.aupr([0] * 8, [0] * 2) == pytest.approx(0.2)


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=12)] * 2)
def test_auroc_counts_pairs(familiar, unfamiliar):
    wins = [(b > a) + (b == a) / 2 for a in familiar for b in unfamiliar]
    assert metrics.auroc(familiar, unfamiliar) == pytest.approx(sum(wins) / len(wins))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.accuracy(classified([[0.5, 0.5]]), [2]), "y must hold class indices"),
        (lambda: metrics.accuracy(classified([[0.5, 0.5]]), [0, 1]), "same number of rows"),
        (lambda: metrics.rmse(classified([[0.5, 0.5]]), [0]), "prediction must be a RegressionPrediction"),
        (lambda: metrics.rmse(RegressionPrediction(*torch.ones(3, 2)), [0, torch.nan]), "y must be finite"),
        (lambda: metrics.nll(RegressionPrediction(*torch.zeros(3, 2)), [0, 1]), "zero variance"),
        (lambda: metrics.coverage(RegressionPrediction(*torch.ones(3, 2)), [0, 1], 90), "level"),
        (lambda: metrics.nll([0.2, 0.7], [0, 1]), "a column for each class"),
        (lambda: metrics.nll([[2.0, -1.0]], [0]), "not logits"),
        (lambda: metrics.accuracy([[0.9, 0.9]], [0]), "add up to 1"),
        (lambda: metrics.accuracy(RegressionPrediction(*torch.ones(3, 2)), [0, 1]), "a ClassificationPrediction"),
        (lambda: metrics.auroc([], [1.0]), "in_scores"),
        (lambda: metrics.aupr([1.0], [torch.nan]), "out_scores"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_logits_are_not_taken_for_probabilities():
    logits, zeros = torch.tensor([[4.0, -1.0], [-2.0, 3.0]]), torch.zeros(2)
    with pytest.raises(ValueError, match="not logits"):
        metrics.nll(ClassificationPrediction(logits, zeros, zeros, zeros), [0, 1])


def test_the_false_positive_rate_at_a_recall():
    assert metrics.false_positive_rate([0, 1, 2, 3], [0.5, 2.5, 4, 5], recall=0.75) == 0.25


def test_draws_of_several_labels_have_the_entropy_of_as_many_coins():
    found = MultilabelPrediction.from_draws(torch.tensor([[[1.0, 0.5, 0.5]], [[0.0, 0.5, 0.5]]]), torch.zeros(1))
    assert (found.entropy.item(), found.mutual_information.item()) == pytest.approx((3 * math.log(2), math.log(2)))
