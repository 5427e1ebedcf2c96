"""From the stored records to each claim's verdict."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import pandas as pd

from vduq._utils.files import PathLike
from vduq.experiments.paths import stored_results
from vduq.experiments.records import Record, find_results_dir, read_record
from vduq.experiments.runner import MissingRecordsError, load_records, scales_of
from vduq.experiments.scorecard import causal_claims, image_claims, toy_claims, vadam_claims
from vduq.experiments.scorecard.claim import PREMISE_FAILS, Claim, NotAtThisScaleError, grounds, summarised, verdict
from vduq.experiments.summary import to_frame

SOURCES = {
    "The vDUQ paper": [*toy_claims.CLAIMS, *image_claims.CLAIMS, *causal_claims.CLAIMS],
    "The Vadam talk": vadam_claims.CLAIMS,
}
NOT_RUN = "not run"


@dataclass(frozen=True)
class Finding:
    """A claim as judged. ``sides`` and ``holds`` have a row for each seed that all sides share."""

    source: str
    claim: Claim
    verdict: str
    sides: pd.DataFrame
    holds: pd.Series
    scale: str = ""
    grounds: str = ""

    @property
    def ours(self) -> list[str]:
        """Each side's name and mean."""
        return [f"{name}: {summarised(values, self.claim.test)}" for name, values in self.sides.items()]


def findings(results_dir: PathLike | None = None) -> list[Finding]:
    """Judge every claim, at the largest scale that runs its methods and whose records are complete."""

    @cache
    def largest_first(study: str) -> dict[str, pd.DataFrame]:
        if study == "benchmarks":
            return _timings(results_dir)
        frames = {}
        for scale in reversed(scales_of(study)):
            with suppress(MissingRecordsError):
                frames[scale] = _with_arrays(load_records(study, scale, results_dir))
        return frames

    found: dict[str, Finding] = {}
    for source, claims in SOURCES.items():
        for claim in claims:
            finding = _judge(source, claim, largest_first(claim.test.study))
            if claim.premise and not found[claim.premise].verdict.startswith(("reproduced", NOT_RUN)):
                finding = replace(finding, verdict=PREMISE_FAILS, grounds="")
            found[claim.statement] = finding
    return list(found.values())


def verdicts(results_dir: PathLike | None = None) -> pd.DataFrame:
    """Return the scorecard as a table, with one row per claim."""
    return pd.DataFrame(
        {
            "source": each.source,
            "where": each.claim.where,
            "claim": each.claim.statement,
            "published": each.claim.published,
            "verdict": each.verdict,
            "seeds": each.grounds,
            "ours": "; ".join(each.ours),
            "scale": each.scale,
            "rule": each.claim.test.rule,
            "page": f"#{each.claim.label}",
        }
        for each in findings(results_dir)
    )


def _with_arrays(records: list[Record]) -> pd.DataFrame:
    """Return the runs' metrics and arrays. An array that shares its name with a metric is that metric's curve."""
    return to_frame(records).join(pd.DataFrame([record.arrays for record in records]), rsuffix="_curve")


def _timings(results_dir: PathLike | None) -> dict[str, pd.DataFrame]:
    """Return the CPU benchmark of the wide network as a study whose seeds are its rounds."""
    path = (find_results_dir(results_dir) if results_dir else stored_results()) / "benchmarks" / "wide_resnet-cpu.json"
    if not path.exists():
        return {}
    rounds = pd.DataFrame(read_record(path).arrays).rename_axis("seed").reset_index()
    return {"book": rounds.assign(problem="wide_resnet", method="cpu")} if len(rounds) else {}


def _judge(source: str, claim: Claim, frames: dict[str, pd.DataFrame]) -> Finding:
    test = claim.test
    for scale, frame in frames.items():
        with suppress(NotAtThisScaleError):
            sides = pd.DataFrame(test.sides(partial(_runs, frame))).dropna().sort_index()
            holds = test.holds(*(values for _, values in sides.items()))
            outcome = verdict(holds, full_scale=scale == "paper" or not test.needs_paper_scale, margin=test.margin)
            return Finding(source, claim, outcome, sides, holds, scale, grounds(holds, test))
    return Finding(source, claim, NOT_RUN, pd.DataFrame(), pd.Series())


def _runs(frame: pd.DataFrame, problem: str, method: str) -> pd.DataFrame:
    found = frame[(frame.problem == problem) & (frame.method == method)]
    if found.empty:
        raise NotAtThisScaleError(f"no run of {method} on {problem}")
    return found.set_index("seed")
