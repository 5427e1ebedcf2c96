import pandas as pd
import pytest

from tests.support import ROOT
from vduq import experiments
from vduq.experiments import records, scorecard
from vduq.experiments.scorecard.claim import verdict


def test_the_committed_page_is_current():
    assert (ROOT / "book" / "scorecard.md").read_text(encoding="utf-8") == scorecard.render(), "run: make scorecard"


@pytest.mark.parametrize(
    ("seeds", "full_scale", "expected"),
    [
        (9, True, "reproduced"),
        (10, False, "reproduced at smaller scale"),
        (8, True, "inconclusive"),
        (4, True, "inconclusive"),
        (3, False, "not reproduced"),
    ],
)
def test_the_rule(seeds, full_scale, expected):
    assert verdict(pd.Series(range(10)) < seeds, full_scale=full_scale) == expected


def test_verdicts_follow_the_records(tmp_path):
    assert set(scorecard.verdicts(tmp_path).verdict) == {"not run"}
    for record in experiments.load_records("toy"):
        if record.configuration["method"] == "softmax":
            record.metrics["confidence_far"] = 0.5
        record.write(records.record_path(tmp_path, "toy", record.study_version, record.configuration))
    changed = scorecard.verdicts(tmp_path).query("verdict != @scorecard.verdicts().verdict and verdict != 'not run'")
    assert changed[["where", "verdict"]].to_numpy().tolist() == [["Figure 3a", "not reproduced"]]
