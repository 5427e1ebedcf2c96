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


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ([1.0] * 25 + [-1.0] * 5, "reproduced"),
        ([0.01] * 9 + [-5.0], "inconclusive"),
        ([-1.0, -1.1, -0.9], "not reproduced"),
        ([9.0], "no verdict from one run"),
        ([True], "no verdict from one run"),
    ],
)
def test_a_comparison_goes_by_the_size_of_its_differences(differences, expected):
    assert verdict(pd.Series(differences), full_scale=True) == expected


def test_a_claim_waits_for_its_premise(tmp_path):
    def found(loss_without_cap):
        for record in experiments.load_records("cifar10"):
            loss = {"vduq_momentum": 0, "vduq_free": loss_without_cap}.get(record.configuration["method"], 0.1)
            record.metrics["auroc_svhn_entropy"] = 0.9 - loss * (1 + record.seed / 100)
            record.write(records.record_path(tmp_path, "cifar10", record.study_version, record.configuration))
        return (
            scorecard.verdicts(tmp_path).set_index("claim").verdict["Normalising only the convolutions loses that gain"]
        )

    assert (found(0.1), found(-0.1)) == ("reproduced at smaller scale", "premise not shown")


def test_verdicts_follow_the_records(tmp_path):
    assert set(scorecard.verdicts(tmp_path).verdict) == {"not run"}
    for record in experiments.load_records("toy"):
        if record.configuration["method"] == "softmax":
            record.metrics["confidence_far"] = 0.5
        record.write(records.record_path(tmp_path, "toy", record.study_version, record.configuration))
    changed = scorecard.verdicts(tmp_path).query("verdict != @scorecard.verdicts().verdict and verdict != 'not run'")
    assert changed[["where", "verdict"]].to_numpy().tolist() == [["Figure 3a", "not reproduced"]]
