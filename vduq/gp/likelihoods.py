"""From the latent Gaussian at each row to the ELBO's data term and to a prediction.

Latent means and variances are laid out as ``(outputs, rows)`` throughout.
"""

import copy
import math

import torch
from gpytorch import likelihoods
from gpytorch.likelihoods import BernoulliLikelihood, GaussianLikelihood, Likelihood, SoftmaxLikelihood
from gpytorch.utils.quadrature import GaussHermiteQuadrature1D
from torch import Tensor, nn
from torch.distributions import Normal

from vduq import checks
from vduq.predictions import ClassificationPrediction, Prediction, RegressionPrediction, entropy

TRAINING_DRAWS = 10
PREDICTION_DRAWS = 32
_LN_2 = math.log(2)


def default_likelihood(task: str, num_outputs: int) -> Likelihood:
    """Return a Gaussian with one noise variance per target, or a softmax with no mixing matrix."""
    if task == "regression":
        return GaussianLikelihood(batch_shape=torch.Size([num_outputs]))
    return SoftmaxLikelihood(num_classes=num_outputs, mixing_weights=False)


def check_likelihood(likelihood: Likelihood, task: str, num_latents: int) -> None:
    """Require a likelihood that suits the task and this many latent functions."""
    found = type(likelihood).__name__
    if task == "classification":
        if isinstance(likelihood, BernoulliLikelihood) and num_latents == 1:
            return
        plain_softmax = isinstance(likelihood, SoftmaxLikelihood) and likelihood.mixing_weights is None
        if not plain_softmax or likelihood.num_classes != num_latents:
            raise ValueError(
                "likelihood for classification must be a SoftmaxLikelihood over all classes with "
                f"mixing_weights=False, or a BernoulliLikelihood for two classes; got {found}"
            )
        return
    scalar = isinstance(likelihood, GaussianLikelihood | likelihoods._OneDimensionalLikelihood)
    if not scalar or isinstance(likelihood, BernoulliLikelihood):
        raise ValueError(f"likelihood for regression must be a one-dimensional GPyTorch likelihood; got {found}")


def fixed_draws(num_outputs: int) -> Tensor:
    """Return the standard normal draws that all rows share, ``(draws, outputs, 1)``.

    They come in opposite pairs and are orthogonalised, so each output has exactly zero mean and unit variance,
    and up to 16 outputs are exactly uncorrelated.
    """
    half = torch.randn(PREDICTION_DRAWS // 2, num_outputs, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(half, full_matrices=False)
    half = left @ right
    half = half / half.square().mean(0).sqrt()
    return torch.cat([half, -half]).unsqueeze(2)


def expected_log_likelihood(
    likelihood: Likelihood,
    mean: Tensor,
    variance: Tensor,
    y: Tensor,
    *,
    draws: Tensor | None = None,
    noise_factor: Tensor | None = None,
) -> Tensor:
    """Return the expectation of log p(y | f) for each row, summed over its observed targets.

    Args:
        likelihood: The observation model.
        mean: Latent means.
        variance: Latent variances.
        y: Class indices or targets. With several targets, NaN marks a gap.
        draws: Standard normal draws for the softmax; fresh ones by default.
        noise_factor: Multiplies a Gaussian likelihood's noise variance, row by row.
    """
    num_outputs, rows = mean.shape
    if isinstance(likelihood, SoftmaxLikelihood):
        if draws is None:
            draws = torch.randn(TRAINING_DRAWS, num_outputs, rows, dtype=mean.dtype, device=mean.device)
        log_probs = torch.addcmul(mean, draws, _std(variance)).log_softmax(1).mean(0)
        return log_probs.gather(0, checks.target_shape("y", y, rows, 1).T.long()).squeeze(0)
    targets = checks.target_shape("y", y, rows, num_outputs).T.to(mean.dtype)
    gaps = targets.isnan() if num_outputs > 1 else None
    if gaps is not None:
        # One half lies in the support of every likelihood, so a gap cannot poison the gradient.
        targets = targets.masked_fill(gaps, 0.5)
    if isinstance(likelihood, GaussianLikelihood):
        noise = likelihood.noise if noise_factor is None else likelihood.noise * noise_factor
        terms = -0.5 * (((targets - mean).square() + variance) / noise + (2 * math.pi * noise).log())
    else:
        terms = likelihood.expected_log_prob(targets, Normal(mean, _std(variance), validate_args=False))
    return (terms if gaps is None else terms.masked_fill(gaps, 0)).sum(0)


def predictive(
    likelihood: Likelihood, mean: Tensor, variance: Tensor, draws: Tensor, noise_factor: Tensor | None = None
) -> Prediction:
    """Return the prediction that these latent marginals imply."""
    if isinstance(likelihood, SoftmaxLikelihood):
        return _softmax_predictive(mean, variance, draws)
    if isinstance(likelihood, BernoulliLikelihood):
        return _probit_predictive(mean, variance, draws)
    if isinstance(likelihood, GaussianLikelihood):
        return _gaussian_predictive(mean, variance, likelihood.noise, noise_factor)
    return _quadrature_predictive(likelihood, mean, variance)


class FrozenLikelihood(nn.Module):
    """A likelihood reduced to plain tensors. Only an unusual one is kept as a copy of its GPyTorch module."""

    draws: Tensor
    noise: Tensor | None

    def __init__(self, likelihood: Likelihood, draws: Tensor) -> None:
        super().__init__()
        self.softmax = isinstance(likelihood, SoftmaxLikelihood)
        gaussian = isinstance(likelihood, GaussianLikelihood)
        self.register_buffer("draws", draws.clone())
        self.register_buffer("noise", likelihood.noise.detach().clone() if gaussian else None)
        plain = gaussian or self.softmax or isinstance(likelihood, BernoulliLikelihood)
        self.other = None if plain else copy.deepcopy(likelihood)

    def forward(self, mean: Tensor, variance: Tensor, noise_factor: Tensor | None = None) -> Prediction:
        """Return the prediction that these latent marginals imply."""
        if self.other is not None:
            return _quadrature_predictive(self.other, mean, variance)
        if self.noise is not None:
            return _gaussian_predictive(mean, variance, self.noise, noise_factor)
        return (_softmax_predictive if self.softmax else _probit_predictive)(mean, variance, self.draws)


def _std(variance: Tensor) -> Tensor:
    return variance.clamp_min(1e-12).sqrt()


def _gaussian_predictive(mean: Tensor, variance: Tensor, noise: Tensor, factor: Tensor | None) -> Prediction:
    if mean.shape[0] == 1 and factor is None:
        return RegressionPrediction(mean[0], variance[0], noise.expand_as(mean)[0])
    noise = noise.reshape(-1, 1) if factor is None else noise * factor
    return RegressionPrediction.from_columns(mean.T, variance.T, noise.T)


def _softmax_predictive(mean: Tensor, variance: Tensor, draws: Tensor) -> Prediction:
    # Rows stay on the last axis, where a softmax over a few classes vectorises. Writing it out lets one
    # exponential serve both the probabilities and each draw's entropy, and base 2 is the cheapest.
    bits = torch.addcmul(mean / _LN_2, draws, _std(variance) / _LN_2)
    bits -= bits.detach().amax(1, keepdim=True)
    weights = bits.exp2()
    totals = weights.sum(1, keepdim=True)
    average = (weights / totals).mean(0)
    total = entropy(average, 0)
    entropies = totals.log().addcdiv(bits.mul_(weights).sum(1, keepdim=True), totals, value=-_LN_2)
    return ClassificationPrediction(average.T, total, (total - entropies.mean((0, 1))).relu(), variance.mean(0))


def _probit_predictive(mean: Tensor, variance: Tensor, draws: Tensor) -> Prediction:
    def both_classes(score: Tensor) -> Tensor:
        return 0.5 * (1 + torch.erf(torch.stack([-score, score], -1) / math.sqrt(2)))

    probs = both_classes(mean[0] / (1 + variance[0]).sqrt())
    total = entropy(probs)
    given_latent = entropy(both_classes(torch.addcmul(mean, draws, _std(variance))[:, 0])).mean(0)
    return ClassificationPrediction(probs, total, (total - given_latent).clamp_min(0), variance[0])


def _quadrature_predictive(likelihood: Likelihood, mean: Tensor, variance: Tensor) -> Prediction:
    """Split the variance of y by the law of total variance."""
    quadrature: GaussHermiteQuadrature1D = likelihood.quadrature
    nodes = quadrature.locations.to(mean)[:, None, None]
    weights = (quadrature.weights / quadrature.weights.sum()).to(mean)[:, None, None]
    given_latent = likelihood.forward(mean + math.sqrt(2) * _std(variance) * nodes)
    expected = (weights * given_latent.mean).sum(0)
    epistemic = (weights * (given_latent.mean - expected).square()).sum(0)
    return RegressionPrediction.from_columns(expected.T, epistemic.T, (weights * given_latent.variance).sum(0).T)
