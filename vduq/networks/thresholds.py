"""The network inside the table classifier."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

BINS = 24
_CHANNELS, _DROPOUT = 4, 0.2
# In the head's features, inputs of ordinary size are this far from their centre, where logits reach about 10.
_INPUT_RADIUS = 0.7


class ThresholdNetwork(nn.Module):
    """Small residual networks, one for each fold of the rows, that run as one batch and can learn thresholds.

    Each numeric input is replaced by its rank among the training rows, and embedded by a learned piecewise-linear
    function (Gorishniy et al., 2022). Ranks hide how far out a row lies, so the features are the members' mean
    logits and then the inputs themselves: a Gaussian process on top still returns to its prior far from the data.

    Args:
        in_features: Columns of the input.
        numeric: How many of them take more than two values. :meth:`learn_ranks` finds which.
        classes: The number of logits.
        members: The number of networks.
        width: Hidden units.
        depth: The number of residual blocks.
    """

    order: Tensor
    starts: Tensor
    slopes: Tensor

    def __init__(self, in_features: int, numeric: int, classes: int, members: int, width: int, depth: int) -> None:
        super().__init__()
        self.in_features, self.numeric, self.classes = in_features, numeric, classes
        self.members, self.width, self.depth = members, width, depth
        self.register_buffer("order", torch.arange(in_features))
        self.register_buffer("starts", torch.zeros(numeric, 1, BINS))
        self.register_buffer("slopes", torch.zeros(numeric, 1, BINS))
        self.bends = nn.Parameter(0.05 * torch.randn(numeric, BINS, members * _CHANNELS))
        self.trends = nn.Parameter(torch.randn(numeric, 1, members * _CHANNELS) * 3 / BINS)
        self.gates = nn.Parameter(torch.ones(members, 1, in_features))
        sizes = [(in_features + numeric * (_CHANNELS - 1), width), *[(width, width)] * depth, (width, classes)]
        self.weights = nn.ParameterList((2 * torch.rand(members, *size) - 1) / math.sqrt(size[0]) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, size[1]) for size in sizes)

    @staticmethod
    def is_numeric(x: Tensor) -> Tensor:
        """Return which columns take more than two values."""
        return ((x > x.amin(0)) & (x < x.amax(0))).any(0)

    @torch.no_grad()
    def learn_ranks(self, x: Tensor) -> None:
        """Place each numeric column's bins at its quantiles in these training rows."""
        self.order = (~self.is_numeric(x)).to(torch.int8).argsort(stable=True)
        ordered = x[:, self.order[: self.numeric]].sort(0).values
        # Each edge is an uneven mean of a few neighbours, so that it is nobody's own value unless many share it.
        shares = x.new_tensor([0.11, 0.23, 0.29, 0.19, 0.18])
        places = torch.linspace(0, len(x) - 1, BINS + 1).round().long()[:, None] + torch.arange(-2, 3)
        edges = (ordered[places.clamp(0, len(x) - 1)] * shares[:, None]).sum(1).T[:, None]
        widths = edges.diff()
        self.starts, self.slopes = edges[..., :-1].contiguous(), torch.where(widths > 1e-6, 1 / widths, 0).contiguous()

    def logits(self, x: Tensor) -> Tensor:
        """Return each member's logits, ``(members, rows, classes)``, with a mean of zero over the classes."""
        x = x.index_select(1, self.order)
        parts, first = [], self.weights[0]
        if self.numeric:
            passed = ((x[:, : self.numeric].T[:, :, None] - self.starts) * self.slopes).clamp(0, 1) - 0.5
            curves = self.bends + self.trends
            gates = self.gates[:, 0, : self.numeric].T.repeat_interleave(_CHANNELS, 1)[:, None]
            embedded = (passed @ (curves * gates * (self.slopes > 0).mT)).unflatten(2, (self.members, _CHANNELS))
            parts.append(embedded.permute(2, 1, 0, 3).flatten(2) @ first[:, : self.numeric * _CHANNELS])
        if self.numeric < self.in_features:
            gated = first[:, self.numeric * _CHANNELS :] * self.gates[:, :, self.numeric :].mT
            parts.append(x[:, self.numeric :].clamp(-3, 3) @ gated)
        hidden = sum(parts, self.biases[0])
        for weight, bias in zip([*self.weights][1:-1], [*self.biases][1:-1], strict=True):
            hidden = hidden + torch.baddbmm(bias, self._activated(hidden), weight)
        logits = torch.baddbmm(self.biases[-1], self._activated(hidden), self.weights[-1])
        return logits - logits.mean(2, keepdim=True)

    def with_inputs(self, logits: Tensor, x: Tensor) -> Tensor:
        """Return the head's features."""
        return torch.cat([logits, x * (_INPUT_RADIUS / math.sqrt(self.in_features))], 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map ``(rows, in_features)`` to ``(rows, classes + in_features)``."""
        return self.with_inputs(self.logits(x).mean(0), x)

    @torch.no_grad()
    def cap(self, bound: float) -> None:
        """Scale down any block whose largest singular value is above ``bound``."""
        for weight in [*self.weights][1:-1]:
            weight /= (torch.linalg.matrix_norm(weight, 2, keepdim=True) / bound).clamp_min(1)

    def _activated(self, hidden: Tensor) -> Tensor:
        # ONNX Runtime before 1.31 fuses x sigmoid(x) into an operation that it lacks in double precision.
        hidden = hidden / (1 + (-hidden).exp()) if torch.compiler.is_exporting() else functional.silu(hidden)
        if not self.training:
            return hidden
        # Drawing a mask costs as much as the layer, so all members share one.
        return hidden * ((torch.rand_like(hidden[0]) > _DROPOUT) / (1 - _DROPOUT))
