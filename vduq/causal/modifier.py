"""A plain rival to the Gaussian process: the effect steps or slopes along one column.

The process smooths over a step, and on a skewed outcome it takes a few large values for large effects. The rival fits
each candidate term to the cross-fitted residuals (Robinson, 1988), and averages the terms by their Bayes factors
(Wakefield, 2009), as a single-effect regression does (Wang et al., 2020). Left-out rows then weigh it against the
process.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from vduq.causal.trial import Adjustment, Trial, with_expected

# A term's prior standard deviations, each as likely, relative to the residuals'.
_PRIOR_STDS = np.array([[0.125], [0.25], [0.5], [1.0], [2.0]])
_RAMP_ENDS = (0.05, 0.95)
# The process's settings have seen the left-out rows, which flatters it as about so many free numbers would.
_FLATTERY = 4
# It alone knows that a row is far from the study, so it always keeps some weight.
_LEAST_TRUST = 0.05


class _Posterior(NamedTuple):
    """Each term's mean over the rows, and its coefficient's two moments, which count its chance of being absent."""

    centres: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    log_bayes_factor: float


@dataclass(frozen=True)
class Modifier:
    """How far each row's effect lies from the constant one, if one column sets that.

    Attributes:
        slopes: These give the expected outcome, which counts as a last column.
        terms: Each one's column, and where it starts and ends its rise from 0 to 1, ``(terms, 3)``.
        posterior: Each one's centre, and its coefficient's mean and mean square, ``(3, terms)``.
        log_bayes_factor: Against a constant effect.
        trust: The weight of the process, given that the effect varies.
    """

    slopes: list[float]
    terms: list[list[float]]
    posterior: list[list[float]]
    log_bayes_factor: float
    trust: float

    @classmethod
    def of(
        cls, trial: Trial, adjustment: Adjustment, slopes: np.ndarray, cuts: np.ndarray, left_out: np.ndarray
    ) -> Self:
        """Fit a step at each column and cut ``(cuts, 2)``, and a ramp along each of those columns that has room.

        ``left_out`` holds the process's expected outcomes ``(2, rows)``, each from the other rows.
        """
        columns, terms = with_expected(trial.x, slopes), [(index, cut, cut) for index, cut in cuts]
        for index in np.unique(cuts[:, 0]).astype(int):
            low, high = np.quantile(columns[:, index], _RAMP_ENDS)
            terms += [(index, low, high)] * bool(low < high and len(np.unique(columns[:, index])) > 3)
        values, residuals = _values(columns, np.array(terms)), adjustment.residuals(trial)
        own = np.full(len(values), adjustment.constant)
        for fold in np.unique(trial.folds):
            held = trial.folds == fold
            found = _fit(trial._replace(weight=trial.weight * ~held), values, residuals)
            own[held] += (values[held] - found.centres) @ found.means
        *posterior, log_bayes_factor = _fit(trial, values, residuals)
        trust = _trust(trial, adjustment, own, left_out)
        return cls(slopes.tolist(), np.array(terms).tolist(), np.array(posterior).tolist(), log_bayes_factor, trust)

    def moments(self, x: np.ndarray, *, average: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance at each row, or those of the rows' average."""
        centres, means, squares = np.array(self.posterior)
        values = _values(with_expected(x, np.array(self.slopes)), np.array(self.terms)) - centres
        values = values.mean(0, keepdims=True) if average else values
        mean = values @ means
        return mean, (values**2 @ squares - mean**2).clip(0)


def _values(columns: np.ndarray, terms: np.ndarray) -> np.ndarray:
    index, low, high = terms.T
    beyond = columns[:, index.astype(int)] - low
    return np.where(high > low, (beyond / np.where(high > low, high - low, 1)).clip(0, 1), beyond > 0)


def _fit(trial: Trial, values: np.ndarray, residuals: np.ndarray) -> _Posterior:
    dose = trial.weight * trial.surprise**2
    total = max(dose.sum(), 1e-12)
    centres = dose @ values / total
    spreads = np.sqrt(dose @ (values - centres) ** 2 / total).clip(1e-6)
    design = trial.surprise[:, None] * (values - centres) / spreads
    estimates = (trial.weight * residuals) @ design / total
    variances = ((trial.by_unit() @ (design * (residuals[:, None] - design * estimates))) ** 2).sum(0) / total**2
    # A group without events would otherwise seem to be measured exactly.
    variances = variances.clip(max(np.median(variances) / 2, 1e-18))
    priors = (_PRIOR_STDS * residuals.std()) ** 2
    kept = priors / (priors + variances)
    log_factors = (kept * estimates**2 / variances - np.log1p(priors / variances)) / 2
    chances = special.softmax(log_factors)
    means, squares = (
        (chances * each).sum(0) for each in (kept * estimates, (kept * estimates) ** 2 + kept * variances)
    )
    evidence = float(special.logsumexp(log_factors, b=1 / log_factors.size))
    return _Posterior(centres, means / spreads, squares / spreads**2, evidence)


def _trust(trial: Trial, adjustment: Adjustment, own: np.ndarray, left_out: np.ndarray) -> float:
    """Return how sure it is that the best blend of the two left-out effects lies nearer to the process's."""
    process = left_out[1] - left_out[0]
    # Whichever predicts the outcome better takes the more noise out of the comparison.
    residuals = trial.y - adjustment.blind
    better = left_out[0] + trial.propensity * process - adjustment.blind
    residuals -= better * np.clip(_slope(trial, better, residuals - trial.surprise * adjustment.constant), 0, 1)
    residuals, gaps = residuals - trial.surprise * own, trial.surprise * (process - own)
    blend = _slope(trial, gaps, residuals)
    error = np.linalg.norm(trial.by_unit() @ (gaps * (residuals - blend * gaps))) / max(trial.weight @ gaps**2, 1e-18)
    # Twice the standard error, since a wrong choice costs more than a wide interval.
    return max(_LEAST_TRUST, float(special.ndtr((blend - _FLATTERY * error**2 - 0.5) / max(2 * error, 1e-9))))


def _slope(trial: Trial, inputs: np.ndarray, targets: np.ndarray) -> float:
    return float((trial.weight * inputs) @ targets / max(trial.weight @ inputs**2, 1e-18))
