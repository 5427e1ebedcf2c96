"""Trains models on fixed batches, alone or under torchrun: python -m tests.training.shards FILE."""

import os
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

import vduq
from tests.support import make_data
from vduq import baselines
from vduq.networks import MLP

RANK, COUNT = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def trained():
    """Return each model's state. The processes' batches together are those of a single one."""
    states = {}
    for name, task in [("sngp", "classification"), ("sngp", "regression"), ("duq", "classification")]:
        torch.manual_seed(0)
        x, y = make_data(task, 48)
        if name == "duq":
            model = baselines.DUQ.from_data(MLP(3, 8, 1), x, y, momentum=0.8)
        else:
            model = baselines.SNGP.from_data(MLP(3, 8, 1), x, y, task=task, num_random_features=16, projection=None)
        batches = [(a[RANK::COUNT], b[RANK::COUNT]) for a, b in zip(x.split(16), y.split(16), strict=True)]
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        vduq.fit(model, DataLoader(batches, None), epochs=3, optimizer=optimizer, seed=0, progress=False)
        states[f"{name} {task}"] = model.state_dict()
    return states


def posterior():
    """Return IVON's means and standard deviations, when each process has other rows and another seed."""
    torch.manual_seed(0)
    x, y = make_data("regression", 48)
    model = baselines.PlainNetwork(nn.Linear(3, 1), task="regression", num_outputs=1, noise_std=0.5)
    optimizer = vduq.optim.IVON(model.parameters(), 48, 0.05, betas=(0.9, 0.99), weight_decay=1 / 48)
    torch.manual_seed(RANK)
    vduq.fit(model, x, y, epochs=1000, optimizer=optimizer, progress=False)
    design = torch.cat([x, torch.ones(48, 1)], 1)
    exact = (design.square().sum(0) / 0.25 + 1).rsqrt()
    return torch.cat([each.flatten() for each in optimizer.posterior_std()]), exact


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.save((trained(), posterior()), f"{sys.argv[1]}{RANK}.pt")
