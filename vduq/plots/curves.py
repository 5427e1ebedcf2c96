"""Curves that were measured several times."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from vduq.plots.style import plain

_DASHES = ("-", "--", "-.", ":")


def over_seeds(axes: Axes, x: Any, values: Any, label: str, *, spread: str = "range", **style: Any) -> None:
    """Draw the mean of ``values``, ``(seeds, len(x))``, in a band: their ``"range"``, or one ``"sem"`` either side."""
    values = np.asarray(values, dtype=float)
    mean, error = values.mean(0), values.std(0) / np.sqrt(max(1, len(values) - 1))
    low, high = {"range": (values.min(0), values.max(0)), "sem": (mean - error, mean + error)}[spread]
    # Dashes tell the curves apart without colour.
    style.setdefault("linestyle", _DASHES[len(axes.lines) % len(_DASHES)])
    (line,) = axes.plot(x, mean, label=plain(label), **style)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
