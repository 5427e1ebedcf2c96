"""The outputs' equations as functions of a GPyTorch likelihood, for code that keeps no model."""

from gpytorch.likelihoods import BernoulliLikelihood, Likelihood, SoftmaxLikelihood
from torch import Tensor

from vduq import outputs
from vduq.outputs.base import PREDICTION_DRAWS, FrozenOutput, fixed_draws
from vduq.outputs.classes import TRAINING_DRAWS
from vduq.predictions import Prediction

__all__ = [
    "PREDICTION_DRAWS",
    "TRAINING_DRAWS",
    "FrozenLikelihood",
    "check_likelihood",
    "default_likelihood",
    "expected_log_likelihood",
    "fixed_draws",
    "predictive",
]


class FrozenLikelihood(FrozenOutput):
    """A module that predicts as a likelihood does now, averaging over these draws."""

    def __init__(self, likelihood: Likelihood, draws: Tensor) -> None:
        frozen = _output(likelihood, draws.shape[1]).frozen(draws)
        super().__init__(frozen.predictive, draws, frozen.settings)


def default_likelihood(task: str, num_outputs: int) -> Likelihood:
    """Return a new likelihood for the task."""
    return outputs.for_task(task).default_likelihood(num_outputs)


def check_likelihood(likelihood: Likelihood, task: str, num_latents: int) -> None:
    """Require a likelihood that suits the task and this many latent functions."""
    outputs.pick(task, likelihood, num_latents)


def expected_log_likelihood(
    likelihood: Likelihood,
    mean: Tensor,
    variance: Tensor,
    y: Tensor,
    *,
    draws: Tensor | None = None,
    noise_factor: Tensor | None = None,
) -> Tensor:
    """See :meth:`vduq.outputs.Output.expected_log_likelihood`."""
    return _output(likelihood, len(mean)).expected_log_likelihood(mean, variance, y, draws, noise_factor)


def predictive(
    likelihood: Likelihood, mean: Tensor, variance: Tensor, draws: Tensor, noise_factor: Tensor | None = None
) -> Prediction:
    """Return the prediction that these latent marginals imply."""
    return _output(likelihood, len(mean)).predict(mean, variance, draws, noise_factor)


def _output(likelihood: Likelihood, num_latents: int) -> outputs.Output:
    classes = isinstance(likelihood, SoftmaxLikelihood | BernoulliLikelihood)
    return outputs.pick("classification" if classes else "regression", likelihood, num_latents)
