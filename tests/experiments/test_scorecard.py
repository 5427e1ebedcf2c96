from dataclasses import replace

import pandas as pd
import pytest

from tests.support import ROOT
from vduq import experiments
from vduq.experiments import records, scorecard
from vduq.experiments.scorecard import causal_claims
from vduq.experiments.scorecard.claim import verdict
from vduq.experiments.studies import cifar10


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


def test_a_margin_moves_the_line():
    losses = pd.Series([-0.5, -0.6, -0.4])
    found = [verdict(losses, full_scale=True, margin=margin) for margin in (0, 0.5, 1)]
    assert found == ["not reproduced", "inconclusive", "reproduced"]


def test_a_comparison_shows_both_sides_on_the_seeds_that_they_share():
    found = {each.claim.statement: each for each in scorecard.findings()}
    assert all(each.sides.shape[1] == 2 for each in found.values() if each.holds.dtype != bool)
    records = experiments.load_records("cifar10")
    ensemble = found["An ensemble of five detects SVHN better than softmax"]
    ours, theirs = (
        experiments.stacked(records, "auroc_svhn_entropy", "table1", name) for name in ("ensemble", "softmax")
    )
    assert len(theirs) > len(ours) == 3
    card = scorecard.evidence([ensemble], "cifar10")
    for values, style in ((ours, ".3f"), (theirs[:3], ".3f"), (ours - theirs[:3], "+.3f")):
        assert f"| {values.mean():.3f}&nbsp;" in card and ", ".join(format(each, style) for each in values) in card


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


def write_cifar10(folder, scale, **aurocs):
    """Write a whole scale from the stored numbers, with these methods' AUROCs changed."""
    stored = {record.configuration["method"]: record for record in experiments.load_records("cifar10")}
    for configuration in cifar10.configurations(scale):
        method, seed = configuration["method"], configuration["seed"]
        record = replace(stored[method], scale=scale, configuration=configuration, seed=seed)
        if method in aurocs:
            record.metrics |= dict.fromkeys(
                ["auroc_svhn_entropy", "auroc_svhn_distance"], aurocs[method] ** (1 + seed / 100)
            )
        record.write(records.record_path(folder, "cifar10", cifar10.VERSION, configuration))


def test_a_scale_with_few_methods_judges_only_their_claims(tmp_path):
    write_cifar10(tmp_path, "book", softmax=0.9, vduq=0.8, sngp=0.95)
    write_cifar10(tmp_path, "medium", softmax=0.96, vduq=0.99)
    table = scorecard.verdicts(tmp_path).set_index("claim")
    rows = table.loc[[f"{name} detects SVHN better than softmax" for name in ("vDUQ", "SNGP")]]
    assert rows.scale.tolist() == ["medium", "book"]
    assert set(rows.verdict) == {"reproduced at smaller scale"}


@pytest.mark.parametrize(
    ("tuned", "published", "expected"),
    [
        (0.7, 0.95, "reproduced at smaller scale"),
        (0.95, 0.7, "reproduced at smaller scale"),
        (0.7, 0.8, "not reproduced"),
    ],
)
def test_duq_is_judged_with_its_better_penalty(tmp_path, tuned, published, expected):
    write_cifar10(tmp_path, "book", softmax=0.9, duq=tuned, duq_published=published)
    assert scorecard.verdicts(tmp_path).set_index("claim").verdict["DUQ detects SVHN better than softmax"] == expected


def test_verdicts_follow_the_records(tmp_path):
    assert set(scorecard.verdicts(tmp_path).verdict) == {"not run"}
    for record in experiments.load_records("toy"):
        if record.configuration["method"] == "softmax":
            record.metrics["confidence_far"] = 0.5
        record.write(records.record_path(tmp_path, "toy", record.study_version, record.configuration))
    changed = scorecard.verdicts(tmp_path).query("verdict != @scorecard.verdicts().verdict and verdict != 'not run'")
    assert changed[["where", "verdict"]].to_numpy().tolist() == [["Figure 3a", "not reproduced"]]


def test_the_best_rival_is_chosen_on_the_replications_that_all_rivals_have():
    errors = {"vduq": [1.0] * 4, "cfr_mmd": [1.5, 1.5, 9.0, 9.0]}

    def runs(problem, method):
        return pd.DataFrame({"pehe_uncertainty": errors.get(method, [2.0, 2.0])})

    (claim,) = (
        each for each in causal_claims.CLAIMS if each.statement.startswith("On IHDP Cov., vDUQ improves on the")
    )
    sides = claim.test.sides(runs)
    assert {name: values.tolist() for name, values in sides.items()} == {
        "vDUQ": errors["vduq"],
        "BCFR-MMD": errors["cfr_mmd"],
    }
