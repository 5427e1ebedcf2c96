"""Comparing a few named things."""

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from vduq.plots.style import BLUE, plain, short


def named_bars(axes: Axes, values: pd.Series, *, name: str) -> None:
    """Draw a horizontal bar for each value, beside its label in the index. ``name`` says what is measured."""
    sns.barplot(x=values.to_numpy(), y=range(len(values)), orient="y", color=BLUE, saturation=1, ax=axes)
    axes.set_yticks(range(len(values)), map(short, values.index))
    axes.set(xlabel=plain(name))
