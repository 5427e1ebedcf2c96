import pytest
import torch

from vduq import datasets


def test_the_sinusoid_is_the_published_one():
    x, y = datasets.sinusoid()
    assert (x[0].item(), y[0].item()) == pytest.approx((-6.5801, -3.1298), abs=1e-4)
    assert y.std(correction=0).item() == pytest.approx(2.735, abs=1e-3)


def test_another_seed_gives_other_points_on_the_same_curve():
    x, y = datasets.sinusoid(noise=0.5, seed=2)
    assert not torch.equal(x, datasets.sinusoid()[0]) and 3 <= x.abs().min() <= x.abs().max() <= 7
    assert (y - datasets.sinusoid_function(x)).std().item() == pytest.approx(0.5, rel=0.1)


def test_the_grid_runs_along_rows_from_the_bottom():
    assert datasets.grid((0, 1), (5, 6), steps=2).tolist() == [[0, 5], [1, 5], [0, 6], [1, 6]]
