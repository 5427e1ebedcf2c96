"""What the paper says about treatment effects."""

import pandas as pd

from vduq.experiments.scorecard.claim import Claim, Runs, Sides, Test, first_lower
from vduq.experiments.studies.causal import NAMES, PROBLEM_NAMES, PUBLISHED


def _test(rule: str, sides: Sides) -> Test:
    return Test("causal", "causal", "causal-table-2", rule, sides, first_lower, spread="sem")


def _deferral_helps(problem: str) -> Claim:
    def sides(runs: Runs) -> dict[str, pd.Series]:
        found = runs(problem, "vduq")
        return {"by uncertainty": found.pehe_uncertainty, "at random": found.pehe_random}

    statement = f"On {PROBLEM_NAMES[problem]}, vDUQ's uncertainty defers better than chance"
    published = "{1:.2f} against {0:.2f}".format(*PUBLISHED[problem]["vduq"])
    return Claim("Table 2", statement, published, _test("its √PEHE is lower after deferring by uncertainty", sides))


def _beats(problem: str, where: str, others: str, rivals: list[str]) -> Claim:
    def sides(runs: Runs) -> dict[str, pd.Series]:
        # Replications differ far more than methods do, so the rivals are ranked on those that all of them have.
        errors = pd.DataFrame({name: runs(problem, name).pehe_uncertainty for name in rivals})
        best = str(errors.dropna().mean().idxmin())
        return {NAMES[name]: runs(problem, name).pehe_uncertainty for name in ("vduq", best)}

    errors = {name: pair[1] for name, pair in PUBLISHED[problem].items()}
    rival = min(rivals, key=errors.__getitem__)
    published = f"{errors['vduq']:.2f} against {NAMES[rival]}'s {errors[rival]:.2f}"
    test = _test("after deferring by uncertainty, its √PEHE is the lower", sides)
    return Claim(where, f"On {PROBLEM_NAMES[problem]}, vDUQ improves on {others}", published, test)


CLAIMS = [
    *map(_deferral_helps, PUBLISHED),
    *(
        _beats(problem, "Table 2", "the best other method", [name for name in rows if name != "vduq"])
        for problem, rows in PUBLISHED.items()
    ),
    *(_beats(problem, "Section 5.4", "DKLITE", ["dklite"]) for problem in ("ihdp", "ihdp_cov")),
]
