"""``constrain`` on today's networks, and the cap however a weight is reached."""

import pytest
import timm
import torch
from torch import nn

from tests.architectures import RowTransformer, UNet, padded, sentences, tiny_bert
from tests.spectral.test_layers import dense_norm
from tests.support import scramble
from vduq import inputs
from vduq.spectral import constrain, fold, lipschitz_constants, unbounded
from vduq.spectral.coverage import capped_share

IMAGES = torch.linspace(-2, 2, 6144).sin().view(2, 3, 32, 32)
NETWORKS = {
    "vit": lambda: (timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=0), IMAGES),
    "convnext": lambda: (timm.create_model("convnext_atto", depths=(1, 1, 1, 1), num_classes=0), IMAGES),
    "bert": lambda: (tiny_bert(), inputs.as_inputs("x", padded(sentences(4)))),
    "unet": lambda: (UNet(), IMAGES[:, :1]),
    "encoder": lambda: (RowTransformer(), torch.randn(4, 64)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_most_weights_are_capped_and_every_path_computes_the_same(name):
    network, x = NETWORKS[name]()
    expected = inputs.features(scramble(network, 0.05).eval(), x)
    torch.testing.assert_close(inputs.features(constrain(network, 1e4, x), x), expected, atol=1e-4, rtol=1e-4)
    capped = constrain(network, 0.5, x)
    assert capped_share(capped) > 0.9 and max(lipschitz_constants(capped).values()) < 0.51
    with_gradients = inputs.features(capped, x)
    assert not torch.allclose(with_gradients, expected, atol=1e-3)
    with torch.no_grad():
        torch.testing.assert_close(inputs.features(capped, x), with_gradients, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(inputs.features(fold(capped), x), with_gradients, atol=1e-4, rtol=1e-4)


def test_unbounded_names_what_is_left_and_why():
    reasons = unbounded(constrain(RowTransformer(), 1.0, torch.randn(4, 64)))
    assert set(reasons) == {"", "block.self_attn", "block.norm1", "block.norm2"}
    assert "no global bound" in reasons["block.self_attn"] and "position" in reasons[""]
    assert unbounded(constrain(UNet(), 1.0, IMAGES[:, :1])) == {}


def test_a_parent_that_reads_its_childs_weight_gets_the_capped_one():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.child = scramble(nn.Linear(6, 6), 2.0)

        def forward(self, x):
            return x @ self.child.weight.T

    assert dense_norm(constrain(Reader(), 0.5, torch.zeros(1, 6)).eval(), (6,)) == pytest.approx(0.5, rel=0.01)


def test_a_transposed_convolution_against_the_svd():
    layer = scramble(nn.Sequential(nn.ConvTranspose2d(2, 3, 3, 2, 1, output_padding=1)), 2.0)
    assert dense_norm(constrain(layer, 0.7, torch.zeros(1, 2, 4, 3)).eval(), (2, 4, 3)) == pytest.approx(0.7, rel=0.01)


def test_the_cap_holds_after_the_weights_are_initialised_again():
    network = constrain(nn.Sequential(nn.Linear(64, 64)), 0.95, torch.zeros(2, 64)).eval()
    nn.init.kaiming_normal_(network[0].weight)
    assert dense_norm(network, (64,)) == pytest.approx(0.95, rel=0.02)


def test_constraining_twice_keeps_frozen_weights_frozen():
    once = constrain(nn.Sequential(nn.Linear(4, 4)), 1.0, torch.zeros(2, 4)).requires_grad_(False)
    assert not any(each.requires_grad for each in constrain(once, 0.5, torch.zeros(2, 4)).parameters())
