"""The estimator for users' own studies."""

from collections.abc import Hashable, Iterable, Sized
from dataclasses import asdict, astuple
from typing import ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from vduq._utils import checks, seeding
from vduq._utils.types import Array, Fields, RandomState
from vduq.causal import averages, overlap
from vduq.causal.effects import Effects, average_effect_std, individual_effects, with_treatment
from vduq.causal.evidence import Evidence
from vduq.causal.modifier import Modifier
from vduq.causal.recipe import fit_weighted
from vduq.causal.trial import Adjustment, Trial
from vduq.estimators.base import TableEstimator, to_numpy
from vduq.estimators.dependence import Dependence
from vduq.estimators.given_rows import GivenRows
from vduq.estimators.regressor import check_targets
from vduq.estimators.rows import TrainingRows
from vduq.estimators.shape import Support
from vduq.estimators.wild_targets import check_bounds, refuse_wild
from vduq.model import VDUQ
from vduq.predictions import ClassificationPrediction, gaussian_half_width
from vduq.tables.columns import centre_and_scale

MIN_ARM_ROWS = 10
_SAMPLE_ROWS, _FOLDS = 4096, 5
# In squared errors of a constant effect: what the process misses by having been tuned on these very rows, and what the
# columns add that one modifier leaves out.
_MISSED_BY_PROCESS, _MISSED_BY_MODIFIER = 0.5, 4.0


class TreatmentEffectEstimator(TableEstimator):
    """Estimates how a treatment changes each individual's expected outcome, and how sure that is.

    It assumes that ``X`` holds everything that affects both treatment and outcome. No uncertainty here protects
    against hidden confounding. Effects are drawn towards one shared value, unless a test outside the model shows that
    they vary. If they do, left-out rows weigh the Gaussian process against a step or a slope along one column. Methods
    follow EconML's names and argument order.

    Args:
        control: The label of the untreated arm. Labels other than 0 and 1, or booleans, need either this or
            ``T0`` and ``T1`` in each call, so that the sign cannot flip.
        outcome: ``"continuous"``, ``"binary"``, or ``"auto"``, which is binary if ``Y`` holds only 0 and 1. A binary
            outcome's effect is a difference of probabilities. Expected outcomes stay in the range that ``Y`` keeps.
        bounds: This and the other settings are as in :class:`vduq.VDUQRegressor`.

    Example:
        >>> import numpy as np, vduq
        >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
        >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
        >>> estimator.effect([[0.5]]).round(1)
        array([3.])
    """

    STORED = (
        *TableEstimator.STORED,
        "arms_",
        "control_known_",
        "y_scale_",
        "ends_",
        "arm_rows_",
        "arms_alike_",
        "_stored_evidence",
        "_stored_modifier",
        "averages_",
        "row_keys_",
        "row_propensities_",
    )
    __metadata_request__fit: ClassVar = {"groups": True}
    control: Hashable
    _evidence: Evidence | None
    _modifier: Modifier | None
    outcome: str
    bounds: tuple[float | None, float | None] | None

    def __init__(
        self,
        *,
        control: Hashable = None,
        outcome: str = "auto",
        bounds: tuple[float | None, float | None] | None = None,
        num_inducing: int | None = None,
        kernel: str = "matern32",
        width: int = 64,
        depth: int = 3,
        spectral_bound: float | None = 0.95,
        max_steps: int | None = None,
        lr: float = 0.01,
        validation_fraction: float = 0.15,
        device: str = "cpu",
        random_state: RandomState = None,
    ) -> None:
        self._set_parameters(locals())

    def fit(self, Y: Array, T: Array, *, X: Array, groups: Array | None = None) -> Self:
        """Train on a study.

        Args:
            Y: The outcomes.
            T: The treatments, with two labels.
            X: The covariates.
            groups: Each row's cluster, such as a school or a patient, if rows share one or were assigned by it.

        Example:
            >>> import numpy as np, vduq
            >>> school, X = np.arange(120) // 6, np.random.default_rng(0).normal(size=(120, 1))
            >>> Y, T = X[:, 0] + np.sin(school), school % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(Y, T, X=X, groups=school)
            >>> set(estimator.decide(X).tolist())
            {'defer'}
        """
        checks.one_of("outcome", self.outcome, ("auto", "continuous", "binary"))
        with self._fitting() as recipe:
            frame = self._as_frame(X, reset=True)
            y, treated = check_targets(Y, frame, expected=1, name="Y"), self._learn_arms(T, frame)
            zero_or_one = bool(np.isin(y, (0, 1)).all())
            if self.outcome == "binary" and not zero_or_one:
                raise ValueError(f"Y must hold 0 and 1 for a binary outcome; got {y[~np.isin(y, (0, 1))][0]}")
            bounds = check_bounds(self.bounds)
            for members in (treated, ~treated):
                refuse_wild(np.where(members, y[:, 0], np.nan), "Y", bounds)
            rows = self._learn_rows(
                GivenRows.of(frame, np.column_stack([y, treated]), None, Dependence.of(len(frame), groups))
            )
            centre, self.y_scale_ = centre_and_scale(y)
            support = Support(0, 1) if zero_or_one and self.outcome != "continuous" else Support.of(y[:, 0], bounds)
            self.ends_ = [
                None if end is None else float((end - centre[0]) / self.y_scale_[0]) for end in astuple(support)[:2]
            ]
            self.arm_rows_ = np.bincount(treated).tolist()
            outcome, arm = (rows.y[:, 0] - centre[0]) / self.y_scale_[0], rows.y[:, 1]
            classifier, propensity = overlap.fit_propensity(rows._replace(y=arm.long()), self.device)
            self.arms_alike_ = overlap.arms_are_alike(propensity, arm)
            propensity = arm.mean().expand_as(arm) if self.arms_alike_ else propensity
            related = rows.dependence.units, rows.dependence.folds(_FOLDS)
            trial = Trial(*map(to_numpy, (rows.x, outcome, arm, propensity, rows.weight, *related)))
            adjustment = Adjustment.of(trial)
            self._evidence = Evidence.of(trial, adjustment, np.random.default_rng(seeding.seed_or_draw(None)))
            noise = float(np.average(adjustment.residuals(trial) ** 2, weights=trial.weight))
            model, left_out = fit_weighted(rows._replace(x=with_treatment(rows.x, arm), y=outcome), noise, recipe)
            self._adopt(model, classifier)
            self._modifier = None
            if len(cuts := self._evidence.cuts):
                slopes = np.array(self._evidence.slopes)
                self._modifier = Modifier.of(trial, adjustment, slopes, cuts, to_numpy(left_out))
                self._evidence = self._evidence.also(self._modifier.log_bayes_factor)
            # The process has seen the rest of each row's cluster.
            plain = adjustment.untreated + np.array([[0.0], [adjustment.constant]])
            expected = (
                plain
                if rows.dependence.kind == "groups"
                else plain + self._evidence.varying * (to_numpy(left_out) - plain)
            )
            self._learn_study(
                rows, averages.Study(trial.y, trial.treated > 0, trial.weight, trial.propensity, expected, trial.units)
            )
        return self

    def effect(self, X: Array, *, T0: Hashable = None, T1: Hashable = None) -> np.ndarray:
        """Return each row's expected outcome under ``T1`` (treatment) less that under ``T0`` (control).

        Args:
            X: The covariates, with the columns that ``fit`` saw.
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.

        Returns:
            ``(rows,)``, in the outcome's units.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> estimator.effect([[0.2], [0.8]]).round()
            array([3., 3.])
        """
        return to_numpy(self._effects(X).mean) * self._signed_scale(T0, T1)

    def effect_std(self, X: Array) -> np.ndarray:
        """Return the posterior standard deviation of each row's effect. Outcome noise is not included.

        Args:
            X: The covariates, with the columns that ``fit`` saw.

        Returns:
            ``(rows,)``, in the outcome's units.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> (estimator.effect_std([[0.2], [0.8]]) < 0.5).tolist()
            [True, True]
        """
        return to_numpy(self._effects(X).std) * self.y_scale_

    def effect_and_std(self, X: Array, *, T0: Hashable = None, T1: Hashable = None) -> tuple[np.ndarray, np.ndarray]:
        """Return :meth:`effect` and :meth:`effect_std` from one pass.

        Args:
            X: The covariates, with the columns that ``fit`` saw.
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.

        Returns:
            Two arrays ``(rows,)``.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> effect, std = estimator.effect_and_std([[0.5]], T0=1, T1=0)
            >>> effect.round(), std.shape
            (array([-3.]), (1,))
        """
        effects = self._effects(X)
        return to_numpy(effects.mean) * self._signed_scale(T0, T1), to_numpy(effects.std) * self.y_scale_

    def effect_interval(
        self, X: Array, *, T0: Hashable = None, T1: Hashable = None, alpha: float = 0.1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of each effect's central ``1 - alpha`` posterior interval.

        Args:
            X: The covariates, with the columns that ``fit`` saw.
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.
            alpha: The share of the posterior to leave outside.

        Returns:
            Two arrays ``(rows,)``.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> lower, upper = estimator.effect_interval([[0.5]])
            >>> bool(2 < lower[0] < upper[0] < 4)
            True
        """
        effects = self._effects(X, alpha)
        ends = np.stack([to_numpy(effects.lower), to_numpy(effects.upper)]) * self._signed_scale(T0, T1)
        return ends.min(0), ends.max(0)

    def ate(self, X: Array, *, T0: Hashable = None, T1: Hashable = None) -> float:
        """Return the model's average effect over these rows. It warns if some of them have poor overlap.

        Args:
            X: The covariates, with the columns that ``fit`` saw.
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.

        Returns:
            One number, in the outcome's units.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> round(estimator.ate(X))
            3
        """
        average = float(self.effect(X, T0=T0, T1=T1).mean())
        if self.averages_ is not None:
            overlap.warn_of_poor_overlap(1 - self.has_overlap(X).mean(), "these people")
        return average

    def ate_interval(
        self, X: Array, *, T0: Hashable = None, T1: Hashable = None, alpha: float = 0.1
    ) -> tuple[float, float]:
        """Return the central ``1 - alpha`` posterior interval of the average effect over these rows.

        Args:
            X: The covariates, with the columns that ``fit`` saw.
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.
            alpha: The share of the posterior to leave outside.

        Returns:
            Its lower and upper ends.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> lower, upper = estimator.ate_interval(X)
            >>> bool(2 < lower < upper < 4)
            True
        """
        checks.fraction("alpha", alpha)
        centre = self.ate(X, T0=T0, T1=T1)
        x = self._inputs(X)
        own = self._plain_effects(x).mean.mean(0, keepdim=True)
        variance = own.new_full((1,), average_effect_std(self._frozen[0], x) ** 2)
        std = float(self._hedged(x, own, variance, average=True)[1] * self.y_scale_[0])
        return centre - gaussian_half_width(1 - alpha) * std, centre + gaussian_half_width(1 - alpha) * std

    def summary(self, *, T0: Hashable = None, T1: Hashable = None, alpha: float = 0.1) -> pd.DataFrame:
        """Return doubly robust average effects in the study that was fitted, for ``"everyone"`` and the ``"treated"``.

        Each row holds the ``estimate``, the ``lower`` and ``upper`` ends of its ``1 - alpha`` interval, its ``standard
        error``, the ``raw difference`` between the arms' means, the number of ``people``, and the share of them with
        ``poor overlap``. It warns if that share is 1% or more, and the interval then allows for the extrapolation.

        Args:
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.
            alpha: One less the intervals' confidence.

        Returns:
            A data frame with those two rows.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> estimator.summary().estimate.round().to_dict()
            {'everyone': 3.0, 'treated': 3.0}
        """
        checks.fraction("alpha", alpha)
        self._require_study()
        require_arm_rows(self.arms_, self.arm_rows_)
        scale = float(self._signed_scale(T0, T1)[0])
        estimate, error, raw, people, poor = self.averages_[[0, 1 if scale > 0 else 2]].T
        for share, population in zip(poor, ("everyone", "the treated"), strict=True):
            overlap.warn_of_poor_overlap(share, population)
        estimate, error = estimate * scale, error * abs(scale)
        reach = gaussian_half_width(1 - alpha) * error
        columns = {"estimate": estimate, "lower": estimate - reach, "upper": estimate + reach, "standard error": error}
        columns |= {"raw difference": raw * scale, "people": people.astype(int), "poor overlap": poor}
        return pd.DataFrame(columns, index=list(averages.POPULATIONS))

    def propensity(self, X: Array, *, T0: Hashable = None, T1: Hashable = None) -> np.ndarray:
        """Return each row's chance of being treated. A training row's comes from a network that did not see it.

        If that predicts the arms no better than their shares do, as in a trial, it is the share that was treated.

        Args:
            X: The covariates, with the columns that ``fit`` saw.
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.

        Returns:
            ``(rows,)``, from 0 to 1.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> estimator.propensity([[0.5]]).round(1)
            array([0.5])
        """
        self._require_study()
        chance = self._propensity(self._cells(X))
        return chance if self._signed_scale(T0, T1)[0] > 0 else 1 - chance

    def has_overlap(self, X: Array) -> np.ndarray:
        """Return whether both arms have people like each row.

        They do not if one arm has under 5% of such people and under a third of its usual odds, or if the row is unlike
        anyone in the study.

        Args:
            X: The covariates, with the columns that ``fit`` saw.

        Returns:
            Booleans ``(rows,)``.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> estimator.has_overlap([[0.5], [3.0]]).tolist()
            [True, False]
        """
        self._require_study()
        cells = self._cells(X)
        return self._within_limits(self._propensity(cells)) & ~to_numpy(self._guard().is_beyond(cells))

    def decide(
        self,
        X: Array,
        confidence: float = 0.9,
        min_effect: float = 0.0,
        higher_is_better: bool = True,
        *,
        T0: Hashable = None,
        T1: Hashable = None,
    ) -> np.ndarray:
        """Return ``"treat"``, ``"do not treat"`` or ``"defer"`` for each row, and advise only on evidence.

        A row gets advice only if three things hold. It has overlap. Its posterior puts ``confidence`` on one side of
        ``min_effect``. And a test that does not use the model confirms that side, for a group that the row belongs to.
        In a trial of a treatment that does nothing, anyone at all is advised with a probability below ``1 -
        confidence``.

        Args:
            X: The covariates.
            confidence: Above 0.5.
            min_effect: The least benefit that makes treatment worthwhile, in the outcome's units.
            higher_is_better: If false, the benefit is the amount by which the outcome falls.
            T0: The control arm, if ``control`` did not name it.
            T1: The treatment arm.

        Returns:
            Strings ``(rows,)``.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> estimator = vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X)
            >>> estimator.decide([[0.5], [3.0]]).tolist()
            ['treat', 'defer']
        """
        checks.fraction("confidence", confidence)
        if confidence <= 0.5:
            raise ValueError(f"confidence must be above 0.5; got {confidence!r}")
        checks.finite("min_effect", torch.tensor([float(min_effect)]))
        checks.flag("higher_is_better", higher_is_better)
        evidence, sign = self._require_evidence(), self._signed_scale(T0, T1)[0] * (1 if higher_is_better else -1)
        supported = self.has_overlap(X) & (min(self.arm_rows_) >= MIN_ARM_ROWS)
        effects, least = self._effects(X), float(min_effect / sign)
        sureness = to_numpy(torch.special.ndtr((effects.mean - least) / effects.std.clamp_min(1e-300)))
        above, below = evidence.confirms(to_numpy(self._inputs(X)), least, confidence)
        sides = [supported & above & (sureness >= confidence), supported & below & (1 - sureness >= confidence)]
        return np.select(sides[:: 1 if sign > 0 else -1], ["treat", "do not treat"], "defer")

    def placebo_p_value(self) -> float:
        """Return how often a treatment that does nothing would look as effective, for everyone or for some group.

        It is the test that :meth:`decide` rests on, and is never below 0.002.

        Example:
            >>> import numpy as np, vduq
            >>> X, T = np.linspace(0, 1, 40)[:, None], np.arange(40) % 2
            >>> vduq.TreatmentEffectEstimator(random_state=0).fit(X[:, 0] + 3 * T, T, X=X).placebo_p_value() < 0.01
            True
        """
        return self._require_evidence().p_value

    def _require_evidence(self) -> Evidence:
        check_is_fitted(self)
        if self._evidence is None:
            raise ValueError(
                "an earlier release fitted this estimator, so it lacks the evidence for advice; fit it again"
            )
        return self._evidence

    def _effects(self, X: Array, alpha: float = 0.1) -> Effects:
        checks.fraction("alpha", alpha)
        cells = self._cells(X)
        own = self._plain_effects(x := self.encoder_.encode(cells))
        mean, std = self._hedged(x, own.mean, own.std.square(), self._unknown_variance(cells, 1)[:, 0].to(own.std))
        reach = gaussian_half_width(1 - alpha) * std
        return Effects(mean, std, mean - reach, mean + reach)

    def _hedged(
        self, x: Tensor, mean: Tensor, variance: Tensor, unknown: Tensor | float = 0.0, *, average: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Mix the process's effects with a constant one and the modifier's. ``unknown`` is what empty cells add."""
        if (found := self._evidence) is None:
            return mean, (variance + unknown).sqrt()
        error, trust = found.error**2, self._modifier.trust if self._modifier else 1.0
        # The process takes the rows of a cluster for independent ones.
        missed = error * (1.0 if self.split_by_ == "groups" else _MISSED_BY_PROCESS)
        parts: list[tuple[float, Tensor, Tensor | float]] = [
            (1 - found.varying, torch.full_like(mean, found.constant), error),
            (found.varying * trust, mean, variance + unknown + missed),
        ]
        if self._modifier:
            gap, own = map(mean.new_tensor, self._modifier.moments(to_numpy(x), average=average))
            missed = error * (1 + (0 if average else _MISSED_BY_MODIFIER * found.varying))
            parts.append((found.varying * (1 - trust), found.constant + gap, own + unknown + missed))
        centre = torch.stack([share * each for share, each, _ in parts]).sum(0)
        return centre, torch.stack([share * (own + (each - centre) ** 2) for share, each, own in parts]).sum(0).sqrt()

    @property
    def _stored_evidence(self) -> list[Fields]:
        return [asdict(self._evidence)] if self._evidence else []

    @_stored_evidence.setter
    def _stored_evidence(self, states: list[Fields] | None) -> None:
        self._evidence = Evidence(**states[0]) if states else None

    @property
    def _stored_modifier(self) -> list[Fields]:
        return [asdict(self._modifier)] if self._modifier else []

    @_stored_modifier.setter
    def _stored_modifier(self, states: list[Fields] | None) -> None:
        self._modifier = Modifier(**states[0]) if states else None

    def _plain_effects(self, x: Tensor) -> Effects:
        return individual_effects(self._frozen[0], x, 0.9, Support(*self.ends_ or ()).clip)

    def _adopt(self, *models: VDUQ) -> None:
        """Take the outcome's model and, unless an earlier release saved it, the propensity's."""
        super()._adopt(models[0])
        self._classifiers = [model.eval() for model in models[1:]]

    def _stored_models(self) -> list[VDUQ]:
        return [*self.models_, *self._classifiers]

    def _learn_study(self, rows: TrainingRows, study: averages.Study) -> None:
        """Keep what the later methods need of the training rows, in standardised units."""
        by_row = pd.Series(study.propensity).groupby(overlap.row_keys(rows.cells)).mean()
        self.row_keys_, self.row_propensities_ = by_row.index.to_numpy(), by_row.to_numpy().round(8)
        model = self._frozen[0]

        def effect(x: Tensor) -> Tensor:
            control, treated = (model.gp.mean(model.embed(with_treatment(x, arm))) for arm in (0, 1))
            return (treated - control).T

        self._learn_blanks(rows.cells, effect)
        low, high = self._limits()
        no_treated, no_controls = study.propensity < low, study.propensity > high
        # The last row is for the other arm, which T0 and T1 may name as the treated one.
        groups = [
            (np.ones_like(study.treated), no_treated | no_controls, sum(self.arm_rows_)),
            (study.treated, no_controls, self.arm_rows_[1]),
            (~study.treated, no_treated, self.arm_rows_[0]),
        ]
        found = []
        for (estimate, error), (members, poor, people) in zip(averages.all_three(study), groups, strict=True):
            share = np.average(poor, weights=study.weight * members)
            extrapolation = share * average_effect_std(model, rows.x[members & poor]) if share else 0.0
            found.append([estimate, np.hypot(error, extrapolation), averages.raw_difference(study), people, share])
        self.averages_ = np.array(found)

    def _require_study(self) -> None:
        check_is_fitted(self)
        if self.averages_ is None:
            raise ValueError("this estimator was saved before vduq estimated propensities; fit it again")

    def _propensity(self, cells: Tensor) -> np.ndarray:
        if self.arms_alike_:
            return np.full(len(cells), self.row_propensities_[0])
        prediction = cast(
            ClassificationPrediction, self._classifiers[0].predict(self.encoder_.encode(cells), batch_size=_SAMPLE_ROWS)
        )
        known = pd.Index(self.row_keys_).get_indexer(overlap.row_keys(cells))
        return np.where(known < 0, to_numpy(prediction.probs[:, 1]), self.row_propensities_[known])

    def _limits(self) -> tuple[float, float]:
        return overlap.limits(self.arm_rows_[1] / sum(self.arm_rows_))

    def _within_limits(self, propensity: np.ndarray) -> np.ndarray:
        low, high = self._limits()
        return (low <= propensity) & (propensity <= high)

    def _learn_arms(self, T: Array, rows: Sized) -> np.ndarray:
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
        return (labels == self.arms_[1]).astype(bool)

    def _signed_scale(self, T0: Hashable, T1: Hashable) -> np.ndarray:
        arms = self.arms_.tolist()
        if T0 is None and T1 is None and not self.control_known_:
            raise ValueError(f"say which of {arms[0]!r} and {arms[1]!r} is the control: set control, or pass T0 and T1")
        for name, arm in (("T0", T0), ("T1", T1)):
            if arm is not None and arm not in arms:
                raise ValueError(f"{name} must be {arms[0]!r} or {arms[1]!r}; got {arm!r}")
        if T0 is not None and T0 == T1:
            raise ValueError(f"T0 and T1 must be different arms; both are {T0!r}")
        return -self.y_scale_ if arms[1] == T0 or arms[0] == T1 else self.y_scale_


def require_arm_rows(arms: Iterable[Hashable], counts: Iterable[int]) -> None:
    """Refuse a study with an arm too small to average over."""
    for arm, count in zip(arms, counts, strict=True):
        if count < MIN_ARM_ROWS:
            raise ValueError(f"each arm needs at least {MIN_ARM_ROWS} rows, but {arm!r} has {count}")
