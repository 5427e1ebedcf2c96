"""The groups of benchmarks, each of which leaves one record for a kind of device."""

import time

import numpy as np
import torch

from benchmarks import campaign, guard, page, probe, scale, speed, tables, training
from vduq._utils import seeding
from vduq._utils.types import Fields
from vduq.experiments import Record, records

ON_ANY_DEVICE = (speed.small_models, speed.wide_resnet, speed.optimisers, guard.guard, training.cifar10)
GROUPS = {each.__name__: each for each in (*ON_ANY_DEVICE, probe.probe, scale.scale, tables.tables, campaign.campaign)}


def measure(group: str, device: str) -> Record:
    """Run one group of benchmarks, and write its record."""
    torch.set_num_threads(1)
    used, commit = device if GROUPS[group] in ON_ANY_DEVICE else "cpu", records.describe_commit()
    started, cpu_started = time.perf_counter(), time.process_time()
    with seeding.seeded(0, used):
        found: Fields = GROUPS[group](used)
    arrays = {name: records.compact(found.pop(name)) for name in list(found) if np.ndim(found[name])}
    record = Record(
        study="benchmarks",
        study_version=1,
        scale="book" if used == "cpu" else "gpu",
        configuration={"problem": group, "batch_size": speed.BATCH_SIZE},
        seed=0,
        metrics={name: float(f"{value:.5g}") for name, value in found.items()},
        arrays=arrays,
        counts={},
        hardware=records.describe_hardware(used),
        versions=records.describe_versions(),
        commit=commit,
        seconds=round(time.perf_counter() - started, 2),
        cpu_seconds=round(time.process_time() - cpu_started, 2),
    )
    record.write(page.RECORDS / f"{group}-{torch.device(used).type}.json")
    return record
