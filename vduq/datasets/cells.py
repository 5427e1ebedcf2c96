"""What a column of text really holds: numbers, dates or words."""

import re
from collections.abc import Collection

import pandas as pd

MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"})
# A number as people write it: with a sign, a currency, grouped digits, a per cent sign or a short unit.
_LIKE_A_NUMBER = r"[-+−(]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?(?:\s?[-%$€£¥)]|\s[^\W\d]{1,3})?"
_TIME = r"(?:[T\s]\d{1,2}:\d{2}.*)?"
_ISO_DATE = r"\d{4}[-/]\d{1,2}[-/]\d{1,2}" + _TIME
_OTHER_DATE = r"(?:\d{1,2}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})" + _TIME


class CellError(ValueError):
    """A column that is mostly numbers or dates has a cell that is not.

    Attributes:
        cause: ``"date order"``, ``"comma"``, ``"first row"`` or ``"odd cell"``.
    """

    def __init__(self, message: str, cause: str = "odd cell") -> None:
        super().__init__(message)
        self.cause = cause


def parse_column(
    column: pd.Series,
    *,
    decimal: str = ".",
    thousands: str | None = None,
    date_format: str | None = None,
    na_values: Collection[str] = (),
) -> pd.Series:
    """Return a column of strings as booleans, or as numbers or dates if at least half look so, and otherwise as it is.

    Marks such as ``NA`` are gaps among numbers and dates, but may be real words elsewhere.

    Raises:
        CellError: If only some of the cells can be converted.
    """
    text = column.str.strip()
    text = text.mask(text.isin(["", *na_values]))
    present = text.mask(text.str.lower().isin(MISSING_MARKS))
    distinct = pd.Series(present.dropna().unique(), dtype=object)
    if distinct.empty:
        return present.astype(float) if text.isna().all() else text
    if distinct.str.lower().isin(["true", "false"]).all():
        truth = present.str.lower() == "true"
        return truth.astype("boolean").mask(present.isna()) if present.hasnans else truth

    def mostly(pattern: str) -> bool:
        return present.isin(distinct[distinct.str.fullmatch(pattern)]).sum() >= present.count() / 2

    if mostly(_ISO_DATE) or mostly(_OTHER_DATE):
        layout = "ISO8601" if mostly(_ISO_DATE) else date_format
        if layout is None:
            raise CellError(f"column {column.name!r} holds dates such as {distinct[0]!r}", "date order")
        dates = pd.to_datetime(present, format=layout, errors="coerce", utc=True).dt.tz_localize(None)
        return _complete(dates, present, "dates")
    if not mostly(_LIKE_A_NUMBER):
        return text
    digits = present.str.replace("−", "-")
    if thousands:
        digits = digits.str.replace(rf"(?<=\d){re.escape(thousands)}(?=\d{{3}}(?!\d))", "", regex=True)
    if decimal != ".":
        digits = digits.mask(digits.str.contains(".", regex=False, na=False), "?").str.replace(decimal, ".")
    numbers = _complete(pd.to_numeric(digits, errors="coerce"), present, "numbers")
    # to_numeric is fast but may miss a float's last digit.
    return digits.astype(float) if numbers.dtype.kind == "f" else numbers


def _complete(converted: pd.Series, present: pd.Series, kind: str) -> pd.Series:
    failed = (converted.isna() & present.notna()).to_numpy()
    if not failed.any():
        return converted
    row = int(failed.argmax())
    value = present.iloc[row]
    cause = "first row" if row == 0 and failed.sum() == 1 else "odd cell"
    if kind == "numbers" and re.fullmatch(r"[-+]?[\d.\s]*,[\d.,]+", value):
        cause = "comma"
    raise CellError(f"column {present.name!r} looks like {kind}, but its row {row + 1} holds {value[:40]!r}", cause)
