"""Reading your own table."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from vduq import checks
from vduq.datasets.cells import CellError, parse_column
from vduq.files import PathLike

MAX_COLUMNS = 2000
_TOTAL_LABEL = r"(?i)(grand )?(totals?|sum|average|mean):?"
_LAYOUT_REMEDY = (
    "If a title stands above the header, pass its line count as skip_rows; if the separator is wrong, pass sep"
)
_REMEDIES = {
    "date order": "Say which part is the day, for example with date_format='%d/%m/%Y'",
    "comma": "For a decimal comma pass decimal=','; for one that groups digits, thousands=','",
    "first row": "If that is a row of units, pass units_row=True; if it marks a gap, list it in na_values",
    "odd cell": "If it marks a gap, list it in na_values; if it groups digits, pass thousands; else correct it",
}


def read_table(
    path: PathLike,
    *,
    sep: str | None = None,
    encoding: str = "utf-8",
    decimal: str = ".",
    thousands: str | None = None,
    date_format: str | None = None,
    skip_rows: int = 0,
    skip_footer: int | None = None,
    units_row: bool = False,
    header: bool | None = None,
    na_values: Collection[str] = (),
    text_columns: Collection[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV or Parquet file of up to 2,000 columns.

    The separator, a byte-order mark, Windows line ends and blank rows need no option. Anything ambiguous is an
    error that names the option which settles it. The options apply to text files.

    Args:
        path: The file. It is Parquet if it ends in ``.parquet`` or ``.pq``.
        sep: The separator, if pandas misjudges it.
        encoding: Such as ``"cp1252"`` or ``"utf-16"``.
        decimal: ``"."`` or ``","``.
        thousands: The character that groups digits.
        date_format: A ``strftime`` pattern, for dates that do not start with the year.
        skip_rows: Lines of title above the header.
        skip_footer: Rows of totals or notes at the end. By default there must be none, and a last row labelled
            as a total is refused.
        units_row: Skip the row below the header.
        header: Whether the first row holds names. By default it must, and one of numbers is refused.
        na_values: Further texts that mark a gap.
        text_columns: Columns to take as categories, whatever they look like. The file need not have them all.

    Raises:
        ValueError: If the file is ambiguous, or a column of numbers has a cell that is not one.
    """
    checks.one_of("decimal", decimal, (".", ","))
    checks.whole_number("skip_rows", skip_rows, minimum=0)
    checks.whole_number("skip_footer", skip_footer or 0, minimum=0)
    checks.flag("units_row", units_row)
    path = Path(path).expanduser()
    text_columns, na_values = ([each] if isinstance(each, str) else list(each) for each in (text_columns, na_values))
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
            check_width(frame.shape[1])
            # A stored index is a column if it has a name, and otherwise only row numbers.
            frame = frame.reset_index(drop=not any(frame.index.names))
            return frame.astype({name: "category" for name in text_columns if name in frame})
        frame = _name_columns(_read_cells(path, sep, encoding, skip_rows, skip_footer), header, units_row)
        options = {"decimal": decimal, "thousands": thousands, "date_format": date_format, "na_values": na_values}
        columns = {
            name: column.mask(column.isin(["", *na_values])).astype("category")
            if name in text_columns
            else parse_column(column, **options)  # type: ignore[arg-type]
            for name, column in frame.items()
        }
    except CellError as error:
        remedy = f"{_REMEDIES[error.cause]}. To keep the column as text, list it in text_columns"
        raise ValueError(f"{path.name}: {error}. {remedy}") from None
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    return pd.DataFrame(columns)


def split_target(frame: pd.DataFrame, target: str, ignore: Sequence[str] = ()) -> tuple[pd.DataFrame, pd.Series]:
    """Return the input columns and the target column. An unknown name lists the columns that there are."""
    require_columns(frame, [target], "target")
    require_columns(frame, ignore, "ignore")
    return frame.drop(columns=[target, *ignore]), frame[target]


def require_columns(frame: pd.DataFrame, names: Collection[str], argument: str) -> None:
    """Require the columns that ``argument`` names."""
    for name in names:
        if name not in frame.columns:
            found = ", ".join(map(repr, frame.columns))
            raise ValueError(f"{argument} names the column {name!r}, but the columns are {found}")


def check_width(columns: int) -> None:
    """Refuse a table that is past the limit on columns."""
    if columns > MAX_COLUMNS:
        raise ValueError(f"the table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def _read_cells(path: Path, sep: str | None, encoding: str, skip_rows: int, skip_footer: int | None) -> pd.DataFrame:
    """Return every cell as stripped text, without blank rows and columns."""
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"it is not {encoding} text ({error}). Pass its encoding, such as encoding='cp1252' or 'utf-16', "
            "or save it as CSV in UTF-8"
        ) from None
    body = io.StringIO(text.split("\n", skip_rows)[-1].lstrip("\n "))
    try:
        with pd.read_csv(
            body, sep=sep, engine="python", header=None, dtype=str, na_filter=False, iterator=True
        ) as rows:
            first = rows.read(1)
            check_width(first.shape[1])
            cells = pd.concat([first, *rows], ignore_index=True)
    except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
        raise ValueError(f"it is empty, or its rows do not form a table ({error}). {_LAYOUT_REMEDY}") from None
    cells = cells.map(str.strip, na_action="ignore")
    cells = cells[cells.fillna("").ne("").any(axis=1)]
    cells = cells.iloc[: len(cells) - (skip_footer or 0)]
    last = cells.iloc[-1].dropna() if len(cells) > 2 else pd.Series(dtype=str)
    totals = [column for column, text in last.items() if re.fullmatch(_TOTAL_LABEL, text)]
    if skip_footer is None and any((cells[column].iloc[1:] == last[column]).sum() == 1 for column in totals):
        raise ValueError("its last row looks like a total. Pass skip_footer=1 to drop it, or skip_footer=0 to keep it")
    cells = cells.loc[:, cells.fillna("").ne("").any()]
    short = cells.isna().any(axis=1).to_numpy()
    if short.any():
        found = cells.iloc[short.argmax()].dropna()
        raise ValueError(
            f"the row that starts {''.join(found[:1])[:40]!r} has {len(found)} of {cells.shape[1]} cells. "
            f"If it is a closing note or was cut short, pass skip_footer=1. {_LAYOUT_REMEDY}"
        )
    return cells


def _name_columns(cells: pd.DataFrame, header: bool | None, units_row: bool) -> pd.DataFrame:
    if len(cells) < 1 + (header is not False) + units_row:
        raise ValueError("it has no rows of data")
    if header is False:
        return cells.set_axis([f"column_{number + 1}" for number in range(cells.shape[1])], axis=1).reset_index(
            drop=True
        )
    names = cells.iloc[0]
    # Only the first column may be nameless: that is how pandas and R write their row labels.
    if (names.iloc[1:] == "").any():
        raise ValueError(f"its first row does not name every column. {_LAYOUT_REMEDY}")
    if header is None and pd.to_numeric(names, errors="coerce").notna().mean() > 0.5:
        raise ValueError("its first row holds numbers. Pass header=False if that is data, or header=True if names")
    if names.duplicated().any():
        raise ValueError(f"two columns are named {names[names.duplicated()].iloc[0]!r}; rename one")
    return cells.iloc[1 + units_row :].set_axis([name or "row_label" for name in names], axis=1).reset_index(drop=True)
