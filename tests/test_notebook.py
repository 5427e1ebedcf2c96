import pytest

from vduq.notebook import check_parameters, output_path, rules


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (rules.seed, 0, [-1, 1.5, "0", True]),
        (rules.at_least(2, 5), 5, [1, 6, "[4,4]"]),
        (rules.positive, 1, ["1e-4", 0, float("nan")]),
        (rules.fraction, 0.9, [90, 1]),
        (rules.flag, False, ["false", 0]),
        (rules.kernel, "rq", ["RBF", 1]),
        (rules.device, "cpu", ["gpu", "cuda:99"]),
        (rules.text, "", [2024]),
    ],
)
def test_rules_name_the_parameter(rule, good, bad):
    check_parameters({"thing": good}, thing=rule)
    for value in bad:
        with pytest.raises(ValueError, match="^thing must"):
            check_parameters({"thing": value}, thing=rule)


def test_only_the_latest_injected_cell_counts():
    history = ["# Parameters\nsede = 1\n", "other = 2", "# Parameters\nseed = 1\nPAPERMILL_OUTPUT_PATH = 'a'\n"]
    check_parameters({"In": history, "seed": 1}, seed=rules.seed)
    with pytest.raises(ValueError, match="unknown parameter 'sede'"):
        check_parameters({"In": history[:2], "seed": 1}, seed=rules.seed)


def test_a_report_never_replaces_an_input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert output_path("report", "out.csv", "out.csv", "").resolve() == tmp_path / "report" / "out.csv"
    with pytest.raises(ValueError, match="output_dir holds an input file named out.csv"):
        output_path("report/..", "out.csv", "other.csv", str(tmp_path / "out.csv"))
