"""DKLITE (Zhang et al., 2020): Bayesian linear regression for each arm, on features that make the arms overlap."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from vduq.causal.method import EffectMethod
from vduq.networks import MLP

_WIDTH, _DEPTH, _RIDGE, _FIT_WEIGHT = 50, 4, 1000.0, 20.0
_MIN_STEPS, _WINDOW, _TOLERANCE = 50, 10, 1e-4


@dataclass(kw_only=True, eq=False)
class DKLITE(EffectMethod):
    """Follows the authors' released settings, whose variance ranks rows but is not on the outcome's scale.

    Args:
        steps: The most full-batch steps. Training stops sooner once the loss stops falling.
        lr: Adam's learning rate.

    Example:
        >>> from vduq.datasets import simulated_study
        >>> from vduq.causal.baselines import DKLITE
        >>> train, test = simulated_study(rows=60)
        >>> DKLITE(steps=2).fit(train.y, train.t, X=train.x).effect(test.x[:3]).shape
        (3,)
    """

    TAKES_IMAGES: ClassVar[bool] = False
    steps: int = 1000
    lr: float = 1e-3

    def _fit(self, xt: Tensor, y: Tensor) -> None:
        x, arms = xt[:, :-1], [xt[:, -1] == arm for arm in (0, 1)]
        self.encoder_ = MLP(x.shape[1], _WIDTH, _DEPTH, activation="elu").to(x)
        decoder = nn.Sequential(MLP(_WIDTH, _WIDTH, _DEPTH - 1, activation="elu"), nn.Linear(_WIDTH, x.shape[1])).to(x)
        optimizer = torch.optim.Adam([*self.encoder_.parameters(), *decoder.parameters()], self.lr, foreach=True)
        losses: list[float] = []
        while len(losses) < self.steps and not _on_plateau(losses):
            features = self.encoder_(x)
            loss = (x - decoder(features)).square().sum(1).mean()
            for rows in arms:
                centre, weights, covariance = _posterior(features[rows], y[rows])
                explained = (y[rows] - centre) @ features[rows] @ weights
                loss = loss - _FIT_WEIGHT * explained + _variance(features[~rows], covariance).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        with torch.no_grad():
            self.arms_ = [_posterior(self.encoder_(x[rows]), y[rows]) for rows in arms]

    def _effects(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder_(x)
        control, treated = (centre + features @ weights for centre, weights, _ in self.arms_)
        return treated - control, _variance(features, self.arms_[0][2] + self.arms_[1][2])


def _posterior(features: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    covariance = (features.T @ features + _RIDGE * torch.eye(_WIDTH, device=y.device)).inverse()
    return y.mean(), covariance @ (features.T @ (y - y.mean())), covariance


def _variance(features: Tensor, covariance: Tensor) -> Tensor:
    return (features @ covariance * features).sum(1)


def _on_plateau(losses: list[float]) -> bool:
    recent, before = sum(losses[-_WINDOW:]), sum(losses[-2 * _WINDOW : -_WINDOW])
    return len(losses) > _MIN_STEPS and before - recent < _TOLERANCE * abs(before)
