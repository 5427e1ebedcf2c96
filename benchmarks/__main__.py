"""python -m benchmarks [GROUP ...] [--device cuda]: measure, write the records, and rewrite the performance page."""

import time
from typing import Annotated

import torch
import typer

from benchmarks import guard, page, scale, speed, tables
from vduq import checks, files, state
from vduq.experiments import Record, records

ON_ANY_DEVICE = (speed.small_models, speed.wide_resnet, speed.optimisers, guard.guard)
GROUPS = {each.__name__: each for each in (*ON_ANY_DEVICE, scale.scale, tables.tables)}


def main(groups: Annotated[list[str] | None, typer.Argument()] = None, device: str = "cpu") -> None:
    """Run the named groups of benchmarks, or all of them."""
    checks.device("device", device)
    for group in groups or ():
        checks.one_of("group", group, GROUPS)
    torch.set_num_threads(1)
    commit = records.describe_commit()
    for group in groups or GROUPS:
        used = device if GROUPS[group] in ON_ANY_DEVICE else "cpu"
        started, cpu_started = time.perf_counter(), time.process_time()
        with state.seeded(0, used):
            metrics = {name: float(f"{value:.5g}") for name, value in GROUPS[group](used).items()}
        record = Record(
            study="benchmarks",
            study_version=1,
            scale="book" if used == "cpu" else "gpu",
            configuration={"problem": group, "batch_size": speed.BATCH_SIZE},
            seed=0,
            metrics=metrics,
            arrays={},
            counts={},
            hardware=records.describe_hardware(used),
            versions=records.describe_versions(),
            commit=commit,
            seconds=round(time.perf_counter() - started, 2),
            cpu_seconds=round(time.process_time() - cpu_started, 2),
        )
        record.write(page.RECORDS / f"{group}-{torch.device(used).type}.json")
        print(page.table(record), flush=True)
    files.write_text(page.PAGE, page.render())


if __name__ == "__main__":
    typer.run(main)
