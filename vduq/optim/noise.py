"""The standard normal noise of a weight draw."""

from functools import cache

import torch
from torch import Tensor

_LEVELS = 2**16


def standard_normal_like(tensor: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Return standard normal noise shaped and placed as ``tensor``, from a generator on any device."""
    source = tensor.device if generator is None else generator.device
    if source.type != "cpu" or tensor.dtype != torch.float32 or tensor.numel() < _LEVELS:
        return torch.randn(tensor.shape, generator=generator, dtype=tensor.dtype, device=source).to(tensor.device)
    # On a CPU, randn is most of what a draw costs. Sixteen random bits and a table of quantiles take half the time.
    bits = torch.empty(-(-tensor.numel() // 4), dtype=torch.int64).random_(-(2**63), None, generator=generator)
    levels = bits.view(torch.uint16)[: tensor.numel()].int()
    return _quantiles().index_select(0, levels).view(tensor.shape).to(tensor.device)


@cache
def _quantiles() -> Tensor:
    return torch.special.ndtri((torch.arange(_LEVELS, dtype=torch.float64) + 0.5) / _LEVELS).float()
