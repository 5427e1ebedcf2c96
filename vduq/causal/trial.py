"""A study's rows, and their outcomes as ridge regression and a forest predict them from other rows."""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

from vduq.estimators.fit_forecast import PENALTIES

_TREES, _MOST_TREE_ROWS = 30, 5000


class Trial(NamedTuple):
    """A study's rows, standardised. ``units`` numbers their clusters, which no fold cuts."""

    x: np.ndarray
    y: np.ndarray
    treated: np.ndarray
    propensity: np.ndarray
    weight: np.ndarray
    units: np.ndarray
    folds: np.ndarray

    @property
    def surprise(self) -> np.ndarray:
        """Each row's treatment, less its chance of it."""
        return self.treated - self.propensity

    def by_unit(self) -> sparse.csr_array:
        """Return the matrix that adds up each cluster's weighted rows."""
        return sparse.csr_array((self.weight, (self.units, np.arange(len(self.units)))))


class Adjustment(NamedTuple):
    """Cross-fitted expected outcomes: ``blind`` to the treatment, and ``untreated`` if the effect is ``constant``."""

    blind: np.ndarray
    untreated: np.ndarray
    constant: float

    @classmethod
    def of(cls, trial: Trial) -> Self:
        """Predict the outcome, and then again without the effect that this shows."""
        blind = _cross_fitted(trial, trial.y)
        first = _constant_effect(trial, trial.y - blind)
        untreated = _cross_fitted(trial, trial.y - first * trial.treated)
        return cls(blind, untreated, _constant_effect(trial, trial.y - untreated))

    def residuals(self, trial: Trial) -> np.ndarray:
        """Return what a constant effect leaves unexplained."""
        left = trial.y - self.untreated - self.constant * trial.treated
        return left - np.average(left, weights=trial.weight)


def with_expected(x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Append a linear model's expected outcome as the last column."""
    return np.column_stack([x, x @ slopes])


def _cross_fitted(trial: Trial, y: np.ndarray) -> np.ndarray:
    """Return the best blend of ridge regression and a forest, each fitted without the row's fold."""
    found = np.zeros((len(y), 2))
    for fold in np.unique(trial.folds):
        held, known = trial.folds == fold, np.flatnonzero(trial.folds != fold)
        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=3, max_features=0.5, random_state=0)
        sample = known[:: 1 + len(known) // _MOST_TREE_ROWS]
        for column, (model, rows) in enumerate(((RidgeCV(PENALTIES), known), (forest, sample))):
            found[held, column] = (
                model.fit(trial.x[rows], y[rows]).predict(trial.x[held]) if len(rows) > 1 else y[rows].mean()
            )
    return y.mean() + (found - y.mean()) @ optimize.nnls(found - y.mean(), y - y.mean())[0]


def _constant_effect(trial: Trial, residuals: np.ndarray) -> float:
    surprise = trial.weight * (trial.surprise - np.average(trial.surprise, weights=trial.weight))
    return float(surprise @ residuals / max(surprise @ trial.treated, 1e-12))
