"""Reading the files that releases wrote, in tests/fixtures/<release>/. Their answers were stored beside them."""

import numpy as np
import torch
from torch import nn

import vduq
from tests.estimators.test_preprocessing import messy
from vduq.spectral import constrain

ROWS, IMAGES = torch.linspace(-1, 1, 9).view(3, 3), torch.linspace(-1, 1, 48).sin().view(3, 1, 4, 4)


def own_network():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 4)
    return constrain(nn.Sequential(*layers), 0.5, IMAGES)


def load(path):
    return vduq.load(path, features=own_network() if path.stem.endswith("own-network") else None)


def answers(loaded):
    """Everything that a user reads from a model or an estimator, as plain values."""
    new = messy(3, seed=2)[0]
    if isinstance(loaded, nn.Module):
        values = vars(loaded.predict(IMAGES if len(loaded.input_shape or IMAGES.shape) > 1 else ROWS)).values()
    elif isinstance(loaded, vduq.VDUQRegressor):
        values = (*loaded.predict(new, return_std=True), *loaded.predict_interval(new))
    elif isinstance(loaded, vduq.VDUQClassifier):
        values = loaded.predict_proba(new), loaded.predict(new) == "dear", loaded.predict_set(new)
    else:
        values = loaded.effect(new), loaded.effect_std(new), loaded.recommend(new, 0.5) == "defer"
    if getattr(loaded, "guard_", None) is not None:
        values = (*values, loaded.familiarity(new))
    if getattr(loaded, "averages_", None) is not None:
        values = (*values, loaded.propensity(new), loaded.averages_)
    return [float(number) for value in values for number in np.ravel(value)]


def train_with_vadam(checkpoint, epochs):
    torch.manual_seed(0)
    y = torch.tensor([0, 1, 0])
    network = vduq.baselines.SoftmaxNetwork.from_data(own_network(), IMAGES, y)
    optimizer = vduq.optim.Vadam(network.parameters(), 3, initial_precision=100.0)
    model = vduq.baselines.WeightPosterior(network, optimizer)
    return vduq.fit(model, IMAGES, y, epochs=epochs, optimizer=optimizer, checkpoint=checkpoint, seed=0, progress=False)
