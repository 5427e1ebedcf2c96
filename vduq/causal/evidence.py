"""Evidence on a treatment's effect that owes nothing to the Gaussian process.

Ridge regression and a forest predict each outcome from other rows, without being told who was treated. Within a group
of people, the product of that residual and the treatment's then estimates their effect (Robinson, 1988). The groups are
fixed without the treatment too: everyone, and the halves and outer thirds of each column and of the expected outcome.
Drawing the treatment again many times shows how large the most extreme result is by chance (Westfall and Young, 1993).
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import RidgeCV

from vduq.causal.averages import least_error
from vduq.causal.trial import Adjustment, Trial, with_expected
from vduq.estimators.fit_forecast import PENALTIES

_DRAWS, _KERNEL_ROWS = 1000, 1500
_FEWEST_PEOPLE, _MOST_COLUMNS, _CUTS = 20, 60, (1 / 3, 1 / 2, 2 / 3)
# The tests together spend this share of the risk that the confidence allows: half on everyone, and half on the groups.
_RISK_SHARE = 0.5
_PRIOR_ODDS_OF_VARYING = 0.2
# With few clusters the draws repeat the treatment as it was, and those count however they were rounded.
_TIE = 2e-3


@dataclass(frozen=True)
class Evidence:
    """What a study shows about its groups, in standard deviations of the outcome.

    Attributes:
        constant: The effect, if it is the same for everyone.
        error: Its standard error.
        varying: The probability that it is not the same.
        slopes: These give the expected outcome, which counts as a last column.
        groups: Each one's column, cut and side, ``(groups, 3)``. The first is everyone.
        sums: Each one's two scores and their three sums of squares and products, ``(groups, 5)``.
        chance: The largest statistics without any effect, for everyone and for the other groups, ``(2, draws)``.
    """

    constant: float
    error: float
    varying: float
    slopes: list[float]
    groups: list[list[float]]
    sums: list[list[float]]
    chance: list[list[float]]

    @classmethod
    def of(cls, trial: Trial, adjustment: Adjustment, generator: np.random.Generator) -> Self:
        """Test every group."""
        slopes = RidgeCV(PENALTIES).fit(trial.x, trial.y).coef_
        groups = _groups(trial.x, slopes)
        members, surprise = _members(trial.x, slopes, groups), trial.surprise
        add_up = trial.by_unit()

        def centred(values: np.ndarray) -> np.ndarray:
            return members * (values[:, None] - (trial.weight * values) @ members / (trial.weight @ members))

        residuals = centred(trial.y - adjustment.blind)
        gains, doses = (add_up @ (surprise[:, None] * each) for each in (residuals, centred(trial.treated)))
        sums = np.column_stack([each.sum(0) for each in (gains, doses, gains**2, gains * doses, doses**2)])
        draws, as_seen = _redrawn(trial, generator)
        chance = np.abs(_statistics(draws, add_up @ (as_seen[:, None] * residuals)))
        largest = np.sort([chance[:, 0], chance[:, 1:].max(1, initial=0)]).round(3)

        left, units = adjustment.residuals(trial), add_up.shape[0]
        influence = add_up @ (surprise * left) / max(sums[0, 1], 1e-12)
        error = max(float(np.linalg.norm(influence)) * units / max(1, units - 3), least_error(left, trial.treated))
        shares = sums[1:, 1] / max(sums[0, 1], 1e-12)
        contrasts = (members[:, 1:] - shares) * left[:, None]
        p_value = _p_value_of_varying(trial, add_up, contrasts, left, (draws, as_seen), generator)
        # The most that a p-value can say against a constant effect (Sellke et al., 2001).
        odds = _PRIOR_ODDS_OF_VARYING / (-math.e * p_value * math.log(p_value) if p_value < 1 / math.e else 1)
        lists = (each.tolist() for each in (slopes, groups, sums, largest))
        return cls(adjustment.constant, error, odds / (1 + odds), *lists)

    @property
    def cuts(self) -> np.ndarray:
        """Each column and cut that bounds a group, ``(cuts, 2)``."""
        return np.unique(np.array(self.groups)[1:, :2], axis=0)

    def also(self, log_bayes_factor: float) -> Self:
        """Add a model's Bayes factor for a varying effect. Unlike the test's bound, it can speak for a constant one."""
        beyond_prior = self.varying / max(1 - self.varying, 1e-16) - _PRIOR_ODDS_OF_VARYING
        odds = max(0.0, beyond_prior) + _PRIOR_ODDS_OF_VARYING * math.exp(min(log_bayes_factor, 100))
        return replace(self, varying=odds / (1 + odds))

    def confirms(self, x: np.ndarray, least: float, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows lie in a group whose mean effect is shown to be above ``least``, and which below."""
        statistics, members = self._statistics(least), _members(x, np.array(self.slopes), np.array(self.groups))
        limits = np.quantile(self.chance, 1 - _RISK_SHARE * (1 - confidence) / 2, axis=1, method="higher")
        limits = limits[np.sign(np.arange(len(statistics)))] + _TIE
        return members @ (statistics > limits), members @ (statistics < -limits)

    @property
    def p_value(self) -> float:
        """How often a treatment that does nothing would show as much in some group."""
        found, chance = np.abs(self._statistics(0.0)), np.array(self.chance)
        as_large = (chance + _TIE >= [[found[0]], [found[1:].max(initial=0)]]).sum(1)
        return min(1.0, 2 * float(as_large.min() + 1) / (chance.shape[1] + 1))

    def _statistics(self, effect: float) -> np.ndarray:
        gain, dose, gains, both, doses = np.array(self.sums).T
        return (gain - effect * dose) / np.sqrt((gains - 2 * effect * both + effect**2 * doses).clip(1e-18))


def _groups(x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return everyone, and both sides of each cut of the expected outcome and the columns that matter most to it."""
    columns, found = with_expected(x, slopes), [(0, -1e300, 1)]
    for index in (len(slopes), *np.argsort(-np.abs(slopes) * x.std(0), kind="stable")[:_MOST_COLUMNS]):
        column, distinct = columns[:, index], np.unique(columns[:, index])
        places = np.searchsorted(distinct, np.quantile(column, _CUTS, method="lower")).clip(max=len(distinct) - 2)
        for cut in np.unique((distinct[places] + distinct[places + 1]) / 2) if len(distinct) > 1 else ():
            found += [(index, cut, side) for side in (1, -1) if (side * (column - cut) > 0).sum() >= _FEWEST_PEOPLE]
    return np.array(found, dtype=float)


def _members(x: np.ndarray, slopes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    column, cut, side = groups.T
    return side * (with_expected(x, slopes)[:, column.astype(int)] - cut) > 0


def _redrawn(trial: Trial, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return new surprises ``(draws, units)``, and each row's factor. Mixed clusters keep theirs, and flip its sign."""
    sizes = np.bincount(trial.units)
    treated, propensity = (np.bincount(trial.units, each) / sizes for each in (trial.treated, trial.propensity))
    uniform = generator.random((_DRAWS, len(sizes)), dtype=np.float32)
    if np.isin(treated, (0, 1)).all():
        # Where all have one chance, it was read from the arms' sizes, so a shuffle keeps those.
        drawn = (
            generator.permuted(np.tile(treated > 0, (_DRAWS, 1)), axis=1)
            if np.ptp(propensity) < 1e-9
            else uniform < propensity
        )
        return drawn - propensity.astype(np.float32), np.ones(len(trial.units))
    return np.sign(uniform - 0.5), trial.surprise


def _statistics(surprises: np.ndarray, scores: np.ndarray) -> np.ndarray:
    scores = scores.astype(surprises.dtype)
    return surprises @ scores / np.sqrt((surprises**2 @ scores**2).clip(1e-18))


def _p_value_of_varying(
    trial: Trial,
    add_up: sparse.csr_array,
    contrasts: np.ndarray,
    residuals: np.ndarray,
    redrawn: tuple[np.ndarray, np.ndarray],
    generator: np.random.Generator,
) -> float:
    """Test whether any group differs from the rest, or many do a little, or neighbours share their effects."""
    (draws, as_seen), surprise = redrawn, trial.surprise
    seen = _statistics(np.ones((1, draws.shape[1])), add_up @ (surprise[:, None] * contrasts))
    squares = np.concatenate([seen, _statistics(draws, add_up @ (as_seen[:, None] * contrasts))]) ** 2
    rows = generator.permutation(len(residuals))[:_KERNEL_ROWS]
    distances = squareform(pdist(trial.x[rows], "sqeuclidean"))
    kernel = np.exp(-4 * distances / max(np.median(distances), 1e-12)) * (trial.units[rows, None] != trial.units[rows])
    scores = np.vstack([surprise[rows], draws[:, trial.units[rows]] * as_seen[rows]]) * (trial.weight * residuals)[rows]
    scores = (scores - scores.mean(1, keepdims=True)).astype(np.float32)
    alike = ((scores @ kernel.astype(np.float32)) * scores).sum(1) / (scores**2).sum(1).clip(1e-18)
    found = []
    for own, *others in (squares.max(1, initial=0), squares.sum(1), alike):
        # Past the largest draw, the tail is taken to be exponential.
        beyond = max(0.0, own - max(others)) / max(np.std(others), 1e-12)
        found.append(
            (1 + np.greater_equal(others, own - _TIE * abs(own)).sum())
            / (1 + len(others))
            * math.exp(-min(beyond, 100))
        )
    return min(1.0, len(found) * min(found))
