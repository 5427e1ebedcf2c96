"""The posterior with its factorisation done once, for prediction at the lowest latency."""

import copy

import torch
from torch import Tensor, nn

from vduq.gp import kernels
from vduq.gp.inducing import InducingPointGP


class FrozenGP(nn.Module):
    r"""A snapshot of an :class:`InducingPointGP` that needs one matrix product per batch.

    With the eigendecomposition :math:`S - I = V \Lambda V^\top` and :math:`b = V^\top L^{-1} k(Z, z)`, the mean
    is :math:`c + (V^\top\mu)^\top b` and the variance :math:`k(z, z) + \sum_i \Lambda_i b_i^2`. Folding everything
    into one :math:`m \times m` quadratic form would cost the same, but cancel badly in single precision.
    """

    centre: Tensor
    points: Tensor
    basis: Tensor
    mean_weights: Tensor
    variance_weights: Tensor
    constant: Tensor
    prior_variance: Tensor
    lengthscale: Tensor
    alpha: Tensor | None

    @torch.no_grad()
    def __init__(self, gp: InducingPointGP) -> None:
        super().__init__()
        inducing = gp.inducing_points
        self.kernel_name, self.jitter = gp.kernel_name, gp.jitter
        self.kernel = None if gp.kernel_name else copy.deepcopy(gp.covar_module)
        root = gp.factorise(inducing[:1])[0].cpu().double()
        q_root = gp.q_root.cpu().double()
        eigenvalues, eigenvectors = torch.linalg.eigh(q_root @ q_root.mT)
        basis = torch.linalg.solve_triangular(root, eigenvectors.mT, upper=False, left=False)
        tensors = {
            "mean_weights": gp.q.variational_mean.cpu().double()[:, None] @ eigenvectors,
            "variance_weights": (eigenvalues - 1)[:, None],
            "constant": gp.mean_module.constant[:, None, None],
        }
        if gp.kernel_name is None:
            tensors |= {"points": inducing, "basis": basis}
        else:
            scale = gp.covar_module.outputscale[:, None, None]
            lengthscale, alpha = gp.kernel_shape()
            self.register_buffer("alpha", None if alpha is None else alpha.clone())
            centre = inducing.mean(0)
            tensors |= {
                "centre": centre,
                "points": inducing - centre,
                "basis": basis * scale.cpu(),
                "prior_variance": scale + gp.jitter,
                "lengthscale": lengthscale,
            }
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.to(inducing, copy=True, memory_format=torch.contiguous_format))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean and variance at each row, both ``(outputs, rows)``."""
        features = features.clamp(-kernels.FAR, kernels.FAR)
        if self.kernel_name is not None:
            squared = kernels.squared_distances(self.points, features - self.centre)
            cross = kernels.correlation(self.kernel_name, squared, self.lengthscale, self.alpha)
            prior_variance = self.prior_variance
        else:
            cross = kernels.dense(self.kernel, self.points, features, len(self.basis))
            prior_variance = kernels.diagonal(self.kernel, features, len(self.basis))[:, None] + self.jitter
        coordinates = torch.bmm(self.basis, cross)
        mean = torch.baddbmm(self.constant, self.mean_weights, coordinates)
        variance = torch.baddbmm(prior_variance, self.variance_weights, coordinates.square())
        return mean.squeeze(1), variance.squeeze(1).clamp_min(0)
