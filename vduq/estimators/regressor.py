"""The scikit-learn regressor."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from torch import Tensor

from vduq import checks
from vduq.estimators import conformal
from vduq.estimators.base import TableEstimator, to_numpy
from vduq.estimators.encoding import centre_and_scale
from vduq.estimators.fit_regression import fit_regression
from vduq.predictions import RegressionPrediction, gaussian_half_width

MAX_TARGETS = 100


class VDUQRegressor(RegressorMixin, TableEstimator):
    """Regression with error bars, on arrays or data frames in their own units.

    Inputs may have gaps, and text, category and date columns. With several targets, NaN marks a gap in one.
    Each target gets its own model, since columns that matter for one may be noise for another.

    Args:
        noise: ``"varying"`` lets the noise depend on the input where validation rows support that;
            ``"constant"`` does not.
        num_inducing: The most inducing points. By default 1,024.
        kernel: ``"rbf"``, ``"matern12"``, ``"matern32"`` or ``"matern52"``.
        width: Hidden units in each residual block.
        depth: The number of residual blocks.
        spectral_bound: The cap on each layer's largest singular value; ``None`` leaves them free.
        max_steps: The most gradient steps. By default from 400 to 1,500, growing with the table.
        lr: The peak learning rate.
        validation_fraction: The share of rows, up to 1,024, that decide when to stop and that scale the
            variances. The final posterior uses them too. With fewer than eight, the model stays a GP on the inputs.
        device: The torch device to train and predict on. It must support float64.
        random_state: Fixes the fit. The global generators are never used or changed.

    Attributes:
        models_: The trained :class:`vduq.VDUQ` of each target, in standardised units.
        encoder_: Turns a data frame into their inputs.

    Example:
        >>> import numpy as np, vduq
        >>> X = np.linspace(0, 6, 40)[:, None]
        >>> regressor = vduq.VDUQRegressor(random_state=0).fit(X, 100 + 20 * np.sin(X[:, 0]))
        >>> regressor.predict([[np.pi / 2]]).round()
        array([120.])
    """

    STORED = ("y_mean_", "y_scale_", "conformal_scores_")
    noise: str

    def __init__(
        self,
        *,
        noise: str = "varying",
        num_inducing: int | None = None,
        kernel: str = "matern32",
        width: int = 64,
        depth: int = 3,
        spectral_bound: float | None = 0.95,
        max_steps: int | None = None,
        lr: float = 0.01,
        validation_fraction: float = 0.15,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self._set_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Train on inputs ``(rows, columns)`` and targets ``(rows,)`` or ``(rows, targets)``."""
        checks.one_of("noise", self.noise, ("varying", "constant"))
        with self._fitting() as recipe:
            x = self._learn_inputs(X)
            targets = check_targets(y, x)
            known = (~np.isnan(targets)).sum(0)
            if known.min() < 2:
                raise ValueError(f"y must have at least two values of each target; target {known.argmin()} has fewer")
            self.y_mean_, self.y_scale_ = centre_and_scale(targets)
            self.conformal_scores_: np.ndarray | None = None
            varying = self.noise == "varying"
            self._adopt(*(fit_regression(*rows, recipe, varying) for rows in self._by_target(x, targets)))
        return self

    def predict_distribution(self, X: Any) -> RegressionPrediction:
        """Return the mean and both variances as tensors in the target's units, as :mod:`vduq.metrics` takes them."""
        x = self._inputs(X)
        found = [vars(model.predict(x)).values() for model in self._frozen]
        mean, epistemic, noise = (torch.stack(columns, 1) for columns in zip(*found, strict=True))
        centre, scale = (torch.tensor(values).to(mean) for values in (self.y_mean_, self.y_scale_))
        return RegressionPrediction.from_columns(mean * scale + centre, epistemic * scale**2, noise * scale**2)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean and, if asked, the standard deviation of a new observation, noise included."""
        prediction = self.predict_distribution(X)
        return (to_numpy(prediction.mean), to_numpy(prediction.std)) if return_std else to_numpy(prediction.mean)

    def epistemic_std(self, X: Any) -> np.ndarray:
        """Return the standard deviation of the expected target: what the model does not know, without the noise."""
        return to_numpy(self.predict_distribution(X).epistemic_variance.sqrt())

    def noise_std(self, X: Any) -> np.ndarray:
        """Return the standard deviation of the noise, which more data would not shrink."""
        return to_numpy(self.predict_distribution(X).noise_variance.sqrt())

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of an interval: Gaussian, or conformal after :meth:`calibrate`."""
        mean, std = self.predict(X, return_std=True)
        scores = self.conformal_scores_
        half_width = gaussian_half_width(coverage) if scores is None else conformal.threshold(scores, coverage)
        return mean - half_width * std, mean + half_width * std

    def calibrate(self, X: Any, y: Any) -> Self:
        """Make :meth:`predict_interval` cover as promised on average, using rows that the model has not seen."""
        mean, std = (values.reshape(len(values), -1) for values in self.predict(X, return_std=True))
        self.conformal_scores_ = np.abs(check_targets(y, mean, mean.shape[1]) - mean) / std
        return self

    def update(self, X: Any, y: Any) -> Self:
        """Add new rows in closed form, without retraining the network. Any calibration is dropped.

        The inducing points stay where they are, so rows far from all earlier ones call for a new :meth:`fit`.
        """
        x = self._inputs(X)
        targets = check_targets(y, x, len(self.models_))
        for model, (inputs, values) in zip(self.models_, self._by_target(x, targets), strict=True):
            if len(values):
                model.condition(inputs, values, reset=False)
        self.conformal_scores_ = None
        self._adopt(*self.models_)
        return self

    def _by_target(self, x: Tensor, targets: np.ndarray) -> list[tuple[Tensor, Tensor]]:
        """Return, for each target, the rows that have it and its standardised values."""
        standardised = torch.from_numpy((targets - self.y_mean_) / self.y_scale_).to(x)
        return [(x[~column.isnan()], column[~column.isnan()]) for column in standardised.T]


def check_targets(y: Any, rows: Any, expected: int | None = None, name: str = "y") -> np.ndarray:
    """Return numeric targets as ``(rows, targets)``. Only one of several targets may have gaps."""
    if y is None:
        raise ValueError(f"this estimator requires {name} to be passed, but the target {name} is None")
    try:
        targets = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=name)
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    targets = targets.reshape(len(targets), -1)
    checks.same_length(**{"X": rows, name: targets})
    checks.finite(name, torch.tensor(targets), allow_nan=targets.shape[1] > 1)
    if expected is not None and targets.shape[1] != expected:
        raise ValueError(f"{name} must have {expected} target(s); got {targets.shape[1]}")
    if targets.shape[1] > MAX_TARGETS:
        raise ValueError(f"{name} has {targets.shape[1]:,} targets, and the limit is {MAX_TARGETS}")
    return targets
