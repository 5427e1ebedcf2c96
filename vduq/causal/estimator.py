"""The estimator for users' own studies."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from vduq import checks
from vduq.causal.effects import Effects, average_effect_std, individual_effects, with_treatment
from vduq.causal.recipe import fit_outcomes
from vduq.estimators.base import TableEstimator, to_numpy
from vduq.estimators.encoding import centre_and_scale
from vduq.estimators.fit_classification import fit_classification
from vduq.estimators.regressor import check_targets
from vduq.predictions import gaussian_half_width

_QUANTILES = np.linspace(0, 1, 1001)


class TreatmentEffectEstimator(TableEstimator):
    """Estimates how a treatment changes each individual's expected outcome, and how sure that is.

    It assumes that ``X`` holds everything that affects both treatment and outcome. No uncertainty here protects
    against hidden confounding. Methods follow EconML's names and argument order.

    Args:
        control: The label of the untreated arm. Labels other than 0 and 1, or booleans, need either this or
            ``T0`` and ``T1`` in each call, so that the sign cannot flip.
        outcome: ``"continuous"``, ``"binary"``, or ``"auto"``, which is binary if ``Y`` holds only 0 and 1. A binary
            outcome's effect is a difference of probabilities.
        num_inducing: This and the other settings are as in :class:`vduq.VDUQRegressor`.

    Example:
        >>> import numpy as np, vduq
        >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
        >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
        >>> estimator.effect([[0.5]]).round(1)
        array([3.])
    """

    STORED = ("arms_", "control_known_", "y_scale_", "std_quantiles_")
    control: Any
    outcome: str

    def __init__(
        self,
        *,
        control: Any = None,
        outcome: str = "auto",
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

    def fit(self, Y: Any, T: Any, *, X: Any) -> Self:
        """Train on outcomes ``Y``, treatments ``T`` with two labels, and covariates ``X``."""
        checks.one_of("outcome", self.outcome, ("auto", "continuous", "binary"))
        with self._fitting() as recipe:
            frame = self._as_frame(X, reset=True)
            y = check_targets(Y, frame, expected=1, name="Y")
            self._learn_rows(frame, y, None)
            covariates = self.encoder_.encode(self.encoder_.cells(frame)).to(self.device)
            x = with_treatment(covariates, torch.from_numpy(self._learn_arms(T, covariates)))
            zero_or_one = bool(np.isin(y, (0, 1)).all())
            if self.outcome == "binary" and not zero_or_one:
                raise ValueError(f"Y must hold 0 and 1 for a binary outcome; got {y[~np.isin(y, (0, 1))][0]}")
            if zero_or_one and self.outcome != "continuous":
                self.y_scale_ = np.ones(1)
                self._adopt(fit_classification(x, torch.tensor(y[:, 0]).long().to(x.device), 2, recipe))
            else:
                centre, self.y_scale_ = centre_and_scale(y)
                standardised = torch.from_numpy((y - centre) / self.y_scale_)[:, 0].to(x)
                self._adopt(fit_outcomes(x, standardised, recipe))
            stds = to_numpy(individual_effects(self._frozen[0], covariates, 0.9).std) * self.y_scale_
            self.std_quantiles_ = np.quantile(stds, _QUANTILES)
        return self

    def effect(self, X: Any, *, T0: Any = None, T1: Any = None) -> np.ndarray:
        """Return each row's expected outcome under ``T1`` (treatment) less that under ``T0`` (control)."""
        return to_numpy(self._effects(X).mean) * self._signed_scale(T0, T1)

    def effect_std(self, X: Any) -> np.ndarray:
        """Return the posterior standard deviation of each row's effect. Outcome noise is not included."""
        return to_numpy(self._effects(X).std) * self.y_scale_

    def effect_and_std(self, X: Any, *, T0: Any = None, T1: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return :meth:`effect` and :meth:`effect_std` from one pass."""
        effects = self._effects(X)
        return to_numpy(effects.mean) * self._signed_scale(T0, T1), to_numpy(effects.std) * self.y_scale_

    def effect_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of each effect's central ``1 - alpha`` posterior interval."""
        effects = self._effects(X, alpha)
        ends = np.stack([to_numpy(effects.lower), to_numpy(effects.upper)]) * self._signed_scale(T0, T1)
        return ends.min(0), ends.max(0)

    def ate(self, X: Any, *, T0: Any = None, T1: Any = None) -> float:
        """Return the average effect over these rows."""
        return float(self.effect(X, T0=T0, T1=T1).mean())

    def ate_interval(self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.1) -> tuple[float, float]:
        """Return the central ``1 - alpha`` posterior interval of the average effect over these rows."""
        checks.fraction("alpha", alpha)
        centre = self.ate(X, T0=T0, T1=T1)
        std = average_effect_std(self._frozen[0], self._inputs(X)) * float(self.y_scale_[0])
        return centre - gaussian_half_width(1 - alpha) * std, centre + gaussian_half_width(1 - alpha) * std

    def recommend(
        self, X: Any, defer_rate: float = 0.1, higher_is_better: bool = True, *, T0: Any = None, T1: Any = None
    ) -> np.ndarray:
        """Return ``"treat"``, ``"do not treat"`` or ``"defer"`` for each row.

        A row is deferred if its effect is less certain than all but ``defer_rate`` of the training rows'. So more
        than that share of unfamiliar rows is deferred, and a row's result does not depend on the others. If outcomes
        have little noise and rows are few, the model is far surer of its training rows than of any new one, and
        defers many more. To defer an exact share of a batch, use :func:`vduq.causal.metrics.keep_certain`.
        """
        checks.fraction("defer_rate", defer_rate, or_zero=True)
        checks.flag("higher_is_better", higher_is_better)
        effects = self._effects(X)
        benefit = to_numpy(effects.mean) * self._signed_scale(T0, T1) * (1 if higher_is_better else -1)
        limit = np.interp(1 - defer_rate, _QUANTILES, self.std_quantiles_) if defer_rate else np.inf
        unsure = to_numpy(effects.std) * self.y_scale_ > limit
        return np.where(unsure, "defer", np.where(benefit > 0, "treat", "do not treat"))

    def _effects(self, X: Any, alpha: float = 0.1) -> Effects:
        checks.fraction("alpha", alpha)
        x = self._inputs(X)
        return individual_effects(self._frozen[0], x, 1 - alpha)

    def _learn_arms(self, T: Any, rows: Any) -> np.ndarray:
        labels = np.asarray(T)
        if labels.size != len(labels):
            raise ValueError(f"T must hold one treatment per row; got shape {labels.shape}")
        labels = labels.ravel()
        checks.same_length(X=rows, T=labels)
        if pd.isna(labels).any():
            raise ValueError(f"T must have a treatment in every row, but row {pd.isna(labels).argmax()} has none")
        arms = pd.unique(labels).tolist()
        if len(arms) != 2:
            raise ValueError(f"T must have exactly two arms; it has {len(arms)}: {', '.join(map(repr, arms[:5]))}")
        control = 0 if self.control is None and set(arms) == {0, 1} else self.control
        if control is not None and control not in arms:
            raise ValueError(f"control must be one of T's arms, {arms[0]!r} or {arms[1]!r}; got {control!r}")
        self.control_known_ = control is not None
        self.arms_ = np.array(sorted(arms, key=lambda arm: arm != control), dtype=object)
        return labels == self.arms_[1]

    def _signed_scale(self, T0: Any, T1: Any) -> np.ndarray:
        arms = self.arms_.tolist()
        if T0 is None and T1 is None and not self.control_known_:
            raise ValueError(f"say which of {arms[0]!r} and {arms[1]!r} is the control: set control, or pass T0 and T1")
        for name, arm in (("T0", T0), ("T1", T1)):
            if arm is not None and arm not in arms:
                raise ValueError(f"{name} must be {arms[0]!r} or {arms[1]!r}; got {arm!r}")
        if T0 is not None and T0 == T1:
            raise ValueError(f"T0 and T1 must be different arms; both are {T0!r}")
        return -self.y_scale_ if arms[1] == T0 or arms[0] == T1 else self.y_scale_
