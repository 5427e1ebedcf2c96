"""How the estimators train vDUQ on a numeric target. Inputs and target are standardised, in float64.

1. Fit an ordinary GP with a length scale per column, by its evidence on a sample of rows.
2. Free the residual blocks and the noise network, and train them on random batches, by their evidence and
   their leave-one-out loss in turn. Keep what they learn only if the validation rows agree.
3. Place the inducing points, match the variances to the validation errors, and compute q(u) from all rows.
"""

import copy
from typing import Any

import pandas as pd
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.likelihoods import GaussianLikelihood
from torch import Tensor

from vduq.estimators.exact_gp import SmallGP
from vduq.estimators.settings import Recipe, split_rows
from vduq.gp import InducingPointGP
from vduq.gp.initialisation import spread_rows
from vduq.model import VDUQ
from vduq.networks import NoiseNetwork, TableNetwork
from vduq.training import evaluate_loss
from vduq.training.steps import train_in_steps

_EVIDENCE_ROWS, BATCH_ROWS, _CONTEXT_ROWS, INDUCING_POINTS = 800, 256, 1000, 1024
SAMPLE_ROWS = 10_000
# Validation rows may widen the variances freely. To narrow them, they must outweigh this many imagined rows.
_PRIOR_ROWS = 20
_MAX_HALVINGS = 4

Rows = tuple[Tensor, Tensor]


def fit_regression(x: Tensor, y: Tensor, recipe: Recipe, varying_noise: bool) -> VDUQ:
    """Return a model trained on inputs ``(rows, columns)`` and a target ``(rows,)``."""

    def first(rows: int) -> Rows:
        return x[train[:rows]], y[train[:rows]]

    originals = without_copies(x, y)
    train, held = (originals[rows] for rows in split_rows(len(originals), recipe.validation_fraction))
    validation = x[held], y[held]
    network = TableNetwork(x.shape[1], recipe.width, recipe.depth, spectral_bound=recipe.spectral_bound)
    noise = NoiseNetwork(network.out_features, 1) if varying_noise else None
    tuned = SmallGP(network, noise, recipe.kernel, first(_CONTEXT_ROWS)).to(x)
    tuned.maximise_evidence(*first(_EVIDENCE_ROWS))
    if len(held):
        deep = _deepened(tuned, first(len(train)), validation, recipe)
        tuned = min(tuned, deep, key=lambda candidate: evaluate_loss(candidate, *validation))
    model = _as_vduq(tuned, x, recipe.num_inducing or INDUCING_POINTS)
    if len(held):
        _match_validation(model, first(SAMPLE_ROWS), validation)
    model.condition(x, y)
    return model


def without_copies(x: Tensor, y: Tensor) -> Tensor:
    """Return the rows to tune on. A copied row predicts itself perfectly, and would pass for an absence of noise."""
    table = pd.DataFrame(torch.column_stack([x, y]).cpu().numpy())
    # Where most inputs recur, equal rows are chance and not copies.
    replicated = table.iloc[:, : x.shape[1]].duplicated().mean() > 0.5
    return torch.arange(len(x)) if replicated else torch.tensor(table.index[~table.duplicated()].to_numpy())


def _deepened(shallow: SmallGP, train: Rows, validation: Rows, recipe: Recipe) -> SmallGP:
    deep = copy.deepcopy(shallow)
    deep.deep = True
    rows = len(train[0]) + len(validation[0])
    blocks = [*deep.network.expand.parameters(), *deep.network.contract.parameters()]
    others = [parameter for parameter in deep.parameters() if not any(parameter is each for each in blocks)]
    groups = [{"params": others, "lr": 2 * recipe.lr}, {"params": blocks, "lr": recipe.lr}]
    steps, patience = recipe.steps(rows), recipe.patience(rows)
    train_in_steps(deep, groups, train, validation, steps=steps, batch_size=BATCH_ROWS, patience=patience)
    return deep


@torch.no_grad()
def _as_vduq(tuned: SmallGP, x: Tensor, num_inducing: int) -> VDUQ:
    network = tuned.network.eval()
    if not tuned.deep:
        network = TableNetwork(network.in_features, network.width, depth=0).to(x)
        network.log_scales.copy_(tuned.network.log_scales)
    points = network(x[torch.randperm(len(x))[:SAMPLE_ROWS]])
    points = points[spread_rows(points, num_inducing)]
    lengthscale, outputscale, noise = tuned.scales()
    gp = InducingPointGP(points, kernel=tuned.kernel, lengthscale=float(lengthscale))
    gp.covar_module.outputscale = outputscale
    gp.mean_module.constant = tuned.constant.view(1)
    likelihood = GaussianLikelihood(noise_constraint=GreaterThan(0.0)).to(x)
    likelihood.noise = noise
    shape, noise_model = (x.shape[1],), tuned.noise_network if tuned.deep else None
    return VDUQ(network, gp, likelihood, task="regression", num_data=len(x), input_shape=shape, noise_model=noise_model)


@torch.no_grad()
def _match_validation(model: VDUQ, train: Rows, validation: Rows) -> None:
    """Scale both variances to the validation errors, and shorten the length scale while that helps.

    The settings were learned on small batches, and many rows can support finer detail.
    """
    kernel = model.gp.covar_module
    best, factor = _validation_score(model, train, validation)
    for _ in range(_MAX_HALVINGS if len(train[0]) > len(model.gp.inducing_points) else 0):
        longer = kernel.base_kernel.lengthscale
        kernel.base_kernel.lengthscale = longer / 2
        score, new_factor = _validation_score(model, train, validation)
        if score >= best:
            kernel.base_kernel.lengthscale = longer
            break
        best, factor = score, new_factor
    kernel.outputscale = kernel.outputscale * factor
    model.likelihood.noise = model.likelihood.noise * factor


def _validation_score(model: VDUQ, train: Rows, validation: Rows) -> tuple[float, Tensor]:
    """Return the validation NLL, up to a constant, once the variances are scaled; and the factor that scales them."""
    model.condition(*train)
    prediction: Any = model.predict(validation[0])
    ratios = (validation[1] - prediction.mean).square() / prediction.variance
    factor = ratios.mean().maximum((ratios.sum() + _PRIOR_ROWS) / (len(ratios) + _PRIOR_ROWS))
    return float((ratios / factor + (prediction.variance * factor).log()).mean()), factor
