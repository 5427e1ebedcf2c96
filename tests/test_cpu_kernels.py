"""The kernels that speed up the CIFAR-10 study must train the same network as torch does."""

import copy

import pytest
import torch

from tools.cpu_kernels.patch import cpu_kernels
from vduq import state
from vduq.experiments import records
from vduq.experiments.studies import cifar10, image_training
from vduq.networks import WideResNet


def two_steps(network, x):
    """Return the outputs, gradients and buffers of the second step, whose cap reads the first's statistics."""
    for _ in range(2):
        network.zero_grad()
        features = network(x)
        features.sin().sum().backward()
    gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
    return {"features": features.detach(), **gradients, **dict(network.named_buffers())}


# Seven images of 16x32 leave the last batch of tiles part empty, and at 8x8 the last group is too small for a tile.
@pytest.mark.parametrize(("bound", "size"), [(None, (16, 32)), (0.9, (16, 32)), (3.0, (8, 8))])
def test_the_kernels_agree_with_torch_in_double_precision(bound, size):
    with state.seeded(0):
        network = WideResNet(16, 2, (3, *size), spectral_bound=bound, dropout=0.0)
        for parameter in network.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter) * (parameter.ndim == 1)
        x = torch.randn(7, 3, *size) + 1
    expected = two_steps(copy.deepcopy(network).double(), x.double())
    with cpu_kernels():
        assert "kernels" not in records.describe_hardware("cpu")
        found = two_steps(network, x)
        assert records.describe_hardware("cpu")["kernels"] == "tools.cpu_kernels"
    for name, value in expected.items():
        # A ReLU within rounding of zero can open on one side only, which moves a gradient by a few parts in 1,000.
        tolerance = 1e-2 if name in dict(network.named_parameters()) else 1e-4
        assert (found[name] - value).double().norm() <= tolerance * value.double().norm(), name


def test_the_study_uses_the_kernels_on_a_processor_with_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    configuration = cifar10.configure("medium", "softmax", 0)
    configuration["training"]["epochs"] = 1
    with state.seeded(0), cpu_kernels():
        image_training.train(configuration, torch.randn(10, 3, 32, 32), torch.arange(10))
        assert "kernels" in records.describe_hardware("cpu")
