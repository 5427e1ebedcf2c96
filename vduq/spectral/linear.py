"""Spectral normalisation of dense layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from vduq.spectral import power
from vduq.spectral.layer import PowerIterationLayer


class SpectralLinear(PowerIterationLayer):
    """A linear layer whose largest singular value is at most ``bound``.

    Args:
        layer: The layer whose weight and bias to take over.
        bound: The cap. A weight that is already within it is left as it is.
        power_iterations: Updates of the norm's estimate per training step.

    Example:
        >>> import torch
        >>> from vduq.spectral import SpectralLinear
        >>> layer = SpectralLinear(torch.nn.Linear(64, 64), bound=0.5)
        >>> round(torch.linalg.matrix_norm(layer.normalized_weight(), 2).item(), 3)
        0.5
    """

    def __init__(self, layer: nn.Linear, bound: float, power_iterations: int = 1) -> None:
        super().__init__(layer, bound, power_iterations, (layer.in_features,))
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.converge()

    def operator(self, vector: Tensor) -> Tensor:
        """Apply the stored weight, without the bias."""
        return torch.mv(self.weight, vector)

    def transpose(self, vector: Tensor) -> Tensor:
        """Apply the transposed weight."""
        return torch.mv(self.weight.T, vector)

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """Apply the layer. ``weight`` is its entry from :func:`step_weights`, if that was called for this step."""
        return functional.linear(x, step_weights([self])[0] if weight is None else weight, self.bias)

    def folded(self) -> nn.Module:
        """Return the ``nn.Linear`` that computes what this layer does in evaluation mode."""
        return self._fill(nn.Linear(self.in_features, self.out_features, device="meta"))


def step_weights(layers: Sequence[SpectralLinear]) -> Sequence[Tensor]:
    """Return the weights for one forward pass through layers that are alike in shape and settings.

    In a small network the iteration's many tiny operations cost more than the layers, so they are done together.
    """
    if torch.compiler.is_compiling() or not all(layer.training for layer in layers):
        return [layer.weight_for_forward() for layer in layers]
    return _IterateAndCap.apply(layers, *(layer.weight for layer in layers))


class _IterateAndCap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: Sequence[SpectralLinear], *stored: Tensor) -> tuple[Tensor, ...]:
        bound, lefts, rights = layers[0].bound, [layer.u for layer in layers], [layer.v for layer in layers]
        with torch.autocast(stored[0].device.type, enabled=False):
            weights, u, v = torch.stack(stored), torch.stack(lefts).unsqueeze(2), torch.stack(rights).unsqueeze(2)
            for _ in range(layers[0].power_iterations):
                v = power.unit((weights * u).sum(1).unsqueeze(2), v, dim=1)
                image = torch.bmm(weights, v)
                u = power.unit(image, u, dim=1)
            torch._foreach_copy_(lefts + rights, u.squeeze(2).unbind() + v.squeeze(2).unbind())
            sigma = torch.linalg.vector_norm(image, dim=1, keepdim=True)
            factor = sigma.clamp_min(bound).reciprocal_().mul_(bound)
            capped = weights.mul_(factor)
        ctx.bound = bound
        ctx.save_for_backward(capped, factor, sigma, u, v)
        return capped.unbind()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_capped: Tensor) -> tuple[Tensor | None, ...]:
        capped, factor, sigma, u, v = ctx.saved_tensors
        gradient = torch.stack(d_capped)
        # Where the cap binds, growth along u v' changes nothing but the divisor.
        through_sigma = (gradient * capped).sum((1, 2), keepdim=True).mul_(sigma > ctx.bound)
        gradient.addcmul_(u * through_sigma, v.mT, value=-1 / ctx.bound).mul_(factor)
        return None, *gradient.unbind()
