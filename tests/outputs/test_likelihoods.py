"""Each kind of output against SciPy's densities, integrated on a grid."""

import numpy as np
import pytest
import torch
from scipy import stats

from vduq import outputs

MEAN, VARIANCE = torch.tensor([[-1.0, 0.3, 2.0]]).double(), torch.tensor([[0.2, 1.0, 0.5]]).double()
NODES = np.linspace(-9, 9, 4001)[:, None]
LATENT, MASS = MEAN.numpy() + VARIANCE.sqrt().numpy() * NODES, stats.norm.pdf(NODES) / stats.norm.pdf(NODES).sum()


def output(task, latents=1):
    return outputs.pick(task, outputs.for_task(task).default_likelihood(latents).double(), latents)


def test_counts():
    counts, y = output("count"), np.array([0, 3, 11])
    size = 1 / counts.likelihood.dispersion.item()
    given = stats.nbinom(size, size / (size + np.exp(LATENT)))
    found = counts.expected_log_likelihood(MEAN, VARIANCE, torch.tensor(y)).detach()
    np.testing.assert_allclose(found, (MASS * given.logpmf(y)).sum(0), rtol=1e-5)
    prediction, mean = counts.predict(MEAN, VARIANCE, None), (MASS * given.mean()).sum(0)
    np.testing.assert_allclose(prediction.mean.detach(), mean, rtol=1e-6)
    np.testing.assert_allclose(prediction.noise_variance.detach(), (MASS * given.var()).sum(0), rtol=1e-6)
    np.testing.assert_allclose(prediction.epistemic_variance.detach(), (MASS * given.mean() ** 2).sum(0) - mean**2)
    assert prediction.interval(0.99)[0].min() == 0


def test_labels_hard_soft_and_ignored():
    labels, y = output("multilabel"), np.array([1, 0.25, -100])
    expected = (MASS * (y * stats.norm.logcdf(LATENT) + (1 - y) * stats.norm.logcdf(-LATENT))).sum(0) * (y >= 0)
    np.testing.assert_allclose(labels.expected_log_likelihood(MEAN, VARIANCE, torch.tensor(y)), expected, rtol=1e-5)
    prediction, given = labels.predict(MEAN, VARIANCE, None), stats.bernoulli(stats.norm.cdf(LATENT))
    probs = (MASS * given.mean()).sum(0)
    np.testing.assert_allclose(prediction.probs[:, 0], probs)
    information = stats.bernoulli(probs).entropy() - (MASS * given.entropy()).sum(0)
    np.testing.assert_allclose(prediction.mutual_information, information, atol=1e-4)


@pytest.mark.parametrize("y", [torch.tensor([2, 0, -100, 1]), torch.rand(4, 3).softmax(1)], ids=["indices", "soft"])
def test_classes_with_no_variance_are_cross_entropy(y):
    logits = torch.randn(4, 3)
    found = output("classification", 3).expected_log_likelihood(logits.T, torch.zeros(3, 4), y)
    torch.testing.assert_close(found, -torch.nn.functional.cross_entropy(logits, y, reduction="none"))


def test_a_fraction_is_the_second_of_two_classes_probability():
    logits, share = torch.randn(4, 2), torch.tensor([0.95, 0.05, 1, 0])
    found = output("classification", 2).expected_log_likelihood(logits.T, torch.zeros(2, 4), share)
    expected = torch.distributions.Bernoulli(logits=logits.diff()[:, 0], validate_args=False).log_prob(share)
    torch.testing.assert_close(found, expected)
