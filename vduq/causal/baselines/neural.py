"""The T-learner, TARNet, CFR and Dragonnet, made Bayesian by dropout (Jesson et al., 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from vduq.causal.baselines.parts import WIDTH, DropoutMethod, OutcomeNetwork, PerArm, encoder, negative_log_likelihood

# The released code fixes this, which all but switches targeted regularisation off.
_EPSILON = 1e-7


class _OneArm(OutcomeNetwork):
    def __init__(self, shape: tuple[int, ...], dropout: float, binary: bool) -> None:
        super().__init__(binary)
        self.layers = nn.Sequential(encoder(shape, 5 if len(shape) == 1 else 2, dropout), nn.Linear(WIDTH, 2))

    def forward(self, xt: Tensor) -> Tensor:
        return self.layers(xt[:, :-1])


class _SharedRepresentation(OutcomeNetwork):
    def __init__(self, shape: tuple[int, ...], dropout: float, binary: bool) -> None:
        super().__init__(binary)
        self.shared, self.heads = encoder(shape, 3, dropout), PerArm(2, dropout)

    def forward(self, xt: Tensor) -> Tensor:
        return self.heads(self.shared(xt[:, :-1]), xt[:, -1])

    def loss(self, xt: Tensor, y: Tensor) -> Tensor:
        hidden, t = self.shared(xt[:, :-1]), xt[:, -1]
        output = self.heads(hidden, t)
        value = negative_log_likelihood(output, y[:, None], self.binary)
        return value + self.penalty(hidden, t, output[:, 0], y) if self.training else value

    def penalty(self, hidden: Tensor, t: Tensor, mean: Tensor, y: Tensor) -> Tensor | float:
        return 0.0


class _Balanced(_SharedRepresentation):
    def penalty(self, hidden: Tensor, t: Tensor, mean: Tensor, y: Tensor) -> Tensor:
        treated, controls = t.sum(), (1 - t).sum()
        gap = (t / treated.clamp_min(1) - (1 - t) / controls.clamp_min(1)) @ hidden
        return gap.square().sum() * (treated * controls > 0)


class _WithPropensity(_SharedRepresentation):
    def __init__(self, shape: tuple[int, ...], dropout: float, binary: bool) -> None:
        super().__init__(shape, dropout, binary)
        self.propensity = nn.Linear(WIDTH, 2)

    def penalty(self, hidden: Tensor, t: Tensor, mean: Tensor, y: Tensor) -> Tensor:
        surprise = functional.cross_entropy(self.propensity(hidden), t.long(), reduction="none")
        targeted = mean + _EPSILON * surprise.clamp_max(10).exp()
        error = functional.binary_cross_entropy_with_logits if self.binary else functional.mse_loss
        return 2 * surprise.mean() + error(targeted, y)


@dataclass(kw_only=True, eq=False)
class TLearner(DropoutMethod):
    """One network for each arm, trained on that arm's rows alone.

    Example:
        >>> from vduq.datasets import simulated_study
        >>> from vduq.causal.baselines import TLearner
        >>> train, test = simulated_study(rows=60)
        >>> TLearner(epochs=2, passes=5).fit(train.y, train.t, X=train.x).effect(test.x[:3]).shape
        (3,)
    """

    def _fit(self, xt: Tensor, y: Tensor) -> None:
        self.networks_ = []
        for arm in (0, 1):
            rows = torch.nonzero(xt[:, -1] == arm)[:, 0]
            if len(rows) < 2:
                raise ValueError(f"T must have at least two rows of each arm; arm {arm} has one")
            train, validation = self._split(xt[rows], y[rows])
            self.networks_.append(_OneArm(self.input_shape_, self.dropout, self.binary_).to(xt.device))
            self._train(self.networks_[-1], train, validation, 1 / len(train[1]))


@dataclass(kw_only=True, eq=False)
class TARNet(DropoutMethod):
    """Three shared layers, and two more for each arm (Shalit et al., 2017).

    Example:
        >>> from vduq.datasets import simulated_study
        >>> from vduq.causal.baselines import TARNet
        >>> train, test = simulated_study(rows=60)
        >>> TARNet(epochs=2, passes=5).fit(train.y, train.t, X=train.x).effect(test.x[:3]).shape
        (3,)
    """

    def _network(self, xt: Tensor) -> OutcomeNetwork:
        return _SharedRepresentation(self.input_shape_, self.dropout, self.binary_)


@dataclass(kw_only=True, eq=False)
class CFRMMD(DropoutMethod):
    """TARNet with a penalty on the distance between the arms' mean representations (Shalit et al., 2017).

    Example:
        >>> from vduq.datasets import simulated_study
        >>> from vduq.causal.baselines import CFRMMD
        >>> train, test = simulated_study(rows=60)
        >>> CFRMMD(epochs=2, passes=5).fit(train.y, train.t, X=train.x).effect(test.x[:3]).shape
        (3,)
    """

    def _network(self, xt: Tensor) -> OutcomeNetwork:
        return _Balanced(self.input_shape_, self.dropout, self.binary_)


@dataclass(kw_only=True, eq=False)
class Dragonnet(DropoutMethod):
    """TARNet whose representation must also predict the treatment (Shi et al., 2019).

    Example:
        >>> from vduq.datasets import simulated_study
        >>> from vduq.causal.baselines import Dragonnet
        >>> train, test = simulated_study(rows=60)
        >>> Dragonnet(epochs=2, passes=5).fit(train.y, train.t, X=train.x).effect(test.x[:3]).shape
        (3,)
    """

    def _network(self, xt: Tensor) -> OutcomeNetwork:
        return _WithPropensity(self.input_shape_, self.dropout, self.binary_)
