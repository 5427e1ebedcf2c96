"""What the paper says about treatment effects."""

import pandas as pd

from vduq.experiments.scorecard.claim import Claim, Runs, Test, gap
from vduq.experiments.studies.causal import PROBLEM_NAMES, PUBLISHED


def _error(values: pd.Series) -> str:
    return f"{values.mean():.2f} ± {values.sem():.2f}"


def _deferral_helps(problem: str) -> Claim:
    test = Test(
        "causal",
        "causal-table-2",
        "its √PEHE is lower after deferring by uncertainty",
        lambda runs: gap(runs(problem, "vduq").pehe_random, runs(problem, "vduq").pehe_uncertainty),
        lambda runs: ", ".join(_error(runs(problem, "vduq")[f"pehe_{each}"]) for each in ("random", "uncertainty")),
    )
    statement = f"On {PROBLEM_NAMES[problem]}, vDUQ's uncertainty defers better than chance"
    return Claim("Table 2", statement, "{:.2f}, {:.2f}".format(*PUBLISHED[problem]["vduq"]), test)


def _beats(problem: str, where: str, others: str, rivals: list[str]) -> Claim:
    def best_rival(runs: Runs) -> pd.Series:
        return min((runs(problem, name).pehe_uncertainty for name in rivals), key=pd.Series.mean)

    def ours(runs: Runs) -> str:
        rival = best_rival(runs)
        return f"{_error(runs(problem, 'vduq').pehe_uncertainty.reindex(rival.index))} against {_error(rival)}"

    test = Test(
        "causal",
        "causal-table-2",
        "after deferring by uncertainty, its √PEHE is the lower",
        lambda runs: gap(best_rival(runs), runs(problem, "vduq").pehe_uncertainty),
        ours,
    )
    published = f"{PUBLISHED[problem]['vduq'][1]:.2f} against {min(PUBLISHED[problem][name][1] for name in rivals):.2f}"
    return Claim(where, f"On {PROBLEM_NAMES[problem]}, vDUQ improves on {others}", published, test)


CLAIMS = [
    *map(_deferral_helps, PUBLISHED),
    *(
        _beats(problem, "Table 2", "the best other method", [name for name in rows if name != "vduq"])
        for problem, rows in PUBLISHED.items()
    ),
    *(_beats(problem, "Section 5.4", "DKLITE", ["dklite"]) for problem in ("ihdp", "ihdp_cov")),
]
