"""What each study cost at book scale, and a rough estimate for its paper scale."""

from importlib import import_module
from statistics import fmean

from vduq.experiments import STUDIES, load_records
from vduq.experiments.records import Configuration
from vduq.experiments.runner import scales_of

# The causal methods' own limits are 750 or more.
_CAUSAL_EPOCHS = 750


def study_costs() -> str:
    """Return the table of CPU hours, as Markdown."""
    lines = ["| Study | `book`, measured | `paper`, estimated |", "|---|---|---|"]
    for study in STUDIES:
        records, paper = load_records(study), "none"
        if "paper" in scales_of(study):
            rates: dict[tuple[str, str], list[float]] = {}
            for record in records:
                rates.setdefault(_kind(record.configuration), []).append(
                    record.cpu_seconds / _work(study, record.configuration)
                )
            planned = import_module(f"vduq.experiments.studies.{study}").configurations("paper")
            hours = sum(fmean(rates[_kind(run)]) * _work(study, run) for run in planned) / 3600
            paper = f"{float(f'{hours:.2g}'):,g}"
        lines.append(f"| `{study}` | {sum(each.cpu_seconds for each in records) / 3600:.1f} | {paper} |")
    return "\n".join(lines)


def _kind(run: Configuration) -> tuple[str, str]:
    # MNIST's priors differ between the scales, and all cost the same.
    return "mnist" if run["problem"].startswith("mnist") else run["problem"], run["method"]


def _work(study: str, run: Configuration) -> float:
    """Return a number that a run's time is roughly proportional to."""
    training, settings = run.get("training", {}), run.get("settings", {})
    if study == "cifar10":
        network = run["network"]
        # Two convolutions a block, of which each group's first has half as many inputs.
        return training["epochs"] * ((network["depth"] - 4) / 3 - 0.5) * (network["width"] / network["patch"]) ** 2
    if study == "causal":
        return settings.get("epochs", _CAUSAL_EPOCHS)
    if study == "vadam_benchmarks":
        search = run.get("search", {"evaluations": 0, "folds": 0})
        return settings.get("steps", 1) * settings["draws"] * (1 + search["evaluations"] * search["folds"])
    return training.get("epochs") or training.get("episodes", 1)
