"""From records to tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from vduq._utils import checks
from vduq.experiments.records import Record


def to_frame(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row per run: its problem, method and seed, and its metrics.

    Args:
        records: The runs.

    Example:
        >>> from vduq import experiments
        >>> records = experiments.load_records("toy", only=["moons", "softmax"])
        >>> list(experiments.to_frame(records))[:4]
        ['problem', 'method', 'seed', 'accuracy']
    """
    keys = ("problem", "method", "seed")
    return pd.DataFrame([{key: record.configuration[key] for key in keys} | record.metrics for record in records])


def summarise(
    records: Sequence[Record], metrics: Mapping[str, str], *, spread: str = "std", digits: int = 3
) -> pd.DataFrame:
    """Return "mean ± spread" over seeds for each problem and method.

    Args:
        records: The runs.
        metrics: The heading of each metric to show.
        spread: ``"std"`` for the standard deviation, or ``"sem"`` for the standard error of the mean.
        digits: Decimal places.

    Example:
        >>> from vduq import experiments
        >>> records = experiments.load_records("toy", only=["moons", "softmax"])
        >>> experiments.summarise(records, {"accuracy": "test accuracy"}, digits=1).iloc[0, 0]
        '1.0 ± 0.0'
    """
    checks.one_of("spread", spread, ("std", "sem"))
    groups = to_frame(records).groupby(["problem", "method"], sort=False)[list(metrics)]
    means, spreads = (table.map(f"{{:.{digits}f}}".format) for table in (groups.mean(), groups.agg(spread)))
    return (
        (means + (" ± " + spreads).where(groups.count() > 1, ""))
        .where(groups.count() > 0, "")
        .rename(columns=dict(metrics))
    )


def stacked(records: Sequence[Record], name: str, problem: str, method: str) -> np.ndarray:
    """Return a metric or an array of one method on one problem, with the seeds along the first axis.

    Args:
        records: The runs.
        name: The metric or the array.
        problem: The problem to take.
        method: The method to take.

    Example:
        >>> from vduq import experiments
        >>> records = experiments.load_records("toy", only=["moons", "softmax"])
        >>> experiments.stacked(records, "accuracy", "moons", "softmax").shape
        (10,)
    """
    chosen = [
        each for each in records if (each.configuration["problem"], each.configuration["method"]) == (problem, method)
    ]
    if not chosen:
        raise ValueError(f"records hold no run of {method!r} on {problem!r}")
    return np.array([(each.metrics | each.arrays)[name] for each in chosen])


def provenance(records: Sequence[Record]) -> str:
    """Say in a sentence where a table's numbers come from.

    Args:
        records: Runs of one study.

    Example:
        >>> from vduq import experiments
        >>> records = experiments.load_records("toy", only=["moons", "softmax"])
        >>> experiments.provenance(records)[:40]
        'Stored results: 10 runs of the toy study'
    """
    first, seeds = records[0], len({record.seed for record in records})
    machines = {
        record.hardware["processor"] if record.hardware["device"] == "cpu" else record.hardware["device"]
        for record in records
    }
    return (
        f"Stored results: {len(records)} runs of the {first.study} study at {first.scale} scale, "
        f"{seeds} seed{'s' * (seeds > 1)}, "
        f"{sum(record.cpu_seconds for record in records) / 60:.0f} CPU minutes on {' and '.join(sorted(machines))}."
    )
