"""What ``predict`` returns, for every model in the package."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Self, TypeVar

import torch
from torch import Tensor

from vduq._utils import checks
from vduq._utils.types import Array, Fields

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen


@dataclass(frozen=True)
class RegressionPrediction:
    """Each field has shape ``(rows,)`` for one target and ``(rows, targets)`` for several.

    With a target at each pixel or token, the positions' axes follow that of the rows, in every kind of prediction.

    Attributes:
        mean: The expected target.
        epistemic_variance: What the model does not know. More data nearby would shrink it.
        noise_variance: The scatter of the target around its expected value, which no data would shrink.

    Example:
        >>> import torch, vduq
        >>> found = vduq.RegressionPrediction(torch.tensor([10.0]), torch.tensor([9.0]), torch.tensor([16.0]))
        >>> found.std, found.interval(0.9)
        (tensor([5.]), (tensor([1.7757]), tensor([18.2243])))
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
        """Return the central Gaussian interval that should hold this share of new observations.

        Args:
            coverage: That share, between 0 and 1.

        Returns:
            The lower and upper ends, each in the shape of ``mean``.

        Example:
            >>> import torch, vduq
            >>> found = vduq.RegressionPrediction(torch.zeros(1), torch.tensor([0.5]), torch.tensor([0.5]))
            >>> found.interval(0.95)
            (tensor([-1.9600]), tensor([1.9600]))
        """
        half_width = gaussian_half_width(coverage) * self.std
        if len(half_width) and not half_width.any():
            raise ValueError("this model gives no variance, and so no interval; vduq.calibrate adds one")
        return self.mean - half_width, self.mean + half_width

    def log_density(self, y: Tensor) -> Tensor:
        """Return the Gaussian log density of each target.

        Args:
            y: The targets, in the shape of ``mean``.

        Returns:
            Nats, in that shape.

        Example:
            >>> import torch, vduq
            >>> found = vduq.RegressionPrediction(torch.zeros(1), torch.tensor([0.5]), torch.tensor([0.5]))
            >>> found.log_density(torch.zeros(1))
            tensor([-0.9189])
        """
        variance = self.variance
        return -0.5 * ((y.to(self.mean) - self.mean).square() / variance + (2 * math.pi * variance).log())

    def matched(self, y: Array) -> Array:
        """Return targets in the order of this prediction's columns, which have no names."""
        return y

    def _sources(self) -> tuple[Tensor, ...]:
        """Return fields of which one is NaN in each row where any is."""
        return self.mean, self.epistemic_variance, self.noise_variance


@dataclass(frozen=True)
class CountPrediction(RegressionPrediction):
    """The prediction of a count: the negative binomial distribution with this mean and total variance.

    Example:
        >>> import torch, vduq
        >>> found = vduq.CountPrediction(torch.tensor([2.0]), torch.tensor([0.25]), torch.tensor([2.0]))
        >>> found.std
        tensor([1.5000])
    """

    def interval(self, coverage: float = 0.9) -> tuple[Tensor, Tensor]:
        """Return the whole numbers between which, ends included, at least this share of new counts should lie.

        Args:
            coverage: That share, between 0 and 1.

        Returns:
            The lower and upper ends, each in the shape of ``mean``.

        Example:
            >>> import torch, vduq
            >>> found = vduq.CountPrediction(torch.tensor([2.0]), torch.zeros(1), torch.tensor([2.0]))
            >>> found.interval(0.9)
            (tensor([0.]), tensor([5.]))
        """
        checks.fraction("coverage", coverage)
        ends = (self.distribution().ppf(0.5 + side * coverage / 2) for side in (-1, 1))
        lower, upper = (torch.from_numpy(end).to(self.mean) for end in ends)
        return lower, upper

    def log_density(self, y: Tensor) -> Tensor:
        """Return the log probability of each count.

        Args:
            y: The counts, in the shape of ``mean``.

        Returns:
            Nats, in that shape.

        Example:
            >>> import torch, vduq
            >>> found = vduq.CountPrediction(torch.tensor([2.0]), torch.zeros(1), torch.tensor([2.0]))
            >>> found.log_density(torch.zeros(1))
            tensor([-2.0000])
        """
        return torch.from_numpy(self.distribution().logpmf(y.cpu().numpy())).to(self.mean)

    def distribution(self) -> "rv_frozen":
        """Return the distribution as SciPy's, which gives probabilities, quantiles and samples.

        Returns:
            A frozen ``nbinom``, whose results have the shape of ``mean``.

        Example:
            >>> import torch, vduq
            >>> found = vduq.CountPrediction(torch.tensor([2.0]), torch.zeros(1), torch.tensor([2.0]))
            >>> found.distribution().cdf(1).round(2)
            array([0.41])
        """
        from scipy.stats import nbinom

        mean = self.mean.detach().cpu().double().clamp_min(1e-12)
        excess = (self.variance.detach().cpu().double() - mean).maximum(1e-6 * mean)
        return nbinom((mean.square() / excess).numpy(), (mean / (mean + excess)).numpy())


@dataclass(frozen=True)
class ClassificationPrediction:
    """``probs`` has shape ``(rows, classes)``; the three uncertainty scores have shape ``(rows,)``.

    Attributes:
        probs: Class probabilities, averaged over the model's uncertainty.
        entropy: The entropy of ``probs`` in nats: total uncertainty, and the paper's score.
        mutual_information: The part of the entropy that is due to the model's uncertainty.
        latent_variance: The variance of the logits, averaged over classes.

    Example:
        >>> import torch, vduq
        >>> draws = torch.tensor([[[1.0, 0.0]], [[0.0, 1.0]]])  # Two sure models that disagree about one row.
        >>> found = vduq.ClassificationPrediction.from_draws(draws, torch.zeros(1))
        >>> found.probs, found.mutual_information
        (tensor([[0.5000, 0.5000]]), tensor([0.6931]))
    """

    probs: Tensor
    entropy: Tensor
    mutual_information: Tensor
    latent_variance: Tensor

    @classmethod
    def from_draws(cls, probs: Tensor, latent_variance: Tensor) -> Self:
        """Summarise equally likely probability vectors.

        Args:
            probs: ``(draws, rows, classes)``. One model's probabilities are one draw.
            latent_variance: ``(rows,)``; zeros if the model has none.

        Returns:
            The prediction for those rows.

        Example:
            >>> import torch, vduq
            >>> vduq.ClassificationPrediction.from_draws(torch.tensor([[[0.5, 0.5]]]), torch.zeros(1)).entropy
            tensor([0.6931])
        """
        average = probs.mean(0)
        total = cls._entropy_of(average)
        return cls(average, total, (total - cls._entropy_of(probs).mean(0)).clamp_min(0), latent_variance)

    @staticmethod
    def _entropy_of(probs: Tensor) -> Tensor:
        return entropy(probs)

    def matched(self, y: Array) -> Array:
        """Return labels as positions among this prediction's columns, which have no names."""
        return y

    def _sources(self) -> tuple[Tensor, ...]:
        """Return fields of which one is NaN in each row where any is."""
        return (self.entropy,)


@dataclass(frozen=True)
class MultilabelPrediction(ClassificationPrediction):
    """``probs`` holds each label's own probability, ``(rows, labels)``. Both entropies are sums over the labels.

    Example:
        >>> import torch, vduq
        >>> x = torch.randn(50, 3)
        >>> model = vduq.VDUQ.from_data(torch.nn.Identity(), x, (x > 0).long(), task="multilabel")
        >>> model.predict(x).probs.shape
        torch.Size([50, 3])
    """

    @staticmethod
    def _entropy_of(probs: Tensor) -> Tensor:
        return binary_entropy(probs).sum(-1)


@dataclass(frozen=True)
class LoneOutput(ClassificationPrediction, RegressionPrediction):
    """A bare network's one output, whose task nobody named: as it is in ``mean``, and as a logit's ``probs``."""


@dataclass(frozen=True)
class Guarded:
    """What a guard adds to each kind of prediction. Both have shape ``(rows,)``.

    Attributes:
        novelty: A score that keeps growing as an input gets stranger.
        familiarity: The share of ordinary rows that are at least as strange. It is a p-value, so ``familiarity < 0.05``
            flags 5% of the rows that come from the same source as the held-out ones.

    Example:
        >>> import torch, vduq
        >>> guarded = vduq.guard(torch.nn.Linear(8, 3), torch.randn(200, 8), torch.randn(200, 8), progress=False)
        >>> guarded.predict(torch.randn(5, 8)).familiarity.shape
        torch.Size([5])
    """

    novelty: Tensor
    familiarity: Tensor


@dataclass(frozen=True)
class GuardedClassification(Guarded, ClassificationPrediction):
    """Class probabilities, with ``novelty`` and ``familiarity``."""


@dataclass(frozen=True)
class GuardedMultilabel(Guarded, MultilabelPrediction):
    """Each label's probability, with ``novelty`` and ``familiarity``."""


@dataclass(frozen=True)
class GuardedRegression(Guarded, RegressionPrediction):
    """Values, with ``novelty`` and ``familiarity``."""


@dataclass(frozen=True)
class GuardedCount(Guarded, CountPrediction):
    """Counts, with ``novelty`` and ``familiarity``."""


@dataclass(frozen=True)
class GuardedLoneOutput(Guarded, LoneOutput):
    """A logit or a value, with ``novelty`` and ``familiarity``."""


Prediction = RegressionPrediction | ClassificationPrediction
AnyPrediction = TypeVar("AnyPrediction", bound=Prediction)


def guarded_prediction(prediction: Prediction, novelty: Tensor, familiarity: Tensor) -> Prediction:
    """Return the same kind of prediction with a guard's two fields."""
    kinds = (GuardedLoneOutput, GuardedMultilabel, GuardedClassification, GuardedCount, GuardedRegression)
    kind = next(each for each in kinds if isinstance(prediction, each.__bases__[1]))
    return kind(**vars(prediction), novelty=novelty, familiarity=familiarity)


def transformed(function: Callable[..., Tensor], first: AnyPrediction, *others: AnyPrediction) -> AnyPrediction:
    """Apply ``function`` to every tensor of a prediction, or to the matching tensors of several."""
    names = [field.name for field in fields(first) if field.type is Tensor]
    changed: Fields = {name: function(*(getattr(each, name) for each in (first, *others))) for name in names}
    return replace(first, **changed)


def concatenated(parts: Sequence[AnyPrediction]) -> AnyPrediction:
    """Join the predictions for several batches. Positions that a shorter batch lacks are NaN."""

    def joined(*tensors: Tensor) -> Tensor:
        sizes = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
        whole, start = tensors[0].new_full((sum(map(len, tensors)), *sizes), torch.nan), 0
        for tensor in tensors:
            whole[(slice(start, start + len(tensor)), *map(slice, tensor.shape[1:]))] = tensor
            start += len(tensor)
        return whole

    return transformed(joined, *parts)


def drop_lone_column(values: Tensor) -> Tensor:
    """Return ``(rows, 1)`` as ``(rows,)``. ONNX, unlike torch, refuses to squeeze a longer axis."""
    return values[:, 0] if values.shape[1] == 1 else values


def entropy(probs: Tensor, dim: int = -1) -> Tensor:
    """Return the entropy in nats along ``dim``."""
    return -(probs * probs.clamp_min(torch.finfo(torch.float32).tiny).log()).sum(dim)


def binary_entropy(probs: Tensor) -> Tensor:
    """Return the entropy in nats of each entry's own coin toss."""
    return entropy(torch.stack([probs, 1 - probs]), 0)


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
        kind = CountPrediction if isinstance(parts[0], CountPrediction) else RegressionPrediction
        return kind(means.mean(0), epistemic, stacked("noise_variance").mean(0))
    probs = stacked("probs")
    if isinstance(parts[0], MultilabelPrediction):
        total = binary_entropy(probs.mean(0)).sum(-1)
        noise = (stacked("entropy") - stacked("mutual_information")).mean(0)
        spread = _spread(torch.special.ndtri(probs.clamp(1e-6, 1 - 1e-6))).mean(-1)
        return MultilabelPrediction(
            probs.mean(0), total, (total - noise).relu(), spread + stacked("latent_variance").mean(0)
        )
    # Logits are known only up to a constant per row, so compare them after centring.
    logits = probs.clamp_min(torch.finfo(torch.float32).tiny).log()
    spread = _spread(logits - logits.mean(-1, keepdim=True)).mean(-1)
    mixed = ClassificationPrediction.from_draws(probs, spread + stacked("latent_variance").mean(0))
    return replace(mixed, mutual_information=mixed.mutual_information + stacked("mutual_information").mean(0))


def _spread(values: Tensor) -> Tensor:
    return (values - values.mean(0)).square().mean(0)
