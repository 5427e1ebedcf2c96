"""Splitting a table and scoring an estimator beside baselines, which :mod:`vduq.reports` builds on."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, cross_val_predict

from vduq import checks, metrics
from vduq.estimators.base import to_numpy
from vduq.estimators.classifier import VDUQClassifier
from vduq.estimators.regressor import VDUQRegressor
from vduq.predictions import ClassificationPrediction, RegressionPrediction

Estimator = VDUQRegressor | VDUQClassifier
MIN_ROWS = 10
_MOST_CODES = 10


def infer_task(y: pd.Series) -> str:
    """Return the task that a target implies. A few whole numbers could mean either, so that is an error."""
    if types.is_datetime64_any_dtype(y):
        raise ValueError(f"target {y.name!r} holds dates; turn them into a number, such as days since a start")
    values = y.dropna().unique()
    if not types.is_numeric_dtype(y) or len(values) <= 2:
        return "classification"
    if len(values) <= _MOST_CODES and (values % 1 == 0).all():
        raise ValueError(
            f"target {y.name!r} holds {len(values)} whole numbers, which could be classes or amounts; "
            "set task to classification or regression"
        )
    return "regression"


def hold_out(rows: int, fraction: float, seed: int, by: pd.Series | None = None) -> np.ndarray:
    """Return which rows to test on: random ones, whole groups of ``by``, or the latest if ``by`` holds dates."""
    checks.fraction("test_fraction", fraction)
    if rows < MIN_ROWS:
        raise ValueError(f"a report needs at least {MIN_ROWS} rows with a target; there are {rows}")
    if by is not None and (by.isna().any() or by.nunique() < 2):
        raise ValueError(f"split_by column {by.name!r} must have a value in every row, and at least two different ones")
    if by is not None and types.is_datetime64_any_dtype(by):
        return (by.ge(by.nlargest(math.ceil(fraction * rows)).min()) & by.gt(by.min())).to_numpy()
    splitter = (ShuffleSplit if by is None else GroupShuffleSplit)(1, test_size=fraction, random_state=seed)
    _, test = next(splitter.split(np.arange(rows), groups=None if by is None else pd.factorize(by)[0]))
    return np.isin(np.arange(rows), test)


def class_indices(classifier: VDUQClassifier, y: pd.Series) -> np.ndarray:
    """Return each label's column in ``predict_proba``, or -1 for one that training never saw."""
    return pd.Index(classifier.classes_).get_indexer(np.asarray(y))


def compare(estimator: Estimator, train: tuple[Any, Any], test: tuple[Any, Any]) -> pd.DataFrame:
    """Score a fitted estimator on held-out rows, beside a linear model and a constant fitted to ``train``."""
    x, new = (estimator.encoder_.transform(frame) for frame in (train[0], test[0]))
    found: dict[str, Any] = {"vDUQ": estimator.predict_distribution(test[0])}
    scores: dict[str, Any]
    if isinstance(estimator, VDUQClassifier):
        y, truth = class_indices(estimator, train[1]), class_indices(estimator, test[1])
        for name, model in (("linear", LogisticRegression(max_iter=1000)), ("constant", DummyClassifier())):
            probs = torch.from_numpy(model.fit(x, y).predict_proba(new))
            found[name] = ClassificationPrediction.from_draws(probs[None], torch.zeros(len(probs)))
        scores = {"accuracy": metrics.accuracy, "NLL": metrics.nll, "calibration error": metrics.calibration_error}
    else:
        y, truth = (np.asarray(values, dtype=float) for values in (train[1], test[1]))
        for name, model in (("linear", RidgeCV(np.logspace(-3, 4, 15))), ("constant", DummyRegressor())):
            noise = max(np.mean((cross_val_predict(model, x, y, cv=min(5, len(y))) - y) ** 2), np.finfo(float).tiny)
            mean = torch.from_numpy(model.fit(x, y).predict(new))
            found[name] = RegressionPrediction(mean, torch.zeros_like(mean), torch.full_like(mean, noise))
        scores = {"RMSE": metrics.rmse, "NLL": metrics.nll, "90% coverage": metrics.coverage}
    return pd.DataFrame(
        {label: {name: score(each, truth) for name, each in found.items()} for label, score in scores.items()}
    )


def prediction_table(estimator: Estimator, X: pd.DataFrame) -> pd.DataFrame:
    """Return each row's prediction and uncertainty. The last column is the model's own doubt."""
    if isinstance(estimator, VDUQClassifier):
        probabilities = zip(estimator.classes_, estimator.predict_proba(X).T, strict=True)
        columns = {"prediction": estimator.predict(X), **{f"probability of {label}": p for label, p in probabilities}}
        return pd.DataFrame(columns | {"mutual information": estimator.mutual_information(X)}, index=X.index)
    found, (lower, upper) = estimator.predict_distribution(X), estimator.predict_interval(X, 0.9)
    columns = {"prediction": to_numpy(found.mean), "lower 90%": lower, "upper 90%": upper, "sd": to_numpy(found.std)}
    columns["epistemic sd"] = to_numpy(found.epistemic_variance.sqrt())
    if found.mean.ndim > 1:
        targets = enumerate(found.names or range(1, found.mean.shape[1] + 1))
        columns = {f"{target} {name}": each[:, index] for index, target in targets for name, each in columns.items()}
    return pd.DataFrame(columns, index=X.index)
