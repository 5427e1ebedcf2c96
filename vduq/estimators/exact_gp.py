"""The first two stages of regression: the network and the kernel's settings, learned through exact small GPs.

With a Gaussian likelihood the best q(u) has a closed form, so it needs no training. Here each batch's own rows are
the inducing points, which makes the posterior exact.
"""

import math

import torch
from torch import Tensor, nn

from vduq.gp import conjugate, kernels
from vduq.networks import NoiseNetwork, TableNetwork
from vduq.training.lbfgs import minimise

NOISE_FLOOR = 1e-6
_LBFGS_ITERATIONS = 30
_LOG_LIMIT = 15.0


class SmallGP(nn.Module):
    """An exact GP for one target, on the rows that it is shown.

    Attributes:
        deep: Whether the residual blocks and the noise network are in use, or only the column scales.
        context: The rows that it conditions on when it scores held-out ones.
    """

    def __init__(
        self, network: TableNetwork, noise: NoiseNetwork | None, kernel: str, context: tuple[Tensor, Tensor]
    ) -> None:
        super().__init__()
        self.network, self.noise_network, self.kernel, self.context = network, noise, kernel, context
        self.deep, self.steps = False, 0
        # Distances between standardised rows grow with the root of the number of columns.
        self.log_lengthscale = nn.Parameter(torch.tensor(0.5 * math.log(network.in_features) + 0.5))
        self.log_outputscale = nn.Parameter(torch.tensor(0.0))
        self.log_noise = nn.Parameter(torch.tensor(-2.0))
        self.constant = nn.Parameter(torch.tensor(0.0))
        self._prior_means = [0.0, *(each.item() for each in self.parameters(recurse=False))]

    def scales(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the length scale, the output scale and the level of the noise variance."""
        logs = (self.log_lengthscale, self.log_outputscale, self.log_noise)
        lengthscale, outputscale, noise = (each.clamp(-_LOG_LIMIT, _LOG_LIMIT).exp() for each in logs)
        return lengthscale, outputscale, noise + NOISE_FLOOR

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the training objective or, in evaluation mode, the NLL of these rows given the context."""
        features, noise = self._embed(x)
        if self.training:
            # Alone, the evidence underfits where the kernel is wrong, and leave-one-out is overconfident.
            self.steps += 1
            objective = (
                conjugate.leave_one_out_loss if self.deep and self.steps % 2 else conjugate.negative_log_evidence
            )
            return objective(self._covariance(features, features[:0]) + noise.diag(), y - self.constant)
        known, known_noise = self._embed(self.context[0])
        own, cross = self._covariance(known, features).tensor_split([len(known)], dim=1)
        residuals = self.context[1] - self.constant
        mean, variance = conjugate.exact_posterior(own + known_noise.diag(), residuals, cross, self.scales()[1])
        return nn.functional.gaussian_nll_loss(mean + self.constant, y, variance + noise, eps=0)

    def maximise_evidence(self, x: Tensor, y: Tensor, iterations: int = _LBFGS_ITERATIONS) -> None:
        """Fit the settings of the ordinary GP by L-BFGS, under wide Gaussian priors around their initial values."""
        parameters = [self.network.log_scales, *self.parameters(recurse=False)]
        priors = list(zip(parameters, self._prior_means, strict=True))

        def objective() -> Tensor:
            scaled = ((each - centre) / (4.0 if each is self.log_noise else 2.0) for each, centre in priors)
            return self.train().loss(x, y) + 0.5 * sum(each.square().sum() for each in scaled) / len(x)

        minimise(objective, parameters, iterations)

    @torch.no_grad()
    def balance_scales(self) -> None:
        """Give the blocks inputs of about unit size. To the ordinary GP, only the ratio to the length scale matters."""
        largest = self.network.log_scales.max()
        self.network.log_scales.sub_(largest)
        self.log_lengthscale.sub_(largest)

    def precision(self, x: Tensor) -> Tensor:
        """Return the inverse of the covariance of these rows' targets."""
        features, noise = self._embed(x)
        return torch.linalg.inv(self._covariance(features, features[:0]) + noise.diag())

    def _embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's features and noise variance."""
        features = self.network(x) if self.deep else x * self.network.log_scales.exp()
        noise = self.scales()[2].expand(len(x))
        if self.deep and self.noise_network is not None:
            noise = noise * self.noise_network(features)[:, 0].exp()
        return features, noise

    def _covariance(self, features: Tensor, others: Tensor) -> Tensor:
        lengthscale, outputscale = (scale.view(1, 1, 1) for scale in self.scales()[:2])
        return kernels.TrainingCovariance.apply(self.kernel, features, others, lengthscale, outputscale)[0]
