"""What a Gaussian likelihood allows in closed form. Targets and noise variances are ``(outputs, rows)``."""

import math

import torch
from torch import Tensor

from vduq.gp.inducing import InducingPointGP

_ROWS_PER_PASS = 4096


@torch.no_grad()
def condition(gp: InducingPointGP, features: Tensor, targets: Tensor, noise: Tensor, *, reset: bool = True) -> None:
    r"""Set :math:`q(v)` to the maximiser of the ELBO for these rows (Titsias, 2009).

    Each row adds :math:`aa^\top/\sigma^2` to the precision :math:`S^{-1}`, and :math:`a(y - c)/\sigma^2` to
    :math:`S^{-1}\mu`. NaN targets add nothing.

    Args:
        gp: The process to change.
        features: The rows in feature space.
        targets: Their targets.
        noise: Their noise variances, or anything that broadcasts to them.
        reset: Start from the prior. With ``False`` the rows are added to those that :math:`q` already holds.
    """
    mean = gp.q.variational_mean.double().unsqueeze(2)
    if reset:
        precision = torch.eye(mean.shape[1]).to(mean).repeat(len(mean), 1, 1)
        shift = torch.zeros_like(mean)
    else:
        precision = torch.cholesky_inverse(gp.q_root.double())
        shift = precision @ mean
    weights = (~targets.isnan() / noise.double()).sqrt()
    residuals = (targets.double() - gp.mean_module.constant.unsqueeze(1)).nan_to_num() * weights
    for start in range(0, len(features), _ROWS_PER_PASS):
        rows = slice(start, start + _ROWS_PER_PASS)
        root, cross = gp.factorise(features[rows])
        projection = torch.linalg.solve_triangular(root, cross, upper=False) * weights[:, None, rows]
        precision += projection @ projection.mT
        shift += projection @ residuals[:, rows, None]
    # Factorising the reversed precision gives the covariance's lower factor without forming the covariance.
    upper = torch.linalg.cholesky(precision.flip(1, 2)).flip(1, 2)
    q_root = torch.linalg.solve_triangular(upper.mT, torch.eye(mean.shape[1]).to(mean), upper=False)
    gp.q.chol_variational_covar.copy_(q_root)
    gp.q.variational_mean.copy_((q_root @ (q_root.mT @ shift)).squeeze(2))


def negative_log_evidence(covariance: Tensor, residuals: Tensor, noise: Tensor) -> Tensor:
    """Return an exact GP's negative log marginal likelihood per row, summed over outputs.

    This is the negative ELBO at its best :math:`q` when every row is an inducing point. Its first derivatives
    come from their closed form, which is three times as fast as differentiating the factorisation.

    Args:
        covariance: The prior covariance between rows, ``(outputs, rows, rows)``.
        residuals: Targets less the prior mean. NaN marks a gap.
        noise: Noise variances.
    """
    observed = ~residuals.isnan()
    residuals = residuals.masked_fill(~observed, 0)
    noise = torch.where(observed, noise, 1.0)
    if not observed.all():
        covariance = covariance * (observed.unsqueeze(1) & observed.unsqueeze(2))
    with torch.no_grad():
        noisy = covariance.clone()
        noisy.diagonal(dim1=1, dim2=2).add_(noise)
        root = torch.linalg.cholesky(noisy)
        solved = torch.cholesky_solve(residuals.unsqueeze(2), root)
        value = 0.5 * (solved.squeeze(2) * residuals).sum() + root.diagonal(dim1=1, dim2=2).log().sum()
        value += 0.5 * math.log(2 * math.pi) * observed.sum().to(value)
        slope = torch.cholesky_inverse(root).mT.baddbmm_(solved, solved.mT, beta=0.5, alpha=-0.5)
    tangent = torch.dot(slope.reshape(-1), covariance.reshape(-1)) + (slope.diagonal(dim1=1, dim2=2) * noise).sum()
    tangent = tangent + (solved.squeeze(2) * residuals).sum()
    return (value + (tangent - tangent.detach())) / residuals.shape[1]


def exact_posterior(
    train: Tensor, cross: Tensor, prior_variance: Tensor | float, residuals: Tensor, noise: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Return an exact GP's posterior mean, less the prior's, and its latent variance at new rows.

    Args:
        train: The prior covariance between training rows, ``(..., rows, rows)``.
        cross: That between training rows and new rows, ``(..., rows, new)``.
        prior_variance: The prior variance at the new rows.
        residuals: Training targets less the prior mean, ``(..., rows)``. NaN marks a gap.
        noise: The training rows' noise variances.
    """
    observed = ~residuals.isnan()
    noisy = train * (observed.unsqueeze(-1) & observed.unsqueeze(-2))
    noisy.diagonal(dim1=-2, dim2=-1).add_(noise)
    both = torch.cat([residuals.nan_to_num().unsqueeze(-1), cross * observed.unsqueeze(-1)], -1)
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(noisy), both, upper=False)
    targets, projection = whitened[..., :1], whitened[..., 1:]
    return (targets * projection).sum(-2), (prior_variance - projection.square().sum(-2)).clamp_min(0)
