import copy
import pickle

import pytest
import torch
from torch import nn

from tests.spectral.test_layers import dense_norm
from tests.support import assert_same_weights, scramble
from vduq.spectral import constrain, lipschitz_constants, refresh_batch_norm, unbounded


def test_a_torchvision_resnet_is_capped_in_a_copy():
    from torchvision.models import resnet18

    network, x = resnet18(num_classes=4), torch.randn(2, 3, 32, 24)
    original = copy.deepcopy(network)
    capped = constrain(network, 0.9, x)
    assert_same_weights(network, original)
    constants = lipschitz_constants(capped)
    assert len(constants) == 41 and max(constants.values()) <= 0.91
    assert dense_norm(capped.layer2[0].downsample[0], (64, 2, 2)) == pytest.approx(0.9, rel=0.01)
    capped(x).sum().backward()
    torch.testing.assert_close(pickle.loads(pickle.dumps(capped)).eval()(x), capped.eval()(x))


def test_a_loose_bound_changes_nothing_and_free_layers_are_measured():
    network = scramble(nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(24, 3))).eval()
    x = torch.randn(4, 1, 5, 6)
    torch.testing.assert_close(constrain(network, 1e3, x)(x), network(x))
    constants = lipschitz_constants(network, x)
    shapes = {"0": (1, 5, 6), "1": (2, 3, 4), "3": (24,)}
    assert constants == pytest.approx({name: dense_norm(network[int(name)], shapes[name]) for name in shapes}, rel=0.01)
    assert isinstance(constrain(network, 1.0, x, batch_norm=False)[1], nn.BatchNorm2d)


def test_a_shared_layer_stays_shared_and_a_new_bound_replaces_an_old_one():
    layer = nn.Linear(4, 4)
    capped = constrain(constrain(nn.Sequential(layer, layer), 0.2, torch.zeros(1, 4)), 0.1, torch.zeros(1, 4))
    assert capped[0] is capped[1]
    assert dense_norm(capped[0], (4,)) == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("layer", [nn.LayerNorm(4), nn.PReLU(), nn.BatchNorm1d(4, track_running_stats=False)])
def test_a_layer_that_cannot_be_bounded_is_left_and_named(layer):
    network, x = nn.Sequential(nn.Linear(4, 4), layer).eval(), torch.zeros(2, 4)
    for skip in ([], ["1"], [type(layer)]):
        capped = constrain(network, 0.1, x, skip=skip)
        assert lipschitz_constants(capped) == pytest.approx({"0": 0.1}, rel=0.01) and list(unbounded(capped)) == ["1"]


def test_refreshed_statistics_undo_the_rescaling_of_a_convolution():
    network, x = scramble(nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3)), 2.0).eval(), torch.randn(64, 2, 9)
    capped = constrain(network, 1.0, x, batch_norm=False)
    for each in (network, capped):
        refresh_batch_norm(each, x, batch_size=16)
    torch.testing.assert_close(network[1].running_mean, network[0](x).mean((0, 2)))
    torch.testing.assert_close(capped(x), network(x), atol=1e-3, rtol=1e-3)
    assert capped[1].momentum == 0.1 and not capped[1].training


def test_bad_arguments_are_named():
    network = nn.Linear(4, 4)
    with pytest.raises(ValueError, match="spectral_bound"):
        constrain(network, 0, torch.zeros(1, 4))
    with pytest.raises(ValueError, match="example_input"):
        constrain(network, 1, torch.zeros(1, 5))
    with pytest.raises(ValueError, match="skip"):
        constrain(network, 1, torch.zeros(1, 4), skip=["absent"])
