"""Cases that run on this checkout and on the first release, whose code git supplies.

This file is also the script that each side runs, so it uses nothing that the release lacks.
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import vduq

RELEASE = "057fac6"
_ROOT = Path(__file__).resolve().parent.parent


def speed_up(name: str, case: str) -> dict[str, float]:
    """Return how many times as fast this checkout runs a case, and both times in milliseconds."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "vduq"], cwd=_ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        release, ours = (
            float(subprocess.check_output([sys.executable, __file__, case], env=os.environ | {"PYTHONPATH": root}))
            for root in (folder, str(_ROOT))
        )
    return {name: release / ours, f"{name}.ms.release": 1000 * release, f"{name}.ms.ours": 1000 * ours}


def _class_step() -> Callable[[], object]:
    x, y = torch.randn(3000, 384), torch.arange(3000) % 150
    model = vduq.VDUQ.from_data(torch.nn.Identity(), x, y, task="classification")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        model.loss(x[:128], y[:128]).backward()
        optimizer.step()

    return step


def _mean_prediction() -> Callable[[], object]:
    generator = np.random.default_rng(0)
    X = generator.normal(size=(23_000, 12))
    y = np.exp(np.sin(X[:, 0]) + 0.3 * X[:, 1] * X[:, 2] + 0.2 * generator.normal(size=len(X)))
    regressor = vduq.VDUQRegressor(random_state=0).fit(X[:3000], y[:3000])
    return lambda: regressor.predict(X[3000:])


def _median_seconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(11):
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return statistics.median(times[2:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(_median_seconds({"class_step": _class_step, "mean_prediction": _mean_prediction}[sys.argv[1]]()))
