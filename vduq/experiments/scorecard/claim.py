"""A claim, and the one rule that turns runs into a verdict."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

# Returns one method's metrics on one problem, with a row per seed.
Runs = Callable[[str, str], pd.DataFrame]
REPRODUCED_SHARE, REFUTED_SHARE = 0.9, 0.3


@dataclass(frozen=True)
class Test:
    """How a claim is checked: ``holds`` says for each seed whether ``rule`` is met, and ``ours`` gives the values."""

    study: str
    chapter: str
    rule: str
    holds: Callable[[Runs], pd.Series]
    ours: Callable[[Runs], str]
    needs_paper_scale: bool = True


@dataclass(frozen=True)
class Claim:
    """Something that a source shows or states."""

    where: str
    statement: str
    published: str
    test: Test


def redrawn(chapter: str, rule: str, holds: Callable[[pd.DataFrame], pd.Series], *shown: str, digits: int = 2) -> Test:
    """Return the test of a picture, on the numbers that its chapter records with other seeds."""
    return Test(
        "demonstrations",
        chapter,
        rule,
        lambda runs: holds(runs(chapter, "defaults")),
        lambda runs: " against ".join(spread(runs(chapter, "defaults")[name], digits) for name in shown),
    )


def verdict(holds: pd.Series, *, full_scale: bool) -> str:
    """Return the verdict for a rule that was met in these seeds."""
    share = holds.mean()
    if share >= REPRODUCED_SHARE:
        return "reproduced" if full_scale else "reproduced at smaller scale"
    return "not reproduced" if share <= REFUTED_SHARE else "inconclusive"


def spread(values: pd.Series, digits: int = 2) -> str:
    """Format the mean and, if there are several seeds, the standard deviation over them."""
    return f"{values.mean():.{digits}f}" + (f" ± {values.std():.{digits}f}" if len(values) > 1 else "")


def gap(first: pd.Series, second: pd.Series) -> pd.Series:
    """Return ``first - second`` for the seeds that both have."""
    return (first - second).dropna()
