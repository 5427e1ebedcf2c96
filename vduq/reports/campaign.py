"""From a spreadsheet of experiments to the ones to run next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pandas.api import types

from vduq._utils import checks
from vduq._utils.types import Fields
from vduq.estimators import VDUQClassifier, VDUQRegressor
from vduq.estimators.wild_targets import check_bounds, refuse_wild
from vduq.reports.question import infer_task, names_its_rows, prediction_table
from vduq.tables.cells import parse_column
from vduq.tables.columns import words_of
from vduq.tables.encoding import cells_of, read_columns
from vduq.tables.files import Table, read_both, require_columns, split_target

FEWEST_RESULTS = 5
# The columns that are written beside suggestions, and may be pasted back with them.
_ADDED = ("prediction", "lower 90%", "upper 90%", "chance of best", "mutual information")
_RUN_WORDS = {"run", "order", "no", "nr", "number", "experiment", "exp", "trial", "test", "row", "sample", "entry"}


@dataclass(frozen=True)
class Campaign:
    """Finished, running and possible experiments, with the same columns.

    Attributes:
        X: The settings of the finished ones.
        y: Their results.
        running: The settings of those without a result yet.
        candidates: The settings to choose from, under their index in ``source``.
        source: The file that the candidates are rows of.
        notes: What was left out, in sentences.
    """

    X: pd.DataFrame
    y: pd.Series
    running: pd.DataFrame
    candidates: pd.DataFrame
    source: Table
    notes: list[str]

    @classmethod
    def read(
        cls,
        path: Path,
        candidates: Path | None,
        target: str,
        ignore: Sequence[str],
        pending: str | None,
        reading: Fields,
    ) -> Self:
        """Read the results. The candidates are another file's rows, or else the rows whose target is empty."""
        running = [spell(pending.strip()) for spell in (str, str.lower, str.upper, str.capitalize)] if pending else []
        marks = [*reading["na_values"], *running]
        reading = reading | {"na_values": marks, "text_columns": [*reading["text_columns"], *ignore]}
        try:
            source = read_both(path, **reading)
        except ValueError as error:
            hint = ". If it marks a running experiment, pass it as --pending" * (f"{target!r} looks like" in str(error))
            raise ValueError(f"{error}{hint}") from None
        require_columns(source.values, reading["text_columns"], "text_columns")
        X, y = split_target(source.values, target, ignore)
        X = X.drop(columns=[name for name in X if _is_added(name)])
        typed = source.cells[target].astype(str).str.strip()
        is_marked = typed.isin([each.strip() for each in marks])
        is_running = typed.isin(running)
        y = y.mask(is_marked)
        is_empty, notes = y.isna() & ~is_marked, []
        if (failed := is_marked & ~is_running).any():
            notes.append(f"Rows whose target is marked as missing, left out: {failed.sum():,}.")
        if y.count() < FEWEST_RESULTS:
            raise ValueError(
                f"{path.name} has {y.count()} result(s) in {target!r}, and needs {FEWEST_RESULTS}; start with "
                "experiments that differ widely"
            )
        if (bare := y.notna() & X.isna().all(axis=1)).any():
            raise ValueError(
                f"row {bare.argmax() + 1} has a result and no settings. If it is a total, pass skip_footer=1"
            )
        if candidates is None:
            X = _settings(X, X[y.notna()], X[is_empty], target, notes)
            offered = X[is_empty]
        else:
            is_running |= is_empty
            source, X = _read_candidates(candidates, path, X, target, ignore, reading, notes)
            everything = _settings(pd.concat([X, source.values[[*X]]]), X[y.notna()], source.values, target, notes)
            X, offered = everything.iloc[: len(X)], everything.iloc[len(X) :]
            offered = offered[~_is_among(offered, X, everything)]
            if offered.empty:
                raise ValueError(f"there are no candidates: {path.name} has every row of {candidates.name}")
        if is_running.any():
            notes.append(f"Taken to be still running: {is_running.sum():,}.")
        return cls(X[y.notna()], y.dropna(), X[is_running], offered, source, notes)

    def suggest(self, count: int, goal: str, *, task: str = "auto", **settings: object) -> pd.DataFrame:
        """Return the chosen candidates' predictions, in order. ``settings`` are a regressor's."""
        checks.one_of("task", task, ("auto", "regression", "classification"))
        task = task if task != "auto" else infer_task(self.y) if goal == "learn" else "regression"
        options: Fields = {name: value for name, value in settings.items() if value is not None}
        if task == "classification" and (goal != "learn" or "bounds" in options):
            raise ValueError("classes have no order, so pass --goal learn, and no --bounds")
        if task == "regression" and not types.is_numeric_dtype(self.y.infer_objects()):
            raise ValueError(f"{self.y.name!r} must hold numbers to have a {goal}; it has {self.y.iloc[0]!r}")
        if task == "regression":
            # Rows are numbered as the reader's own errors number them.
            numbered = self.y.reindex(range(-1, self.y.index.max() + 1)).to_numpy(float, na_value=np.nan)
            refuse_wild(numbered, repr(self.y.name), check_bounds(options.get("bounds")))
        estimator = (VDUQRegressor if task == "regression" else VDUQClassifier)(**options).fit(self.X, self.y)
        chosen = self.candidates.iloc[estimator.suggest(self.candidates, count, goal=goal, pending=self.running)]
        found = prediction_table(estimator, chosen).drop(columns=["sd", "epistemic sd"], errors="ignore")
        if self.y.nunique() == 1:
            self.notes.append("All the results are equal, so these only spread out, and have no interval or chance.")
            return found[["prediction"]]
        if "lower 90%" in found and found["lower 90%"].min() < 0 <= self.y.min():
            self.notes.append("Some intervals reach below zero. If no result can, pass --bounds 0 inf.")
        if isinstance(estimator, VDUQRegressor) and goal != "learn":
            found["chance of best"] = estimator.chance_of_best(chosen, goal=goal)
        return found


def holds_results(path: Path, target: str, pending: str | None, reading: Fields) -> bool:
    """Say whether somebody may have typed results into an earlier list of suggestions."""
    try:
        cells = read_both(path, parsed=[], sep=reading["sep"]).cells
    except ValueError:
        return True
    # The added columns come last, so any after them is the user's.
    if not _is_added(cells.columns[-1]):
        return True
    return _has_results(cells, target, pending)


def _read_candidates(
    path: Path, results: Path, X: pd.DataFrame, target: str, ignore: Sequence[str], reading: Fields, notes: list[str]
) -> tuple[Table, pd.DataFrame]:
    """Return a file of candidates, and the results' settings ``X`` without any run numbers that it lacks."""
    parsed = [name for name, column in X.items() if not _holds_labels(column)]
    source = read_both(path, parsed=parsed, **reading | {"text_columns": []})
    X = X.drop(columns=[name for name in X if name not in source.values and _names_runs(name)])
    if missing := [name for name in X if name not in source.values]:
        raise ValueError(f"{path.name} lacks the column {missing[0]!r}; add it, or pass --ignore")
    if unknown := [name for name in source.values if name not in (*X, target, *ignore)]:
        notes.append(f"Left out {str(unknown)[1:-1]}, which is no setting in {results.name}.")
    if _has_results(source.cells, target, None):
        raise ValueError(f"{path.name} has values in {target!r}; move any results to {results.name}")
    return source, X


def _is_added(name: str) -> bool:
    return name.replace(" (vduq)", "") in _ADDED or name.startswith("probability of ")


def _has_results(cells: pd.DataFrame, target: str, pending: str | None) -> bool:
    typed = cells.get(target, pd.Series()).dropna().astype(str).str.strip()
    return bool(parse_column(typed.astype(object), na_values=[pending or ""]).notna().any())


def _settings(
    table: pd.DataFrame, finished: pd.DataFrame, candidates: pd.DataFrame, target: str, notes: list[str]
) -> pd.DataFrame:
    """Return the columns that describe an experiment beforehand, judged by all the rows and not by the few results."""
    if candidates.empty:
        raise ValueError(f"there are no candidates: add rows whose {target!r} is empty, or name a file of them")
    found = {}
    for name, column in table.items():
        if candidates[name].isna().all():
            notes.append(f"Left out {name!r}, which no candidate has.")
        elif names_its_rows(column) or _counts_runs(column):
            notes.append(f"Left out {name!r}, which only names or numbers the rows.")
        elif (share := candidates[name].notna().mean()) < finished[name].notna().mean() - 0.5:
            raise ValueError(
                f"column {name!r} is empty for {1 - share:.0%} of the candidates. If it is measured, and not set, pass "
                "--ignore; else fill it in"
            )
        else:
            found[name] = column.astype("category") if _holds_labels(column) else column
    if not found:
        raise ValueError("no column describes the candidates; add their settings, such as a temperature or a solvent")
    notes.append(f"Settings: {str([*found])[1:-1]}.")
    if gaps := [name for name, column in found.items() if column.isna().any()]:
        notes.append(f"Empty cells of {str(gaps)[1:-1]} count as unknown, and not as the value above.")
    return pd.DataFrame(found)


def _holds_labels(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) or types.infer_dtype(column) in (
        "string",
        "mixed",
        "mixed-integer",
    )


def _names_runs(name: object) -> bool:
    return {*words_of(name)[-1:]} <= _RUN_WORDS


def _counts_runs(column: pd.Series) -> bool:
    """Say whether a column is named as a run's number, and holds each of 1, 2, 3 and so on once, in any order."""
    is_serial = types.is_integer_dtype(column) and column.is_unique and np.ptp(column) == len(column) - 1
    return is_serial and _names_runs(column.name)


def _is_among(rows: pd.DataFrame, others: pd.DataFrame, everything: pd.DataFrame) -> np.ndarray:
    """Say which rows have the settings of one of the others, however those were typed."""
    columns = read_columns(everything)
    own, known = (
        pd.util.hash_pandas_object(pd.DataFrame(cells_of(columns, each) + 0.0), index=False) for each in (rows, others)
    )
    return own.isin(known).to_numpy()
