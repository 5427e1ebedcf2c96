"""Targets that are codes for a gap, or mistakes. A few would sway a whole fit, and heavy tails must stay."""

import math
import re
from collections.abc import Sequence

import numpy as np

Bounds = tuple[float, float]
_MOST_WILD_SHARE, _FEWEST_OTHERS, _LEAST_JUMP = 0.2, 5, 10.0
# A Pareto tail would leave such a gap with a probability below the exponential of minus this.
_SURPRISE = 7.0
_DIGIT_CODES, _FEWEST_REPEATS, _MOST_CODES = (7, 8, 9), 3, 3


def check_bounds(bounds: Sequence[float | None] | None) -> Bounds | None:
    """Return the lowest and the highest value that the owner says a target can take."""
    if bounds is None:
        return None
    if np.asarray(bounds).shape != (2,):
        raise ValueError(f"bounds must be a pair, such as (0, 100) or (0, None); got {bounds!r}")
    low, high = (end if each is None else float(each) for each, end in zip(bounds, (-math.inf, math.inf), strict=True))
    if not low < high:
        raise ValueError(f"bounds must rise; got {bounds!r}")
    return low, high


def refuse_wild(values: np.ndarray, name: str, bounds: Bounds | None, usual: Bounds | None = None) -> None:
    """Refuse a value outside the ``bounds``, or else outside the ``usual`` range, or else cut off from the rest."""
    known = values[~np.isnan(values)]
    low, high = bounds or usual or (max(-_tamest(-known), _above_negative_codes(known)), _tamest(known))
    if (wild := (values < low) | (values > high)).any():
        others = f" and {wild.sum() - 1:,} more" if wild.sum() > 1 else ""
        found = f"{name} is {values[wild][0]:g} in row {wild.argmax()}{others}"
        if bounds:
            raise ValueError(f"{found}, outside the bounds ({low:g}, {high:g})")
        raise ValueError(
            f"{found}, far from all the others. If that marks a gap, drop those rows, or list it in "
            "na_values. If it is real, state what the target can be, as in bounds=(-inf, inf)"
        )


def _above_negative_codes(values: np.ndarray) -> float:
    """Return 0 if the only negative values are a few repeated whole numbers that stand apart from the rest."""
    codes, others = np.unique(values[values < 0]), values[values >= 0]
    levels = np.unique(others)
    repeated = len(values) - len(others) > len(codes) and len(others) > len(values) / 2
    if not repeated or len(codes) > _MOST_CODES or (codes % 1).any() or len(levels) < 2:
        return -math.inf
    jump = np.diff([*codes, levels[0]]).max()
    return 0.0 if jump > max(others.std(), 2 * np.median(np.diff(levels)), 2) else -math.inf


def _tamest(values: np.ndarray) -> float:
    """Return a value below a row of nines, or below any jump that the upper tail cannot explain (Hill, 1975)."""
    distinct = np.unique(values)[::-1]
    if len(distinct) > _FEWEST_OTHERS and re.fullmatch(r"9{2,}(\.9+)?", f"{distinct[0]:.12g}"):
        stands_apart = distinct[0] - distinct[1] > distinct[1] - distinct[-1]
        if stands_apart or distinct[1] <= 0:
            return float(distinct[1])
    # Surveys mark gaps with a single digit too. One such value could be a count's tail, but not several alike.
    if len(distinct) > 2 and distinct[0] in _DIGIT_CODES and (values == distinct[0]).sum() >= _FEWEST_REPEATS:
        others = distinct[distinct < min(_DIGIT_CODES)]
        if len(others) > 1 and distinct[-len(others) - 1] - others[0] > np.ptp(others):
            return float(others[0])
    if len(values) <= _FEWEST_OTHERS:
        return math.inf
    offsets = values - np.median(values)
    most = max(1, int(_MOST_WILD_SHARE * len(values)))
    # Where one side has few values, the other shows what an ordinary distance is.
    reaches = np.sort(
        offsets[offsets > 0] if (offsets > 0).sum() > most + _FEWEST_OTHERS else np.abs(offsets[offsets != 0])
    )
    logs = np.log(reaches[::-1])
    for count in np.flatnonzero(-np.diff(logs[: most + 1]) > math.log(_LEAST_JUMP))[::-1] + 1:
        rest = logs[count : count + max(_FEWEST_OTHERS, (len(logs) - count) // 4)]
        usual = max(1e-9, float((rest - rest[-1]).sum()))
        if (
            len(rest) >= _FEWEST_OTHERS
            and (len(rest) - 1) * math.log1p(count * (logs[count - 1] - rest[0]) / usual) > _SURPRISE
        ):
            return float(np.median(values) + _LEAST_JUMP * math.exp(rest[0]))
    return math.inf
