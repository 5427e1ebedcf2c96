"""Predicting from a Gaussian over a network's weights."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional

from vduq import checks
from vduq.optim import VariationalOptimizer
from vduq.optim.core import standard_normal_like
from vduq.predictions import Prediction, mixture
from vduq.predictor import Predictor


class _Averaged(Predictor):
    """Averages a network over fixed draws of its weights, so that a row does not depend on its batch."""

    def __init__(self, network: Predictor, passes: int, seed: int) -> None:
        if not isinstance(network, Predictor):
            raise TypeError("network must have loss and predict; wrap a bare module in baselines.PlainNetwork")
        super().__init__(network.task, network.num_outputs, network.input_shape)
        checks.whole_number("passes", passes, minimum=2)
        checks.whole_number("seed", seed, minimum=0)
        self.network: Any = network
        self.passes, self.seed = passes, seed

    def predict_batch(self, x: Tensor) -> Prediction:
        """Predict one batch without checking it."""
        return mixture(self._for_each_draw("predict_batch", x))

    def predict_draws(self, x: Any) -> list[Prediction]:
        """Return the prediction of each drawn network: the ones that :meth:`predict` averages."""
        with torch.no_grad():
            return self._for_each_draw("predict", self.check_inputs(x))

    def forward(self, method: str, *arguments: Tensor) -> Any:
        """Call a method of the network. ``functional_call`` can only enter a module here."""
        return getattr(self.network, method)(*arguments)

    def _stds(self) -> dict[str, Tensor]:
        """Return the standard deviations by the names of the network's parameters."""
        raise NotImplementedError

    def _for_each_draw(self, method: str, x: Tensor) -> list[Prediction]:
        generator, stds = torch.Generator().manual_seed(self.seed), self._stds()
        return [self._with_draw(stds, generator, method, x) for _ in range(self.passes)]

    def _with_draw(self, stds: dict[str, Tensor], generator: torch.Generator | None, *call: Any) -> Any:
        weights = {
            f"network.{name}": torch.addcmul(
                self.network.get_parameter(name), std, standard_normal_like(std, generator)
            )
            for name, std in stds.items()
        }
        return functional_call(self, weights, call)

    def _working_elements_per_row(self) -> int:
        return self.passes * self.network._working_elements_per_row()


class WeightPosterior(_Averaged):
    """Turns a network and its variational optimiser into a model with vDUQ's result types.

    Train it with ``vduq.fit(model, x, y, optimizer=optimizer)``. Validation there scores the posterior's mean, and
    restores only that; the variances stay as the optimiser left them.

    Args:
        network: A model with ``loss`` and ``predict``, such as a ``SoftmaxNetwork`` or a ``PlainNetwork``.
        optimizer: An optimiser from :mod:`vduq.optim`, built on the network's parameters.
        passes: The number of weight draws that a prediction averages.
        seed: Fixes those draws.
    """

    def __init__(self, network: Predictor, optimizer: VariationalOptimizer, *, passes: int = 32, seed: int = 0) -> None:
        super().__init__(network, passes, seed)
        self.optimizer = optimizer
        if not isinstance(optimizer, VariationalOptimizer) or not self._stds():
            raise ValueError("optimizer must come from vduq.optim, and be built on the network's parameters")

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the network's own loss. The optimiser adds the noise and the prior."""
        return self.network.loss(x, y)

    def _stds(self) -> dict[str, Tensor]:
        parameters = (parameter for group in self.optimizer.param_groups for parameter in group["params"])
        stds = dict(zip(parameters, self.optimizer.posterior_std(), strict=True))
        return {name: stds[each].to(each) for name, each in self.network.named_parameters() if each in stds}


class BayesByBackprop(_Averaged):
    """Learns a mean and a standard deviation for each weight by gradient descent on the ELBO (Blundell et al., 2015).

    Args:
        network: A model with ``loss`` and ``predict``. Its trainable parameters become the means.
        num_data: The number of training rows.
        prior_precision: The inverse variance of the zero-mean Gaussian prior.
        initial_precision: The posterior's at the start; by default the prior's.
        num_draws: Weight draws per training step.
        passes: The number of weight draws that a prediction averages.
        seed: Fixes those, and the draws of the loss in evaluation mode.
        vectorize: Take a training step's draws in one pass, which is several times faster for a small network.
            Its layers must keep no running statistics.
    """

    def __init__(
        self,
        network: Predictor,
        num_data: int,
        *,
        prior_precision: float = 1.0,
        initial_precision: float | None = None,
        num_draws: int = 1,
        passes: int = 32,
        seed: int = 0,
        vectorize: bool = False,
    ) -> None:
        super().__init__(network, passes, seed)
        self.vectorize = vectorize
        initial_precision = prior_precision if initial_precision is None else initial_precision
        checks.whole_number("num_data", num_data)
        checks.whole_number("num_draws", num_draws)
        checks.positive("prior_precision", prior_precision)
        checks.positive("initial_precision", initial_precision)
        self.num_data, self.prior_precision, self.num_draws = num_data, prior_precision, num_draws
        self.names = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
        std = initial_precision**-0.5
        raw = std + math.log(-math.expm1(-std))
        self.raw_stds = nn.ParameterList(torch.full_like(network.get_parameter(name), raw) for name in self.names)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the negative ELBO per training row."""
        stds, precision = self._stds(), self.prior_precision
        generator = None if self.training else torch.Generator().manual_seed(self.seed)

        def one_draw(_: Any) -> Tensor:
            return self._with_draw(stds, generator, "loss", x, y)

        if self.vectorize and self.training and self.num_draws > 2:
            data_loss = vmap(one_draw, randomness="different")(torch.empty(self.num_draws)).mean()
        else:
            data_loss = torch.stack([one_draw(index) for index in range(self.num_draws)]).mean()
        kl: Any = 0
        for name, std in stds.items():
            second_moment = std.square().sum() + self.network.get_parameter(name).square().sum()
            kl = kl + 0.5 * (precision * second_moment - std.numel() * (1 + math.log(precision))) - std.log().sum()
        return data_loss + kl / self.num_data

    def posterior_std(self) -> list[Tensor]:
        """Return the standard deviations of each trainable parameter of the network."""
        return [std.detach() for std in self._stds().values()]

    def _stds(self) -> dict[str, Tensor]:
        return {name: functional.softplus(raw) for name, raw in zip(self.names, self.raw_stds, strict=True)}
