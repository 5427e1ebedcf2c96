"""A claim, and the rules that turn runs into a verdict."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd
from pandas.api import types
from scipy import stats

# Returns one method's metrics on one problem, with a row per seed, or raises NotAtThisScaleError.
Runs = Callable[[str, str], pd.DataFrame]
REPRODUCED_SHARE, REFUTED_SHARE = 0.9, 0.3
LEVEL = 0.9
ONE_RUN, PREMISE_FAILS = "no verdict from one run", "premise not shown"


class NotAtThisScaleError(LookupError):
    """A scale leaves out a method that a claim needs, so a smaller one must judge it."""


@dataclass(frozen=True)
class Test:
    """How a claim is checked.

    Attributes:
        study: Whose records it reads.
        shown_in: The label of the book's figure or table that shows them.
        rule: The check, in words.
        holds: A value for each seed. For a comparison it is the paired difference, positive where the claim holds.
            For a threshold it says whether that is met.
        ours: The values to print.
        shown_apart: For each scale whose records have a table of their own, its label.
    """

    study: str
    shown_in: str
    rule: str
    holds: Callable[[Runs], pd.Series]
    ours: Callable[[Runs], str]
    needs_paper_scale: bool = True
    shown_apart: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Claim:
    """Something that a source shows or states. ``premise`` is the statement of an earlier claim that it rests on."""

    where: str
    statement: str
    published: str
    test: Test
    premise: str | None = None


def redrawn(
    chapter: str, figure: str, rule: str, holds: Callable[[pd.DataFrame], pd.Series], *shown: str, digits: int = 2
) -> Test:
    """Return the test of a picture, on the numbers that its chapter records with other seeds."""
    return Test(
        "demonstrations",
        figure,
        rule,
        lambda runs: holds(runs(chapter, "defaults")),
        lambda runs: " against ".join(spread(runs(chapter, "defaults")[name], digits) for name in shown),
    )


def verdict(holds: pd.Series, *, full_scale: bool) -> str:
    """Return the verdict for paired differences, or for a threshold that was met in these seeds."""
    if len(holds) < 2:
        return ONE_RUN
    if types.is_bool_dtype(holds):
        reproduced, refuted = holds.mean() >= REPRODUCED_SHARE, holds.mean() <= REFUTED_SHARE
    else:
        low, high = interval(holds)
        reproduced, refuted = low > 0, high < 0
    if reproduced:
        return "reproduced" if full_scale else "reproduced at smaller scale"
    return "not reproduced" if refuted else "inconclusive"


def interval(differences: pd.Series) -> tuple[float, float]:
    """Return Student's interval for the mean of paired differences."""
    reach = stats.t.ppf((1 + LEVEL) / 2, len(differences) - 1) * differences.sem()
    return differences.mean() - reach, differences.mean() + reach


def evidence(holds: pd.Series) -> str:
    """Say in a few words what a verdict rests on."""
    if len(holds) < 2:
        return ""
    if types.is_bool_dtype(holds):
        return f"{holds.sum()} of {len(holds)}"
    low, high = (f"{float(f'{end:.2g}'):+g}" for end in interval(holds))
    return f"{low} to {high}, {len(holds)} pairs"


def spread(values: pd.Series, digits: int = 2) -> str:
    """Format the mean and, if there are several seeds, the standard deviation over them."""
    return f"{values.mean():.{digits}f}" + (f" ± {values.std():.{digits}f}" if len(values) > 1 else "")


def gap(first: pd.Series, second: pd.Series) -> pd.Series:
    """Return ``first - second`` for the seeds that both have."""
    return (first - second).dropna()
