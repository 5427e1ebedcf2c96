"""The pictures that chapters draw once, redrawn with other seeds so that their claims can have a verdict.

A run executes a chapter with papermill, and keeps the numbers that the chapter records.
"""

import tempfile
from pathlib import Path

from vduq.experiments.paths import stored_notebooks
from vduq.experiments.records import Configuration, Outcome
from vduq.experiments.runner import Context
from vduq.notebook import recorded

VERSION = 1
SCALES = ("book",)
LIBRARIES = ("papermill",)
_RUNS = {"feature_collapse": 3, "proposition_1": 3, "vadam_vs_adam": 11, "vadam_benchmarks": 10}
# The chapters and their tests were written with seeds 0 to 4.
_FIRST_SEED = 5


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study."""
    return [
        {"problem": chapter, "method": "defaults", "seed": _FIRST_SEED + index}
        for chapter, count in _RUNS.items()
        for index in range(count)
    ]


def run(configuration: Configuration, context: Context) -> Outcome:
    """Execute one chapter with one seed."""
    import papermill

    source = stored_notebooks() / f"{configuration['problem']}.ipynb"
    parameters = {"seed": configuration["seed"], "device": context.device}
    with tempfile.TemporaryDirectory() as folder:
        notebook = papermill.execute_notebook(source, Path(folder, "out.ipynb"), parameters, progress_bar=False)
    numbers = recorded(notebook)["numbers"]
    return Outcome({name: value for name, value in numbers.items() if not name.startswith("study_")}, {})
