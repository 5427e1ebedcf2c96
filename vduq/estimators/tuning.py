"""The first two stages of regression: the network and the kernel's settings, learned through exact small GPs.

With a Gaussian likelihood the best q(u) has a closed form, so it needs no training. Here each batch's own rows are
the inducing points, which makes the posterior exact.
"""

import math
import warnings
from contextlib import suppress

import torch
from linear_operator.utils.errors import NanError, NotPSDError
from linear_operator.utils.warnings import NumericalWarning
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from vduq.gp import conjugate, kernels
from vduq.networks import NoiseNetwork, TableNetwork
from vduq.predictor import Predictor

NOISE_FLOOR = 1e-6
_LBFGS_ITERATIONS = 30
_LOG_LIMIT = 15.0


class SmallGP(Predictor):
    """An exact GP on the rows that it is shown. Its kernel's settings are logarithms, shaped ``(targets, 1, 1)``.

    Attributes:
        deep: Whether the residual blocks and the noise network are in use, or only the column scales.
        context: The rows that it conditions on when it scores held-out ones.
    """

    def __init__(
        self, network: TableNetwork, noise: NoiseNetwork | None, kernel: str, context: tuple[Tensor, Tensor]
    ) -> None:
        targets = context[1].shape[1]
        super().__init__("regression", targets)
        self.network, self.noise_network, self.kernel, self.context = network, noise, kernel, context
        self.deep = False

        def per_target(value: float) -> nn.Parameter:
            return nn.Parameter(torch.full((targets, 1, 1), value))

        # Distances between standardised rows grow with the root of the number of columns.
        self.log_lengthscale = per_target(0.5 * math.log(network.in_features) + 0.5)
        self.log_outputscale, self.log_noise, self.constant = per_target(0.0), per_target(-2.0), per_target(0.0)

    def settings(self) -> list[nn.Parameter]:
        """Return the parameters that an ordinary GP would have."""
        return [self.network.log_scales, self.log_lengthscale, self.log_outputscale, self.constant, self.log_noise]

    def scales(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the length scale, the output scale and the level of the noise variance."""
        logs = (self.log_lengthscale, self.log_outputscale, self.log_noise)
        lengthscale, outputscale, noise = (each.clamp(-_LOG_LIMIT, _LOG_LIMIT).exp() for each in logs)
        return lengthscale, outputscale, noise + NOISE_FLOOR

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the training objective or, in evaluation mode, the NLL of these rows given the context."""
        features, residuals, noise = self._prepare(x, y)
        if self.training:
            objective = conjugate.leave_one_out_loss if self.deep else conjugate.negative_log_evidence
            return objective(self._covariance(features, features[:0]), residuals, noise)
        known, *observations = self._prepare(*self.context)
        train, cross = self._covariance(known, features).tensor_split([len(known)], dim=2)
        mean, variance = conjugate.exact_posterior(train, cross, self.scales()[1][:, 0], *observations)
        return 0.5 * ((residuals - mean).square() / (variance + noise) + (variance + noise).log()).nansum(0).mean()

    def maximise_evidence(self, x: Tensor, y: Tensor) -> None:
        """Fit the settings of the ordinary GP by L-BFGS, under wide Gaussian priors around their initial values."""
        parameters = self.settings()
        priors = [(each, each.detach().clone(), 4.0 if each is self.log_noise else 2.0) for each in parameters]
        options = {"max_iter": _LBFGS_ITERATIONS, "tolerance_change": 1e-5, "line_search_fn": "strong_wolfe"}
        optimizer = torch.optim.LBFGS(parameters, **options)  # type: ignore[arg-type]
        tried: list[tuple[float, Tensor]] = []

        def closure() -> Tensor:
            optimizer.zero_grad()
            penalty = sum(((value - centre) / std).square().sum() for value, centre, std in priors)
            objective = self.train().loss(x, y) + 0.5 * penalty / len(x)
            objective.backward()
            tried.append((objective.item(), parameters_to_vector(parameters).detach()))
            return objective.detach()

        # A line search can overshoot to a kernel that cannot be factorised. The best point before that stands.
        with suppress(NotPSDError, NanError), warnings.catch_warnings(category=NumericalWarning, action="ignore"):
            optimizer.step(closure)
        vector_to_parameters(min(tried, key=lambda attempt: attempt[0])[1], parameters)
        # Only the ratio to the length scale matters so far. The blocks need inputs of about unit size.
        with torch.no_grad():
            largest = self.network.log_scales.max()
            self.network.log_scales -= largest
            self.log_lengthscale -= largest

    def _prepare(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.network(x) if self.deep else x * self.network.log_scales.exp()
        noise = self.scales()[2][:, 0]
        if self.deep and self.noise_network is not None:
            noise = noise * self.noise_network(features).T.exp()
        return features, y.T - self.constant[:, 0], noise

    def _covariance(self, features: Tensor, others: Tensor) -> Tensor:
        return kernels.TrainingCovariance.apply(self.kernel, features, others, *self.scales()[:2])
