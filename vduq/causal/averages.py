"""Doubly robust averages (Robins et al., 1994), from cross-fitted predictions (Chernozhukov et al., 2018).

Each is the outcome model's average effect, corrected by its weighted errors. It is consistent if either the outcome
model or the propensity is.
"""

from typing import NamedTuple

import numpy as np

POPULATIONS = ("everyone", "treated")
# No one stands for more than this many times the people that their arm's average member does.
_MOST_WEIGHT = 20.0
# Each arm borrows the variance of both, as if from this many rows for each unit of excess kurtosis.
_ROWS_PER_KURTOSIS = 20


class Study(NamedTuple):
    """Each row's outcome, arm and weight, and predictions made without it: ``expected`` is ``(2, rows)``.

    ``units`` numbers the clusters, or else the rows.
    """

    y: np.ndarray
    treated: np.ndarray
    weight: np.ndarray
    propensity: np.ndarray
    expected: np.ndarray
    units: np.ndarray


def doubly_robust(study: Study, population: str) -> tuple[float, float]:
    """Return the average effect over ``"everyone"`` or the ``"treated"``, and its standard error."""
    y, treated, weight, propensity, expected, units = study
    share = np.average(treated, weights=weight)
    propensity = propensity.clip(share / _MOST_WEIGHT, 1 - (1 - share) / _MOST_WEIGHT)
    members, target = (weight, 1.0) if population == "everyone" else (weight * treated, propensity)
    terms = [
        (expected[1] - expected[0], members),
        (y - expected[1], weight * treated * target / propensity),
        (expected[0] - y, weight * ~treated * target / (1 - propensity)),
    ]
    estimate, error = _sum_of_means(terms, units)
    return estimate, max(error, least_error(y - np.where(treated, expected[1], expected[0]), treated))


def least_error(residuals: np.ndarray, treated: np.ndarray) -> float:
    """Return a floor on a standard error. A small arm may by chance lack the rare events that make the variance."""
    variance, sizes = residuals.var(), np.array([(treated == arm).sum() for arm in (0, 1)])
    borrowed = _ROWS_PER_KURTOSIS * max(
        0.0, np.mean((residuals - residuals.mean()) ** 4) / max(variance**2, 1e-300) - 3
    )
    return float(np.sqrt(variance * np.sum(borrowed / (borrowed + sizes) / sizes)))


def all_three(study: Study) -> list[tuple[float, float]]:
    """Return the estimates and standard errors for everyone, the treated and the untreated."""
    swapped = Study(-study.y, ~study.treated, study.weight, 1 - study.propensity, -study.expected[::-1], study.units)
    return [*(doubly_robust(study, population) for population in POPULATIONS), doubly_robust(swapped, "treated")]


def raw_difference(study: Study) -> float:
    """Return the difference of the arms' mean outcomes."""
    treated, control = (np.average(study.y, weights=study.weight * arm) for arm in (study.treated, ~study.treated))
    return float(treated - control)


def _sum_of_means(terms: list[tuple[np.ndarray, np.ndarray]], units: np.ndarray) -> tuple[float, float]:
    """Return a sum of weighted means, with the jackknife's standard error, which allows for a few heavy units."""
    total, influence = 0.0, np.zeros(units.max() + 1)
    for values, weights in terms:
        shares = weights / weights.sum()
        total += shares @ values
        influence += np.bincount(units, shares * (values - shares @ values)) / (1 - np.bincount(units, shares)).clip(
            1e-9
        )
    # The spread of Student's t, since few units also estimate the error badly.
    freedom = max(3, len(influence) - 2)
    return float(total), float(np.linalg.norm(influence) * np.sqrt(freedom / (freedom - 2)))
