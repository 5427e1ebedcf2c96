"""Models of each kind of output learn, and survive saving and export."""

import pytest
import torch
from torch import nn

import vduq
from tests.architectures import UNet, sentences, text_loader, tiny_bert
from tests.support import assert_same_prediction, make_model, scramble
from tests.test_inputs import run_onnx
from vduq import metrics
from vduq.networks import ResidualMLP


def trained(features, x, y, tmp_path, field, fresh=None, epochs=30, **options):
    model = vduq.VDUQ.from_data(features, x, y, **options)
    vduq.fit(model, x, y, epochs=epochs, lr=0.01, progress=False)
    expected = model.predict(x)
    vduq.save(model, tmp_path / "model.vduq")
    assert_same_prediction(vduq.load(tmp_path / "model.vduq", features=fresh).predict(x), expected, atol=0)
    vduq.export(model, tmp_path / "model.onnx", x)
    found = run_onnx(tmp_path / "model.onnx", field, {"x": x})
    torch.testing.assert_close(found, getattr(expected, field), atol=1e-3, rtol=1e-3)
    return model, expected


def test_several_labels_a_row(tmp_path):
    x = torch.randn(400, 3)
    y = (x > torch.tensor([0, 1, -0.5])).long()
    _, prediction = trained(ResidualMLP(3, 16, 1), x, y, tmp_path, "probs", task="multilabel")
    assert prediction.probs.shape == (400, 3) and metrics.accuracy(prediction, y) > 0.95


def test_counts(tmp_path):
    x = 2 * torch.rand(600, 1) - 1
    rate = (1 + 2 * x[:, 0]).exp()
    y = torch.poisson(rate)
    _, prediction = trained(ResidualMLP(1, 16, 1), x, y, tmp_path, "mean", task="count")
    assert (prediction.mean / rate).log().abs().mean() < 0.15
    assert prediction.interval(0.9)[0].min() == 0 and 0.88 < metrics.coverage(prediction, y) < 0.99


def test_a_label_for_each_pixel(tmp_path):
    x = torch.randn(32, 1, 8, 6)
    y = (x[:, 0] > 0.5).long().masked_fill(torch.rand(32, 8, 6) < 0.2, -100)
    model, prediction = trained(UNet(), x, y, tmp_path, "probs", UNet(), task="classification", feature_axis=1)
    assert prediction.probs.shape == (32, 8, 6, 2) and prediction.entropy.shape == (32, 8, 6)
    assert model.num_data == (y >= 0).sum() and metrics.accuracy(prediction, y) > 0.93


def test_a_label_for_each_token_ignores_the_padding():
    def tagged(batch):
        return batch | {"labels": (batch["input_ids"] % 2).masked_fill(batch["attention_mask"] == 0, -100)}

    batches = [tagged(batch) for batch in text_loader(sentences(), 4)]
    loader = torch.utils.data.DataLoader(batches, batch_size=None)
    model = vduq.VDUQ.from_data(tiny_bert(), loader, task="classification", feature_axis=-1)
    vduq.fit(model, loader, epochs=8, lr=0.003, progress=False)
    assert model.predict(loader).probs.shape == (48, 9, 2)
    assert metrics.accuracy(model.predict(batches[1]), batches[1]["labels"]) > 0.95


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_weight_counts_as_that_many_rows(task):
    model, x, y = make_model(task, dtype=torch.float64)
    weight = torch.arange(60) % 3
    repeated = x.repeat_interleave(weight, 0), y.repeat_interleave(weight, 0)
    torch.testing.assert_close(scramble(model).eval().loss(x, y, weight=weight), model.loss(*repeated))
    vduq.fit(model, x, y, weight=2 * weight, epochs=1, progress=False)
    assert model.num_data == 120


@pytest.mark.parametrize(
    ("task", "y", "message"),
    [
        ("count", [1, 2.5, 0], "y must hold whole numbers from 0, but row 1"),
        ("multilabel", [[0, 1], [2, 0], [1, 1]], "y must hold a number from 0 to 1 for each label, but row 1"),
        ("classification", [[0.5, 0.1], [1, 0], [0, 1]], "add up to 1"),
        ("classification", [-100] * 3, "every row is ignored"),
    ],
)
def test_targets_of_the_wrong_kind_are_named(task, y, message):
    with pytest.raises(ValueError, match=message):
        vduq.VDUQ.from_data(nn.Identity(), torch.randn(3, 2), y, task=task)
