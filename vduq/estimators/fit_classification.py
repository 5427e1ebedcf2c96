"""How the estimators train vDUQ on labels: the ELBO by Adam, stopped on the validation rows' log loss."""

import math

import torch
from torch import Tensor

from vduq.estimators.settings import Recipe, ValidatedByLikelihood, split_rows
from vduq.model import VDUQ
from vduq.networks import TableNetwork
from vduq.training.steps import train_in_steps

_INDUCING_POINTS = 64
# Logits of variance one could not express a confident prediction, and the scale grows slowly.
_INITIAL_OUTPUTSCALE = 4.0
# Entries of the (classes, m, m) tensors, of which training holds about twenty.
_MAX_COVARIANCE_ENTRIES = 4 * 10**6


def fit_classification(x: Tensor, y: Tensor, num_classes: int, recipe: Recipe) -> VDUQ:
    """Return a model trained on standardised inputs ``(rows, columns)`` and class indices."""
    train, held = split_rows(len(x), recipe.validation_fraction)
    # A class must not end up among the validation rows alone.
    unseen = ~torch.isin(y[held], y[train]).cpu()
    train, held = torch.cat([train, held[unseen]]), held[~unseen]
    affordable = math.isqrt(_MAX_COVARIANCE_ENTRIES // num_classes)
    network = TableNetwork(x.shape[1], recipe.width, recipe.depth, spectral_bound=recipe.spectral_bound).to(x)
    model = VDUQ.from_data(
        network,
        x[train],
        y[train],
        task="classification",
        num_classes=num_classes,
        num_inducing=recipe.num_inducing or min(max(_INDUCING_POINTS, 2 * num_classes), affordable),
        kernel=recipe.kernel,
        init="paper",
    )
    model.gp.covar_module.outputscale = _INITIAL_OUTPUTSCALE
    blocks = [*network.expand.parameters(), *network.contract.parameters()]
    head = [parameter for parameter in model.gp.parameters() if parameter is not model.gp.inducing_points]
    groups = [
        {"params": blocks, "lr": 0.3 * recipe.lr},
        {"params": [network.log_scales, model.gp.inducing_points], "lr": 2 * recipe.lr},
        {"params": head, "lr": 5 * recipe.lr},
    ]
    steps = recipe.steps(len(x))
    # Training is faster in single precision, and the head still factorises in double.
    objective = ValidatedByLikelihood(model).float()
    train_in_steps(
        objective,
        groups,
        (x[train], y[train]),
        (x[held], y[held]),
        steps=steps,
        batch_size=128,
        patience=recipe.patience(len(x)),
    )
    return model.double()
