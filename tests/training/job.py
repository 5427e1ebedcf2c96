"""A training job for tests that need a process of their own: python -m tests.training.job FOLDER [STEP TO DIE AT]."""

import itertools
import os
import signal
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import vduq
from tests.support import make_data
from vduq.networks import ResidualMLP


def train(checkpoint, at_step=lambda step: None, loader=False, epochs=5, **options):
    torch.manual_seed(int(os.environ.get("RANK", 0)))
    features = nn.Sequential(ResidualMLP(3, 8, 2, dropout=0.2), nn.BatchNorm1d(8))
    torch.manual_seed(0)
    x, y = make_data("classification", 61)
    model = vduq.VDUQ.from_data(features, x, y, task="classification", num_inducing=4)
    steps = itertools.count()
    model.after_step = lambda x, y: at_step(next(steps))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    rows = TensorDataset(x[:60], y[:60])
    data = (DataLoader(rows, 16, shuffle=True, generator=torch.Generator()),) if loader else (x, y)
    history = vduq.fit(
        model,
        *data,
        epochs=epochs,
        optimizer=optimizer,
        scheduler=torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5),
        checkpoint=checkpoint,
        progress=False,
        **{"batch_size": 16, "seed": 0, "validation": (x[:20], y[:20]), **options},
    )
    return model, history


if __name__ == "__main__":
    folder, fatal_step = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None
    torch.set_num_threads(1)
    model, history = train(folder / "run.checkpoint", lambda step: step == fatal_step and signal.raise_signal(9))
    torch.save((model.state_dict(), history.train_loss), folder / f"rank{os.environ.get('RANK', 0)}.pt")
