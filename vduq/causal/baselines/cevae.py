"""The causal-effect variational autoencoder (Louizos et al., 2017), in the form of Jesson et al. (2020)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vduq.causal.baselines.parts import (
    WIDTH,
    DropoutMethod,
    OutcomeNetwork,
    PerArm,
    encoder,
    gaussian,
    negative_log_likelihood,
)
from vduq.networks import MLP

_LATENTS, _KL_WEIGHT, _OUTPUT_DROPOUT = 16, 0.05, 0.5
_STD_FLOOR, _STD_WEIGHT_SPREAD = 1e-7, 0.02


class _Autoencoder(OutcomeNetwork):
    binary_columns: Tensor

    def __init__(self, shape: tuple[int, ...], binary_columns: Tensor, dropout: float, binary: bool) -> None:
        super().__init__(binary)
        self.images = len(shape) > 1
        self.register_buffer("binary_columns", binary_columns)
        self.encode, self.latents = encoder(shape, 2, dropout), PerArm(2 * _LATENTS, dropout)
        # Pixels have a mean alone, and a standard deviation of 1.
        outputs = math.prod(shape) * (1 if self.images else 2)
        self.covariates = nn.Sequential(encoder((_LATENTS,), 2, dropout), nn.Linear(WIDTH, outputs))
        last = MLP(WIDTH, WIDTH, 1, activation="elu", dropout=_OUTPUT_DROPOUT)
        self.treatment = nn.Sequential(encoder((_LATENTS,), 1, dropout), last, nn.Linear(WIDTH, 2))
        self.decode, self.outcomes = encoder((_LATENTS,), 2, dropout), PerArm(2, dropout, _OUTPUT_DROPOUT)
        self._initialise()

    def _initialise(self) -> None:
        """Give the standard deviations small weights, so that they all start near log 2."""
        gaussians: list[Any] = [*self.latents.arms, *self.outcomes.arms, *([] if self.images else [self.covariates])]
        for network in gaussians:
            nn.init.normal_(network[-1].weight.detach().chunk(2)[1], std=_STD_WEIGHT_SPREAD)
            nn.init.zeros_(network[-1].bias)

    def forward(self, xt: Tensor) -> Tensor:
        mean, std = self._posterior(self.encode(self._covariates(xt)), xt[:, -1])
        # All rows share the draw, as they share dropout masks, so that a row does not depend on its batch.
        return self.outcomes(self.decode(mean + std * mean.new_empty(_LATENTS).normal_()), xt[:, -1])

    def loss(self, xt: Tensor, y: Tensor) -> Tensor:
        x, t = self._covariates(xt), xt[:, -1]
        hidden = self.encode(x)
        mean, std = self._posterior(hidden, t)
        z = mean + std * torch.randn_like(std)
        value = negative_log_likelihood(self.outcomes(self.decode(z), t), y[:, None], self.binary, _STD_FLOOR)
        if not self.training:
            return value
        kl = _kl_divergence(mean, std) + _kl_divergence(*self._posterior(hidden, 1 - t))
        value = value + self._reconstruction(self.covariates(z), x)
        return value + functional.cross_entropy(self.treatment(z), t.long()) + _KL_WEIGHT * kl

    def _posterior(self, hidden: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return gaussian(self.latents(hidden, t), _STD_FLOOR)

    def _reconstruction(self, output: Tensor, x: Tensor) -> Tensor:
        if self.images:
            return 0.5 * (output - x).square().sum(1).mean()
        return negative_log_likelihood(output, x, self.binary_columns, _STD_FLOOR)

    def _covariates(self, xt: Tensor) -> Tensor:
        return 2 * xt[:, :-1] - 1 if self.images else xt[:, :-1]


def _kl_divergence(mean: Tensor, std: Tensor) -> Tensor:
    return (0.5 * (mean.square() + std.square() - 1) - std.log()).sum(1).mean()


@dataclass(kw_only=True, eq=False)
class CEVAE(DropoutMethod):
    """Explains covariates, treatment and outcome by sixteen latent variables. Pixels must be from 0 to 1.

    Example:
        >>> from vduq.datasets import simulated_study
        >>> from vduq.causal.baselines import CEVAE
        >>> train, test = simulated_study(rows=60)
        >>> CEVAE(epochs=2, passes=5).fit(train.y, train.t, X=train.x).effect(test.x[:3]).shape
        (3,)
    """

    epochs: int = 1000
    dropout: float = 0.1

    def _network(self, xt: Tensor) -> OutcomeNetwork:
        binary_columns = ((xt == 0) | (xt == 1)).all(0)[:-1]
        return _Autoencoder(self.input_shape_, binary_columns, self.dropout, self.binary_)

    def _fit(self, xt: Tensor, y: Tensor) -> None:
        super()._fit(xt, y)
        # A prediction draws the latent variables and the decoder's masks, but not the encoder's.
        for name, part in self.networks_[0].named_modules():
            if isinstance(part, nn.Dropout) and name.startswith(("encode.", "latents.")):
                part.p = 0.0
