import pytest
import torch

import vduq
from tests.spectral.test_layers import dense_norm
from tests.support import assert_same_prediction, scramble
from vduq.networks import MLP, ResidualMLP, ReversibleMLP, WideResNet
from vduq.spectral import SpectralBatchNorm, lipschitz_constants


def test_wrn_28_10_has_the_published_size():
    with torch.device("meta"):
        network = WideResNet(spectral_bound=None)
    assert sum(parameter.numel() for parameter in network.parameters()) + 640 * 10 + 10 == 36_479_194


def test_a_wrn_is_capped_at_each_layers_true_input_size():
    network = WideResNet(10, 1, (1, 12, 9), spectral_bound=0.8)
    assert max(lipschitz_constants(network).values()) <= 0.81
    assert dense_norm(network.layers[3].conv1, (32, 6, 5)) == pytest.approx(0.8, rel=0.01)
    free_norms = WideResNet(10, 1, (1, 12, 9), batch_norm=False)
    assert not any(isinstance(part, SpectralBatchNorm) for part in free_norms.modules())
    with pytest.raises(ValueError, match=r"\(16, 16\).*\(12, 9\)"):
        network(torch.zeros(2, 1, 16, 16))


def test_a_sensitive_wrn_pools_its_shortcuts_leaks_and_reloads(tmp_path):
    network, x = WideResNet(10, 1, (1, 9, 8), sensitive=True), torch.randn(16, 1, 9, 8)
    hidden = torch.randn(1, 16, 4, 4)
    shortcut = network.layers[2].shortcut(hidden)
    torch.testing.assert_close(shortcut[:, :16], hidden.view(1, 16, 2, 2, 2, 2).mean((3, 5)))
    assert shortcut.shape[1] == 32 and not shortcut[:, 16:].any()
    assert network.layers(x).min() < 0 and WideResNet(10, 1, (1, 9, 8)).layers(x).min() == 0
    model = vduq.VDUQ.from_data(network, x, torch.arange(16) % 2, task="classification", num_inducing=4)
    vduq.save(model, tmp_path / "wrn.vduq")
    torch.testing.assert_close(vduq.load(tmp_path / "wrn.vduq").features.eval()(x), network.eval()(x))


@pytest.mark.parametrize("autocast", [False, True])
def test_a_wrn_trains_channels_last_and_reloads(tmp_path, autocast):
    x, y = torch.randn(16, 3, 8, 8), torch.arange(16) % 2
    x[y == 1, 0] += 2
    model = vduq.VDUQ.from_data(WideResNet(10, 1, (3, 8, 8)), x, y, task="classification", num_inducing=4)
    model.to(memory_format=torch.channels_last)
    history = vduq.fit(
        model, x, y, epochs=15, lr=0.01, scheduler="one_cycle", autocast=autocast, seed=0, progress=False
    )
    assert history.train_loss[-1] < history.train_loss[0]
    vduq.save(model, tmp_path / "wrn.vduq")
    assert_same_prediction(vduq.load(tmp_path / "wrn.vduq").predict(x), model.frozen().predict(x), atol=1e-4)


def test_the_reversible_network_inverts_and_keeps_distances():
    network, x = scramble(ReversibleMLP(3, 16, 3, spectral_bound=0.7).double()), torch.randn(40, 3, dtype=torch.float64)
    for block in network.blocks:
        block.converge()
    features = network.eval()(x)
    torch.testing.assert_close(network.inverse(features), x)
    stretch = torch.pdist(features) / torch.pdist(x)
    assert 0.3**3 <= stretch.min() <= stretch.max() <= 1.7**3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: WideResNet(depth=12), "depth"),
        (lambda: WideResNet(input_shape=(32, 32)), "input_shape"),
        (lambda: ReversibleMLP(8, width=4), "width"),
        (lambda: ReversibleMLP(2, spectral_bound=1.0), "spectral_bound"),
        (lambda: ResidualMLP(2, spectral_bound=-1), "spectral_bound"),
        (lambda: MLP(2, activation="swish"), "activation"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
