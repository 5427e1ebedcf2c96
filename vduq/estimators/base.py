"""What the regressor, the classifier and the treatment-effect estimator share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from vduq import state
from vduq.estimators.encoding import TableEncoder
from vduq.estimators.settings import Recipe
from vduq.model import VDUQ


class TableEstimator(BaseEstimator):
    """A vDUQ model behind scikit-learn's interface. :class:`vduq.VDUQRegressor` describes the settings."""

    # The fitted attributes that vduq.save stores, beside the encoder and the models.
    STORED: ClassVar[tuple[str, ...]] = ()
    encoder_: TableEncoder
    models_: list[VDUQ]
    device: str
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    @property
    def model_(self) -> VDUQ:
        """The trained model, in standardised units. A regressor with several targets has ``models_`` instead."""
        if len(self.models_) > 1:
            raise AttributeError("each target has its own model: use models_")
        return self.models_[0]

    def _adopt(self, *models: VDUQ) -> None:
        self.models_, self._frozen = [model.eval() for model in models], [model.frozen() for model in models]

    def _recipe(self) -> Recipe:
        return Recipe(**{field.name: getattr(self, field.name) for field in fields(Recipe)})

    @contextmanager
    def _fitting(self) -> Iterator[Recipe]:
        """Seed a fit without touching the global generators. If it fails, the previous fit stays whole."""
        recipe, before = self._recipe(), dict(vars(self))
        source = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        try:
            with state.seeded(source.randint(2**31 - 1), self.device), torch.enable_grad():
                yield recipe
        except BaseException:
            self.__dict__ = before
            raise

    def _learn_inputs(self, X: Any) -> Tensor:
        frame = self._as_frame(X, reset=True)
        self.encoder_ = TableEncoder.fit(frame)
        return torch.from_numpy(self.encoder_.transform(frame)).to(self.device)

    def _inputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        return torch.from_numpy(self.encoder_.transform(self._as_frame(X, reset=False)))

    def _as_frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        least = 2 if reset else 1
        if not isinstance(X, pd.DataFrame):
            if hasattr(X, "columns") and hasattr(X, "to_pandas"):
                return self._as_frame(X.to_pandas(), reset=reset)
            X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=least, estimator=self)
        elif len(X) < least or X.shape[1] == 0:
            raise ValueError(f"X must have a column and at least {least} sample(s); got shape {X.shape}")
        validate_data(self, X, reset=reset, skip_check_array=True)
        return pd.DataFrame(X)


def to_numpy(values: Tensor) -> np.ndarray:
    """Return a result as a NumPy array of its own."""
    return values.cpu().contiguous().numpy()
