"""A trained ``ResidualMLP`` rearranged for prediction."""

import torch
from torch import Tensor, nn

from vduq.networks.mlp import ResidualMLP
from vduq.spectral import fold

_IN_PLACE = {nn.ReLU: torch.relu_, nn.ELU: nn.functional.elu_, nn.Tanh: torch.tanh_}


def for_prediction(network: nn.Module) -> nn.Module:
    """Return a plain-torch copy of any network in evaluation mode, in a faster form where there is one."""
    plain = fold(network).eval()
    if type(plain) is not ResidualMLP or type(plain.activation) not in _IN_PLACE:
        return plain
    unaltered = all(type(layer) is nn.Linear and layer.bias is not None for layer in (plain.first, *plain.blocks))
    hooked = any(part._forward_hooks or part._forward_pre_hooks for part in plain.modules())
    return _FoldedResidualMLP(plain) if unaltered and not hooked else plain


class _FoldedResidualMLP(nn.Module):
    """Works in place, and merges the first layer into the first block: no activation stands between them."""

    @torch.no_grad()
    def __init__(self, network: ResidualMLP) -> None:
        super().__init__()
        self.activate = _IN_PLACE[type(network.activation)]
        layers = [
            (each.get_parameter("bias"), each.get_parameter("weight").T) for each in (network.first, *network.blocks)
        ]
        self.merged = len(layers) > 1 and network.in_features < network.out_features
        if self.merged:
            (first_bias, first_weight), (bias, weight) = layers[:2]
            layers[1] = bias + first_bias @ weight, first_weight @ weight
        for index, (bias, weight) in enumerate(layers):
            self.register_buffer(f"bias_{index}", bias.clone())
            self.register_buffer(f"weight_{index}", weight.clone(memory_format=torch.contiguous_format))

    def forward(self, x: Tensor) -> Tensor:
        tensors: list[Tensor] = list(self._buffers.values())  # type: ignore[arg-type]
        hidden = torch.addmm(tensors[0], x, tensors[1])
        for index in range(2, len(tensors), 2):
            source = x if self.merged and index == 2 else hidden
            hidden += self.activate(torch.addmm(tensors[index], source, tensors[index + 1]))
        return hidden
