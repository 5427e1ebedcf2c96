"""The scikit-learn classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from vduq import checks
from vduq.estimators import conformal
from vduq.estimators.base import TableEstimator, to_numpy
from vduq.estimators.fit_classification import fit_classification
from vduq.predictions import ClassificationPrediction

MAX_CLASSES = 1000


class VDUQClassifier(ClassifierMixin, TableEstimator):
    """Classification with probabilities and a measure of the model's doubt, on arrays or data frames.

    Inputs and settings are as for :class:`vduq.VDUQRegressor`, except that there are 64 inducing points by default
    (two per class if that is more, while memory allows), and that validation rows only decide when to stop.

    Attributes:
        classes_: The labels, in the order of the columns of :meth:`predict_proba`.
        encoder_: Turns a data frame into the inputs of ``model_``.

    Example:
        >>> import vduq
        >>> X, y = [[0], [1], [2], [10], [11], [12]], ["low"] * 3 + ["high"] * 3
        >>> vduq.VDUQClassifier(max_steps=100, random_state=0).fit(X, y).predict([[1.5], [10.5]]).tolist()
        ['low', 'high']
    """

    STORED = ("classes_", "conformal_scores_")

    def __init__(
        self,
        *,
        num_inducing: int | None = None,
        kernel: str = "rbf",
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

    def fit(self, X: Any, y: Any) -> Self:
        """Train on inputs ``(rows, columns)`` and labels of any type, with up to 1,000 classes."""
        with self._fitting() as recipe:
            x = self._learn_inputs(X)
            labels = _check_labels(y, x)
            check_classification_targets(labels)
            self.classes_, indices = np.unique(labels, return_inverse=True)
            if not 2 <= len(self.classes_) <= MAX_CLASSES:
                raise ValueError(f"y has {len(self.classes_):,} class(es); it must have from 2 to {MAX_CLASSES:,}")
            self.conformal_scores_: np.ndarray | None = None
            self._adopt(fit_classification(x, torch.from_numpy(indices).to(x.device), len(self.classes_), recipe))
        return self

    def predict_distribution(self, X: Any) -> ClassificationPrediction:
        """Return the probabilities and the uncertainty scores as tensors, as :mod:`vduq.metrics` takes them."""
        x = self._inputs(X)
        return self._frozen[0].predict(x)  # type: ignore[return-value]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return class probabilities, ``(rows, classes)``."""
        return to_numpy(self.predict_distribution(X).probs)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label."""
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]

    def mutual_information(self, X: Any) -> np.ndarray:
        """Return, in nats, the part of each row's uncertainty that more data could remove."""
        return to_numpy(self.predict_distribution(X).mutual_information)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Make :meth:`predict_set` cover as promised on average, using rows that the model has not seen."""
        probs = self.predict_proba(X)
        # A label that training never saw has probability zero.
        is_label = pd.Index(self.classes_).get_indexer(_check_labels(y, probs))[:, None] == np.arange(probs.shape[1])
        self.conformal_scores_ = 1 - (probs * is_label).sum(1, keepdims=True)
        return self

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return which labels are plausible, as booleans ``(rows, classes)``. The likeliest always is.

        Before :meth:`calibrate`, these are the fewest labels whose probabilities add up to ``coverage``.
        """
        checks.fraction("coverage", coverage)
        probs = self.predict_proba(X)
        if self.conformal_scores_ is not None:
            limit = conformal.threshold(self.conformal_scores_, coverage)
            return (1 - probs <= limit) | (probs == probs.max(1, keepdims=True))
        falling = -np.sort(-probs, 1)
        last = (falling.cumsum(1) < coverage).sum(1, keepdims=True).clip(max=probs.shape[1] - 1)
        return probs >= np.take_along_axis(falling, last, 1)


def _check_labels(y: Any, rows: Any) -> np.ndarray:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    labels = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    checks.same_length(X=rows, y=labels)
    if pd.isna(labels).any():
        raise ValueError(f"y must have a label in every row, but row {pd.isna(labels).argmax()} has none")
    return pd.Series(labels).infer_objects().to_numpy() if labels.dtype == object else labels
