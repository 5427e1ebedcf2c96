"""The scorecard: each claim of the two sources, with a verdict computed from the stored records."""

from vduq.experiments.scorecard.page import render, verdicts

__all__ = ["render", "verdicts"]
