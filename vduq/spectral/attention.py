"""Spectral normalisation of the projections inside torch's attention layer."""

import copy
from typing import Any

from torch import Tensor, nn

from vduq.spectral.linear import SpectralLinear

_NAMES = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


class SpectralAttention(nn.MultiheadAttention):
    """Multi-head attention whose query, key and value projections are each capped.

    The layer as a whole still has no bound: the products of queries and keys grow with the input.
    """

    projections: nn.ModuleList

    @classmethod
    def around(cls, layer: nn.MultiheadAttention, bound: float, power_iterations: int = 1) -> "SpectralAttention":
        """Return a capped layer that takes over the weights of ``layer``. Its output projection is left as it is."""
        packed = layer.in_proj_weight
        weights = [getattr(layer, name) for name in _NAMES] if packed is None else packed.chunk(3)
        capped = _recast(layer, cls)
        capped.projections = nn.ModuleList(SpectralLinear(_linear(each), bound, power_iterations) for each in weights)
        capped.projections.train(layer.training)
        for name in _NAMES:
            del capped._parameters[name]
        # With separate weights, torch takes none of its fused paths, which read the packed weight directly.
        capped.in_proj_weight, capped._qkv_same_embed_dim = None, False  # type: ignore[assignment]
        return capped

    q_proj_weight = property(lambda self: self.projections[0].weight_for_forward())  # type: ignore[assignment]
    k_proj_weight = property(lambda self: self.projections[1].weight_for_forward())  # type: ignore[assignment]
    v_proj_weight = property(lambda self: self.projections[2].weight_for_forward())  # type: ignore[assignment]

    def folded(self) -> nn.Module:
        """Return the torch layer that computes what this one does in evaluation mode."""
        plain = _recast(self, nn.MultiheadAttention)
        projections: Any = plain._modules.pop("projections")
        for name, projection in zip(_NAMES, projections, strict=True):
            plain._parameters[name] = projection.folded().weight
        return plain


def _recast(layer: nn.Module, kind: type) -> SpectralAttention:
    twin = copy.copy(layer)
    twin._parameters, twin._modules = dict(layer._parameters), dict(layer._modules)
    twin.__class__ = kind
    return twin  # type: ignore[return-value]


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    return layer
