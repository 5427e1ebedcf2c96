"""What ``predict`` returns, for every model in the package."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import torch
from torch import Tensor

from vduq import checks


@dataclass(frozen=True)
class RegressionPrediction:
    """Each field has shape ``(rows,)`` for one target and ``(rows, targets)`` for several.

    Attributes:
        mean: The expected target.
        epistemic_variance: What the model does not know. More data nearby would shrink it.
        noise_variance: The scatter of the target around its expected value, which no data would shrink.
    """

    mean: Tensor
    epistemic_variance: Tensor
    noise_variance: Tensor

    @classmethod
    def from_columns(cls, mean: Tensor, epistemic_variance: Tensor, noise_variance: Tensor) -> Self:
        """Build from ``(rows, targets)`` tensors, dropping the last axis for a lone target."""
        return cls(*map(drop_lone_column, (mean, epistemic_variance, noise_variance.expand_as(mean))))

    @property
    def variance(self) -> Tensor:
        """The variance of a new observation, epistemic plus noise."""
        return self.epistemic_variance + self.noise_variance

    @property
    def std(self) -> Tensor:
        """The standard deviation of a new observation, noise included."""
        return self.variance.sqrt()

    def interval(self, coverage: float = 0.9) -> tuple[Tensor, Tensor]:
        """Return the central Gaussian interval that should hold this share of new observations."""
        half_width = gaussian_half_width(coverage) * self.std
        return self.mean - half_width, self.mean + half_width


@dataclass(frozen=True)
class ClassificationPrediction:
    """``probs`` has shape ``(rows, classes)``; the three uncertainty scores have shape ``(rows,)``.

    Attributes:
        probs: Class probabilities, averaged over the model's uncertainty.
        entropy: The entropy of ``probs`` in nats: total uncertainty, and the paper's score.
        mutual_information: The part of the entropy that is due to the model's uncertainty.
        latent_variance: The variance of the logits, averaged over classes.
    """

    probs: Tensor
    entropy: Tensor
    mutual_information: Tensor
    latent_variance: Tensor

    @classmethod
    def from_draws(cls, probs: Tensor, latent_variance: Tensor) -> Self:
        """Summarise equally likely probability vectors of shape ``(draws, rows, classes)``."""
        average = probs.mean(0)
        total = entropy(average)
        return cls(average, total, (total - entropy(probs).mean(0)).clamp_min(0), latent_variance)


Prediction = RegressionPrediction | ClassificationPrediction


def drop_lone_column(values: Tensor) -> Tensor:
    """Return ``(rows, 1)`` as ``(rows,)``. ONNX, unlike torch, refuses to squeeze a longer axis."""
    return values[:, 0] if values.shape[1] == 1 else values


def entropy(probs: Tensor, dim: int = -1) -> Tensor:
    """Return the entropy in nats along ``dim``."""
    return -(probs * probs.clamp_min(torch.finfo(torch.float32).tiny).log()).sum(dim)


def gaussian_half_width(coverage: float) -> float:
    """Return how many standard deviations either side of the mean hold ``coverage`` of a Gaussian."""
    checks.fraction("coverage", coverage)
    return NormalDist().inv_cdf(0.5 + coverage / 2)


def mixture(parts: Sequence[Prediction]) -> Prediction:
    """Combine equally likely predictions for the same rows. Their disagreement becomes epistemic uncertainty."""

    def stacked(name: str) -> Tensor:
        return torch.stack([getattr(part, name) for part in parts])

    if isinstance(parts[0], RegressionPrediction):
        means = stacked("mean")
        epistemic = _spread(means) + stacked("epistemic_variance").mean(0)
        return RegressionPrediction(means.mean(0), epistemic, stacked("noise_variance").mean(0))
    probs = stacked("probs")
    # Logits are known only up to a constant per row, so compare them after centring.
    logits = probs.clamp_min(torch.finfo(torch.float32).tiny).log()
    spread = _spread(logits - logits.mean(2, keepdim=True)).mean(1)
    mixed = ClassificationPrediction.from_draws(probs, spread + stacked("latent_variance").mean(0))
    return replace(mixed, mutual_information=mixed.mutual_information + stacked("mutual_information").mean(0))


def _spread(values: Tensor) -> Tensor:
    return (values - values.mean(0)).square().mean(0)
