"""What every spectrally normalised layer shares."""

import copy

import torch
from torch import Tensor, nn

from vduq import checks
from vduq.spectral import power


class SpectralLayer(nn.Module):
    r"""A layer that computes with :math:`W / \max(1, \sigma / \kappa)` in place of its stored weight :math:`W`.

    :math:`\sigma` is the layer's Lipschitz constant and :math:`\kappa` the ``bound``. Gradients flow through
    :math:`\sigma`, the stored weight is never overwritten, and the bias is free.
    """

    weight: Tensor
    bias: Tensor | None

    def __init__(self, bound: float) -> None:
        super().__init__()
        checks.positive("spectral_bound", bound)
        self.bound = float(bound)

    def estimate(self) -> Tensor:
        """Return the differentiable estimate of the stored weight's Lipschitz constant."""
        raise NotImplementedError

    def lipschitz_constant(self) -> float:
        """Measure the constant of the layer as it is applied, without trusting the running estimate."""
        raise NotImplementedError

    def folded(self) -> nn.Module:
        """Return the plain torch layer that computes what this one does in evaluation mode."""
        raise NotImplementedError

    def normalized_weight(self) -> Tensor:
        """Return the weight as it is applied."""
        return self.weight * (self.bound / self.estimate().clamp_min(self.bound))

    def extra_repr(self) -> str:
        """Describe the layer when it is printed."""
        return f"weight={tuple(self.weight.shape)}, bound={self.bound}"

    def _fill(self, plain: nn.Module) -> nn.Module:
        plain.weight = nn.Parameter(self.normalized_weight().detach())
        plain.bias = copy.deepcopy(self.bias)  # type: ignore[assignment]
        return plain.train(self.training)


class PowerIterationLayer(SpectralLayer):
    """A linear operator whose norm is tracked by power iteration on persistent unit vectors ``u`` and ``v``."""

    u: Tensor
    v: Tensor

    def __init__(self, layer: nn.Module, bound: float, power_iterations: int, input_shape: tuple[int, ...]) -> None:
        super().__init__(bound)
        checks.whole_number("power_iterations", power_iterations)
        self.power_iterations = power_iterations
        self.register_parameter("weight", layer.get_parameter("weight"))
        self.register_parameter("bias", None if layer.bias is None else layer.get_parameter("bias"))
        self.register_buffer("v", self.weight.new_zeros(input_shape))
        self.register_buffer("u", self.weight.new_zeros(()))
        self.train(layer.training)

    def operator(self, vector: Tensor) -> Tensor:
        """Apply the stored weight, without the bias."""
        raise NotImplementedError

    def transpose(self, vector: Tensor) -> Tensor:
        """Apply the transpose of :meth:`operator`."""
        raise NotImplementedError

    @torch.no_grad()
    def converge(self) -> None:
        """Run the iteration to convergence. Call this after editing the weight by hand."""
        self.u, self.v = power.leading_vectors(self.operator, self.transpose, self.v)

    def estimate(self) -> Tensor:
        r"""Return :math:`u^\top A v`."""
        # Copies, because a second forward pass may update the buffers before this one's backward pass.
        return torch.dot(self.u.reshape(-1).clone(), self.operator(self.v.clone()).reshape(-1))

    @torch.no_grad()
    def lipschitz_constant(self) -> float:
        """Measure the constant of the layer as it is applied, without trusting the running estimate."""
        _, right = power.leading_vectors(self.operator, self.transpose, self.v)
        return float(self.operator(right).norm() * self.bound / self.estimate().clamp_min(self.bound))

    def weight_for_forward(self) -> Tensor:
        """Advance the iteration if training, and return the weight as it is applied."""
        with torch.autocast(self.weight.device.type, enabled=False):
            if self.training:
                self._iterate()
            return self.normalized_weight()

    @torch.no_grad()
    def _iterate(self) -> None:
        u, v = self.u, self.v
        for _ in range(self.power_iterations):
            v = power.unit(self.transpose(u), v)
            u = power.unit(self.operator(v), u)
        self.u.copy_(u)
        self.v.copy_(v)
