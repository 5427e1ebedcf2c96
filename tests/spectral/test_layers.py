"""Every cap against the SVD of the dense operator."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.support import scramble
from vduq.networks import ResidualMLP
from vduq.spectral import SpectralBatchNorm, SpectralConv, SpectralLinear, fold, lipschitz_constants


def dense_norm(layer, input_shape):
    size = torch.Size(input_shape).numel()
    basis = torch.cat([torch.zeros(1, size), torch.eye(size)]).reshape(-1, *input_shape)
    with torch.no_grad():
        images = copy.deepcopy(layer).eval()(basis).flatten(1)
    return torch.linalg.matrix_norm(images[1:] - images[0], 2).item()


@given(st.integers(1, 200), st.integers(1, 200), st.floats(0.1, 3))
def test_linear_is_within_its_bound_from_construction(inputs, outputs, bound):
    torch.manual_seed(0)
    plain = scramble(nn.Linear(inputs, outputs), 1.0)
    expected = min(bound, dense_norm(plain, (inputs,)))
    layer = SpectralLinear(plain, bound)
    assert dense_norm(layer, (inputs,)) == pytest.approx(expected, rel=0.01)
    assert layer.lipschitz_constant() == pytest.approx(expected, rel=0.01)


@given(
    axes=st.integers(1, 2),
    kernel=st.integers(1, 4),
    stride=st.integers(1, 3),
    padding=st.sampled_from([0, 1, 2, "same", "valid"]),
    dilation=st.integers(1, 2),
    groups=st.integers(1, 2),
    mode=st.sampled_from(["zeros", "zeros", "reflect", "circular", "replicate"]),
    size=st.tuples(st.integers(7, 10), st.integers(7, 10)),
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolution_is_within_its_bound(axes, kernel, stride, padding, dilation, groups, mode, size):
    torch.manual_seed(0)
    kind, size = (nn.Conv1d, nn.Conv2d)[axes - 1], size[:axes]
    plain = kind(2, 4, kernel, 1 if padding == "same" else stride, padding, dilation, groups, padding_mode=mode)
    layer = SpectralConv(scramble(plain, 2.0), 0.5, size)
    x = torch.randn(3, 2, *size)
    assert dense_norm(layer, (2, *size)) == pytest.approx(0.5, rel=0.01)
    torch.testing.assert_close(fold(layer)(x), layer.eval()(x))
    layer.train()(x).sum().backward()
    assert dense_norm(layer, (2, *size)) == pytest.approx(0.5, rel=0.01)


def test_all_ones_kernel_whose_reshaped_norm_understates_the_operator():
    plain = nn.Conv2d(1, 1, 3, padding=1, bias=False)
    nn.init.ones_(plain.weight)
    assert plain.weight.norm() == 3 and dense_norm(plain, (1, 16, 16)) > 8.5
    assert dense_norm(SpectralConv(plain, 3.0, (16, 16)), (1, 16, 16)) == pytest.approx(3, rel=0.01)


def test_a_smaller_image_keeps_the_bound_and_a_larger_one_names_both_sizes():
    layer = SpectralConv(scramble(nn.Conv2d(1, 2, 3, 2, 1), 2.0), 1.0, (12, 10))
    assert dense_norm(layer, (1, 7, 9)) <= 1.01
    with pytest.raises(ValueError, match=r"\(12, 11\).*\(12, 10\)"):
        layer(torch.zeros(1, 1, 12, 11))


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_is_capped_in_evaluation(affine):
    plain = scramble(nn.BatchNorm1d(5, affine=affine))
    plain.running_var.uniform_(0.01, 0.1)
    layer = SpectralBatchNorm(plain, 2.0)
    layer(torch.randn(9, 5)).square().sum()
    assert dense_norm(layer, (5,)) == pytest.approx(2.0, rel=1e-4)
    x = torch.randn(4, 5)
    torch.testing.assert_close(fold(layer.eval())(x), layer(x))


def test_a_weight_within_the_bound_is_untouched_and_a_stored_one_is_never_overwritten():
    small, large = SpectralLinear(nn.Linear(6, 6), 100.0), SpectralLinear(nn.Linear(6, 6), 0.1)
    stored = large.weight.clone()
    large(torch.randn(2, 6))
    assert torch.equal(small.normalized_weight(), small.weight) and torch.equal(large.weight, stored)


@pytest.mark.parametrize("bound", [0.3, 1.1, 50.0])
def test_hand_written_gradient_equals_autograd_through_sigma(bound):
    network = scramble(ResidualMLP(3, 8, 3, spectral_bound=bound, power_iterations=2).double(), 0.1)
    x = torch.randn(5, 3, dtype=torch.float64)
    gradients = [
        torch.autograd.grad(network.train(mode)(x).sin().sum(), network.parameters()) for mode in (True, False)
    ]
    torch.testing.assert_close(*gradients)


def test_training_tracks_a_changed_weight_and_evaluation_does_not():
    layer = SpectralLinear(nn.Linear(20, 20), 0.5)
    nn.init.zeros_(layer.weight)
    x = torch.randn(2, 20)
    assert layer(x).isfinite().all()
    scramble(layer, 1.0).eval()
    before = layer.u.clone()
    layer(x)
    assert torch.equal(layer.u, before)
    for _ in range(200):
        layer.train()(x)
    assert dense_norm(layer, (20,)) == pytest.approx(0.5, rel=0.01)


def test_two_forward_passes_before_one_backward_pass():
    network = nn.Sequential(SpectralConv(nn.Conv1d(2, 2, 3), 0.1, (6,)), ResidualMLP(4, 5, 2))
    x = torch.randn(3, 2, 6)
    (network(x).sum() + network(x).sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_residual_blocks_keep_distances_within_their_bounds():
    network = ResidualMLP(2, 32, 3, spectral_bound=0.4).eval()
    assert max(lipschitz_constants(network).values()) <= 0.404
    x = torch.randn(50, 2)
    stretch = torch.pdist(network(x)) / torch.pdist(network.first(x))
    assert stretch.min() >= 0.6**3 and stretch.max() <= 1.4**3
