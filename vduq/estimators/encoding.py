"""From a table in its own units to standardised numbers.

This does what a ``ColumnTransformer`` would, but its whole state is JSON, so a saved model needs no pickle.
"""

from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from vduq.datasets.cells import CellError, parse_column
from vduq.datasets.tables import check_width

MAX_CATEGORIES = 1000
MAX_ENCODED_COLUMNS = 5000
_ROWS_TO_TELL_AN_ID = 20
# A date is a trend, and a position in the year, the week and the day.
_PERIODS_IN_DAYS = (365.2425, 7.0, 1.0)
_LEAVE_OUT = "To leave it out, use X.drop(columns=[{0!r}]); if it holds categories, X.astype({{{0!r}: 'category'}})"


@dataclass
class _Column:
    """How one input column is encoded: ``kind`` is ``"number"``, ``"date"`` or ``"category"``."""

    kind: str
    levels: list[str] = field(default_factory=list)
    periods: list[float] = field(default_factory=list)
    fill: float = 0.0
    centre: float = 0.0
    scale: float = 1.0
    flags_gaps: bool = False

    @property
    def width(self) -> int:
        return (len(self.levels) if self.kind == "category" else 1 + 2 * len(self.periods)) + self.flags_gaps

    def encode(self, column: pd.Series) -> np.ndarray:
        if self.kind == "category":
            # An unseen category is all zeros: some way from each known one, and no nearer to any.
            values = pd.Index(self.levels, dtype=object).get_indexer(_labels(column))
            parts, gaps = [values[:, None] == np.arange(len(self.levels))], _labels(column).isna().to_numpy()
        else:
            values = _numbers(_parsed(column), self.kind)
            gaps = np.isnan(values)
            values = np.where(gaps, self.fill, values)
            angles = 2 * np.pi * values[:, None] / np.array(self.periods)
            parts = [(values[:, None] - self.centre) / self.scale, np.sin(angles), np.cos(angles)]
        return np.hstack([*parts, gaps[:, None]] if self.flags_gaps else parts, dtype=np.float64)


class TableEncoder:
    """Standardises numbers and dates, fills and flags their gaps, and gives each category a column."""

    def __init__(self, columns: list[_Column]) -> None:
        self.columns = columns

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        """Learn each column's kind, scale and categories."""
        check_width(frame.shape[1])
        encoder = cls([_fit_column(column) for _, column in frame.items()])
        width = sum(column.width for column in encoder.columns)
        if width > MAX_ENCODED_COLUMNS:
            raise ValueError(f"X needs {width:,} columns with one per category; the limit is {MAX_ENCODED_COLUMNS:,}")
        return encoder

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the rows as a float64 matrix."""
        return np.hstack([spec.encode(column) for spec, (_, column) in zip(self.columns, frame.items(), strict=True)])

    def to_json(self) -> list[dict[str, Any]]:
        """Return the state as plain values."""
        return [asdict(column) for column in self.columns]

    @classmethod
    def from_json(cls, state: list[dict[str, Any]]) -> Self:
        """Rebuild an encoder from :meth:`to_json`."""
        return cls([_Column(**column) for column in state])


def centre_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation, ignoring gaps. A constant column gets scale 1."""
    centre, spread = np.nanmean(values, 0), np.nanstd(values, 0)
    return centre, np.where(spread > 1e-13 * np.abs(centre), spread, 1.0)


def _fit_column(column: pd.Series) -> _Column:
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    column = column if declared else _parsed(column)
    if declared or _is_text(column):
        labels = _labels(column)
        levels = sorted(labels.dropna().unique())
        remedy = _LEAVE_OUT.format(column.name)
        if not declared and len(levels) >= max(_ROWS_TO_TELL_AN_ID, 0.9 * labels.count()):
            raise ValueError(f"column {column.name!r} has another text in almost every row, like an id. {remedy}")
        if len(levels) > MAX_CATEGORIES:
            raise ValueError(
                f"column {column.name!r} has {len(levels):,} categories, and the limit is {MAX_CATEGORIES:,}. "
                "Group the rare ones, or drop the column"
            )
        return _Column("category", levels, flags_gaps=bool(labels.isna().any()))
    kind = "date" if types.is_datetime64_any_dtype(column) else "number"
    values = _numbers(column, kind)
    known = values[~np.isnan(values)]
    if len(known) == 0:
        return _Column(kind)
    centre, scale = centre_and_scale(known)
    periods = [days for days in _PERIODS_IN_DAYS if kind == "date" and np.ptp(known) > days and np.ptp(known % days)]
    return _Column(kind, [], periods, float(np.median(known)), float(centre), float(scale), len(known) < len(values))


def _is_text(column: pd.Series) -> bool:
    return types.is_object_dtype(column) or types.is_string_dtype(column)


def _parsed(column: pd.Series) -> pd.Series:
    """Return a column of Python objects or text as the numbers or dates that it may really hold."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if not _is_text(column):
        return column
    held = types.infer_dtype(column, skipna=True)
    if held in ("date", "datetime", "datetime64"):
        return pd.to_datetime(column, utc=True)
    if held in ("empty", "boolean", "integer", "floating", "mixed-integer-float", "decimal"):
        return column.where(column.notna(), np.nan).astype(float)
    for value in () if held == "string" else column.dropna():
        if not isinstance(value, str | Real | np.bool_):
            raise TypeError(
                f"each cell of an argument must be a string or a number; column {column.name!r} has {value!r}"
            )
    try:
        return parse_column(column.astype(object).map(str, na_action="ignore"))
    except CellError as error:
        hints = {"comma": "Convert its decimal or grouping commas", "date order": "Convert it with pd.to_datetime"}
        hint = hints.get(error.cause, "Correct that cell")
        raise ValueError(f"{error}. {hint}. {_LEAVE_OUT.format(column.name)}") from None


def _numbers(column: pd.Series, kind: str) -> np.ndarray:
    if column.isna().all():
        return np.full(len(column), np.nan)
    if _is_text(column) or types.is_complex_dtype(column) or types.is_datetime64_any_dtype(column) != (kind == "date"):
        raise ValueError(f"column {column.name!r} must hold {kind}s; got {column.dropna().iloc[0]!r}")
    if kind == "date":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    values = column.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(values).any():
        raise ValueError(f"X must be finite, but column {column.name!r} is infinite in row {np.isinf(values).argmax()}")
    return values


def _labels(column: pd.Series) -> pd.Series:
    """Return categories as text, so that 1, 1.0 and "1" are the same one."""

    def label(value: Any) -> str | None:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip() or None

    return column.astype(object).map(label, na_action="ignore")
