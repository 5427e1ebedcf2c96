"""The runs behind each verdict, as the book's chapters show them."""

from collections.abc import Sequence

import pandas as pd
from pandas.api import types

from vduq.experiments.scorecard.claim import LEVEL, summarised
from vduq.experiments.scorecard.judging import Finding

_MOST_SEEDS_LISTED = 10


def evidence(found: Sequence[Finding], chapter: str) -> str:
    """Return the markup that shows, for each claim of a chapter, every number that its verdict rests on."""
    own = [each for each in found if each.claim.test.chapter == chapter]
    if not own:
        raise ValueError(f"no claim is shown in {chapter!r}")
    opening = (
        "These are the stored runs behind the [scorecard](#scorecard-rules). A difference is positive where it favours "
        f"the claim, and its {LEVEL:.0%} interval decides."
    )
    return "\n\n".join([opening, *map(_card, own)])


def _card(finding: Finding) -> str:
    claim, test = finding.claim, finding.claim.test
    lines = [f":::{{admonition}} {claim.statement}", ":class: evidence", f":name: {claim.label}", ""]
    grounds = f" ({finding.grounds})" * bool(finding.grounds)
    lines += [f"**{finding.verdict.capitalize()}**{grounds}. Rule: {test.rule}.", ""]
    if claim.premise:
        lines += [f"It rests on the claim “{claim.premise}”.", ""]
    if len(finding.sides):
        lines += [*_table(finding), ""]
    lines.append(f"{_origin(finding)} Published: {claim.published} ({claim.where}). [Context](#{test.figure}).")
    return "\n".join([*lines, ":::"])


def _table(finding: Finding) -> list[str]:
    test, holds = finding.claim.test, finding.holds
    listed = len(holds) <= _MOST_SEEDS_LISTED

    def row(name: object, values: pd.Series, sign: str = "") -> str:
        shown = values if listed else values.quantile([0, 0.25, 0.5, 0.75, 1])
        each = ", ".join(f"{value:{sign}.{test.digits}f}" for value in shown)
        return f"| {name} | {summarised(values, test).replace(' ', '&nbsp;')} | {each} |"

    spread = {"std": " ± sd", "sem": " ± standard error"}[test.spread] * (len(holds) > 1)
    lines = [f"| Measure | Mean{spread} | {'Each seed' if listed else 'Least, quartiles, most'} |", "|---|---|---|"]
    lines += [row(name, values) for name, values in finding.sides.items()]
    return lines if types.is_bool_dtype(holds) else [*lines, row("difference", holds, "+")]


def _origin(finding: Finding) -> str:
    study, seeds = finding.claim.test.study, finding.sides.index
    if not len(seeds):
        return f"The `{study}` study lacks records."
    named = f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"seed {seeds[0]}"
    if study == "demonstrations":
        return f"This chapter, rerun with {named}. The text above has seed 0, and so other numbers."
    if study == "benchmarks":
        return f"The benchmark's {len(seeds)} alternating rounds take the place of seeds."
    return f"The `{study}` study at `{finding.scale}` scale, {named}."
