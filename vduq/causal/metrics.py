"""Scores for estimated effects, where a simulation gives the true ones."""

from typing import Any

import numpy as np

from vduq import checks
from vduq.predictions import gaussian_half_width


def root_pehe(estimate: Any, truth: Any) -> float:
    """Return the root mean squared error of the individual effects (Hill, 2011)."""
    estimate, truth = _columns(estimate=estimate, truth=truth)
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


def wrong_recommendations(estimate: Any, truth: Any) -> float:
    """Return the share of rows where treating when the estimate is positive does the opposite of the truth."""
    estimate, truth = _columns(estimate=estimate, truth=truth)
    return float(np.mean((estimate > 0) != (truth > 0)))


def interval_coverage(estimate: Any, std: Any, truth: Any, level: float = 0.9) -> float:
    """Return the share of true effects inside the central Gaussian interval that should hold ``level`` of them."""
    estimate, std, truth = _columns(estimate=estimate, std=std, truth=truth)
    return float(np.mean(np.abs(estimate - truth) <= gaussian_half_width(level) * std))


def keep_certain(std: Any, rate: float, reference: Any = None) -> np.ndarray:
    """Return which rows are kept when the least certain are deferred.

    The threshold is the ``1 - rate`` quantile of ``reference``, the training rows' uncertainty in the protocol of
    Jesson et al. (2020). The share that is deferred can then differ from ``rate``. By default it is that of ``std``.
    """
    checks.fraction("rate", rate, or_zero=True)
    (std,), (reference,) = _columns(std=std), _columns(reference=std if reference is None else reference)
    return std <= (np.quantile(reference, 1 - rate) if rate else np.inf)


def keep_at_random(rows: int, rate: float, seed: int = 0) -> np.ndarray:
    """Return which rows are kept when each is deferred with probability ``rate``."""
    checks.fraction("rate", rate, or_zero=True)
    return np.random.default_rng(seed).random(rows) >= rate


def deferral_curve(estimate: Any, std: Any, truth: Any, rates: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the √PEHE and the share of wrong recommendations that remain as each share of rows is deferred."""
    estimate, std, truth = _columns(estimate=estimate, std=std, truth=truth)
    kept = [keep_certain(std, float(rate)) for rate in rates]
    errors = [root_pehe(estimate[rows], truth[rows]) for rows in kept]
    return np.array(errors), np.array([wrong_recommendations(estimate[rows], truth[rows]) for rows in kept])


def _columns(**arrays: Any) -> list[np.ndarray]:
    columns = {name: checks.as_rows(name, values).detach().cpu().double() for name, values in arrays.items()}
    for name, values in columns.items():
        if len(values) == 0 or values.numel() != len(values):
            raise ValueError(f"{name} must hold one value per row, and at least one; got shape {tuple(values.shape)}")
        checks.finite(name, values)
    checks.same_length(**columns)
    return [values.numpy().ravel() for values in columns.values()]
