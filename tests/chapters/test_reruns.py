"""Every chapter through papermill, and papermill as its users type it."""

import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest

import vduq
from tests.chapters.expectations import EXPECTATIONS
from tests.chapters.faults import FAULTS, problems_with
from tests.chapters.tiers import outputs, problems
from tests.experiments.test_scorecard import write_cifar10
from tests.support import with_data, with_weights
from tests.tables.test_encoding import messy
from tools.chapters import CHAPTERS, NOTEBOOKS, execute, read_committed
from vduq.notebook import recorded

pytestmark = pytest.mark.chapter


def papermill(folder, name, **parameters):
    flags = [word for key, value in parameters.items() for word in ("-p", key, str(value))]
    command = [sys.executable, "-m", "papermill", NOTEBOOKS / f"{name}.ipynb", "out.ipynb", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def succeeded(folder, name, **parameters):
    result = papermill(folder, name, **parameters)
    assert result.returncode == 0, result.stderr[-3000:]
    return nbformat.read(folder / "out.ipynb", as_version=4)


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_rerun_gives_the_chapters_numbers_and_figures(name, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for reader in EXPECTATIONS[name].data:
        with_data(getattr(vduq.datasets, reader))
    if EXPECTATIONS[name].pretrained:
        with_weights()
    assert problems(name, execute(read_committed(name))) == []


@pytest.mark.parametrize("name", CHAPTERS)
def test_the_cell_to_take_away_runs_alone_and_without_data(name, tmp_path, monkeypatch):
    monkeypatch.setenv("VDUQ_DATA", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if EXPECTATIONS[name].pretrained:
        with_weights()
    notebook = read_committed(name)
    (cell,) = [cell for cell in notebook.cells if "take-away" in cell.metadata.get("tags", ())]
    notebook.cells = [cell]
    assert {output.get("name") for output in outputs(execute(notebook))} == {"stdout"}


def test_a_report_on_a_trial_with_named_arms_and_gaps(tmp_path):
    generator = np.random.default_rng(0)
    age, arm = generator.uniform(20, 70, 150).round(1), generator.choice(["drug", "$sugar"], 150)
    pain = (arm == "drug") * (age - 45) / 5 + 0.2 * generator.standard_normal(150)
    table = pd.DataFrame({"id": [f"{n:03}" for n in range(150)], "age": age, "arm": arm, "$pain^$": pain})
    table.loc[3, "arm"], table.loc[4, "$pain^$"] = None, None
    table.to_csv(tmp_path / "trial.csv", sep=";", decimal=",", index=False)
    columns = {"treatment": "arm", "control": "$sugar", "outcome": "$pain^$", "ignore": "id"}
    succeeded(tmp_path, "causal", path="trial.csv", decimal=",", higher_is_better=False, **columns)
    written = pd.read_csv(tmp_path / "vduq_report" / "recommendations.csv", dtype={"id": str})
    assert written.id.tolist() == table.id.tolist()
    np.testing.assert_allclose(written.effect, (age - 45) / 5, atol=0.5)
    assert set(written.decision[age < 40]) <= {"treat", "defer"}
    assert set(written.decision[age > 50]) <= {"do not treat", "defer"} and (written.decision != "defer").mean() > 0.5


def test_a_training_parameter_trains_the_image_networks_afresh():
    with_data(vduq.datasets.cifar10), with_data(vduq.datasets.svhn)
    numbers = recorded(execute(read_committed("cifar10"), n_images=256, epochs=1))["numbers"]
    assert max(numbers["accuracy_softmax"], numbers["accuracy_vduq"]) < 0.4


def test_another_seed_keeps_the_stored_networks_and_the_medium_scale_is_shown():
    with_data(vduq.datasets.cifar10), with_data(vduq.datasets.svhn)
    numbers = recorded(execute(read_committed("cifar10"), seed=1, scale="medium"))["numbers"]
    assert numbers["accuracy_vduq"] > 0.8 and numbers["study_svhn_vduq"] == numbers["study_medium_svhn_vduq"]


def test_the_ablation_shows_a_scale_with_one_seed(tmp_path):
    write_cifar10(tmp_path, "gpu", vduq_free=0.7)
    chapter = execute(read_committed("spectral_batch_norm"), scale="gpu", results_dir=str(tmp_path))
    assert recorded(chapter)["numbers"]["study_auroc_vduq_free"] == pytest.approx(0.7)


def test_the_checks_go_red_without_the_spectral_constraint():
    assert "claim: largest_constant < 0.65 * 1.05" in problems_with(FAULTS["no_cap"], epochs=10)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_pionts": 20}, "unknown parameter 'n_pionts' (did you mean 'n_points'?)"),
        ({"spectral": "false"}, "spectral must be True or False; got 'false'"),
    ],
)
def test_a_bad_parameter_fails_by_name(tmp_path, parameters, message):
    result = papermill(tmp_path, "two_moons", **parameters)
    assert result.returncode != 0 and message in result.stderr


def test_a_report_on_a_messy_file_with_hostile_names(tmp_path):
    frame, price = messy(120)
    table = frame.assign(id=[f"house-{n}" for n in range(120)], sold=frame.sold.ffill().bfill())
    target = r"$\bad{price}$ <b>"
    table[target] = price.mask(np.arange(120) == 3)
    table.to_csv(tmp_path / "my.csv", sep=";", index=False, encoding="utf-8-sig")
    table[table.town == "NA"][:5].drop(columns=[target]).to_csv(tmp_path / "new.csv", index=False)
    succeeded(tmp_path, "your_data", path="my.csv", target=target, ignore="id", split_by="sold", predict_path="new.csv")
    written = pd.read_csv(tmp_path / "vduq_report" / "predictions.csv")
    new = table[table.town == "NA"][:5]
    assert written.id.tolist() == new.id.tolist()
    assert (written.prediction - price[new.index]).abs().median() < 5
    np.testing.assert_allclose(
        vduq.load(tmp_path / "vduq_report" / "model.vduq").predict(new[list(frame)]), written.prediction
    )


def test_a_report_on_grouped_classes_keeps_labels_as_text(tmp_path):
    x = np.linspace(-1, 1, 80)
    pd.DataFrame({"x": x, "shop": np.arange(80) % 8, "kind": np.where(x > 0, "<script>", "$a^$")}).to_parquet(
        tmp_path / "my.pq"
    )
    report = succeeded(tmp_path, "your_data", path="my.pq", target="kind", split_by="shop")
    pages = " ".join(output.get("data", {}).get("text/html", "") for output in outputs(report))
    assert "&lt;script&gt;" in pages and "<script>" not in pages and "tex2jax_ignore" in pages
    assert recorded(report)["numbers"]["test_rows"] == 20 and recorded(report)["numbers"]["headline"] >= 0.9
