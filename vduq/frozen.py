"""The snapshot that ``VDUQ.frozen()`` returns."""

import copy
from contextlib import nullcontext
from typing import Any, Self

import torch
from torch import Tensor

from vduq.gp.frozen import FrozenGP
from vduq.gp.likelihoods import FrozenLikelihood
from vduq.networks.folded import for_prediction
from vduq.predictions import Prediction, drop_lone_column
from vduq.predictor import Predictor


class FrozenVDUQ(Predictor):
    """A copy of a trained model with the normalised weights and the factorisation folded in.

    It is plain torch, unless the model has a custom kernel or likelihood, and it is always in evaluation mode.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model.task, model.num_outputs, model.input_shape)
        self.gp = FrozenGP(model.gp)
        self.features = for_prediction(model.features)
        self.likelihood = FrozenLikelihood(model.likelihood, model.draws)
        self.noise_model = copy.deepcopy(model.noise_model)
        self._elements_per_row = model._working_elements_per_row()
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, even inside a module that is being trained."""
        return super().train(False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent mean and variance: ``(rows,)`` for one output, otherwise ``(rows, outputs)``."""
        features = self.embed(x)
        with self._full_precision(features):
            mean, variance = self.gp(features)
        return drop_lone_column(mean.T), drop_lone_column(variance.T)

    def embed(self, x: Tensor) -> Tensor:
        """Return the features of a batch, in the precision of the head."""
        return self.features(x).to(self.gp.basis.dtype)

    def predict_batch(self, x: Tensor) -> Prediction:
        """Predict one batch without checking it."""
        features = self.embed(x)
        with self._full_precision(features):
            noise_factor = None if self.noise_model is None else self.noise_model(features).T.exp()
            return self.likelihood(*self.gp(features), noise_factor)

    def _to_inputs(self, x: Tensor) -> Tensor:
        return x.to(self.gp.basis) if x.is_floating_point() else super()._to_inputs(x)

    def _evaluating(self) -> Any:
        return nullcontext()

    def _full_precision(self, features: Tensor) -> Any:
        kind = features.device.type
        return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()

    def _working_elements_per_row(self) -> int:
        return self._elements_per_row
