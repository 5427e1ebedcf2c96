"""Variational online Gauss-Newton (Khan et al., 2018)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap

from vduq import inputs
from vduq.inputs import Batch, Inputs
from vduq.optim.core import Measured
from vduq.optim.vadam import Vprop

# Per-example gradients are computed for as many rows at a time as keeps them under this many numbers.
_GRADIENT_ENTRIES = 2**25


class _Loss(nn.Module):
    def __init__(self, model: Any, criterion: Callable[[Tensor, Tensor], Tensor] | None) -> None:
        super().__init__()
        self.model, self.criterion = model, criterion

    def forward(self, x: Inputs, y: Tensor) -> Tensor:
        return self.model.loss(x, y) if self.criterion is None else self.criterion(inputs.call(self.model, x), y)


class VOGN(Vprop):
    r"""Natural-gradient variational inference whose variance does not depend on the batch size.

    With :math:`h` the batch's mean of squared *per-example* gradients, the precision is
    :math:`P \leftarrow \beta P + (1 - \beta)(Nh + \lambda)`, and the step
    :math:`\mu \leftarrow \mu - \alpha(Ng + \lambda\mu)/P`. Arguments are as for :class:`Vprop`.

    Rows must not interact, so batch normalisation and spectral layers must be in evaluation mode.
    """

    def step_on_batch(self, model: nn.Module, batch: Batch) -> Tensor:
        """Take one step on the model's own loss. ``vduq.fit`` calls this in place of ``step(closure)``."""
        return self.step(model, batch.x, batch.y, weight=batch.weight)

    def step(  # type: ignore[override]
        self,
        model: nn.Module,
        x: Inputs,
        y: Tensor,
        criterion: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        weight: Tensor | None = None,
    ) -> Tensor:
        """Take one step on a batch, and return its loss.

        Args:
            model: The module that owns the parameters.
            x: Inputs.
            y: Targets.
            criterion: Maps the model's output and the targets to the mean negative log-likelihood. By default
                the model's own ``loss(x, y)`` is used.
            weight: How many rows each row counts as.
        """
        loss = _Loss(model, criterion)
        trained = {parameter for _, parameters in self._trainable() for parameter in parameters}
        named = {name: parameter for name, parameter in loss.named_parameters() if parameter in trained}
        if not named:
            raise ValueError("model must own the parameters that this optimiser was given")

        def one_row(weights: dict[str, Tensor], row: Inputs, target: Tensor) -> Tensor:
            return functional_call(loss, weights, (inputs.each(lambda values: values[None], row), target[None]))

        per_row = vmap(grad_and_value(one_row), in_dims=(None, 0, 0), randomness="different")
        rows = max(1, _GRADIENT_ENTRIES // sum(parameter.numel() for parameter in trained))
        counts = torch.ones(len(y), dtype=torch.float64) if weight is None else weight
        shares = counts / counts.sum().clamp_min(1e-30)

        @torch.no_grad()
        def evaluate() -> tuple[Tensor, Measured]:
            weights = {name: parameter.detach() for name, parameter in named.items()}
            total: Any = 0
            sums: dict[str, Any] = dict.fromkeys(named, (0, 0))
            for batch, targets, share in zip(inputs.split(x, rows), y.split(rows), shares.split(rows), strict=True):
                gradients, values = per_row(weights, batch, targets)
                total = total + values @ share.to(values)
                for name, each in gradients.items():
                    moments = (torch.tensordot(share.to(each), moment, 1) for moment in (each, each.square()))
                    sums[name] = tuple(old + new for old, new in zip(sums[name], moments, strict=True))
            return total, {named[name]: moments for name, moments in sums.items()}

        return self._step_on_draws(evaluate)

    def _divisors(self, scales: list[Tensor], decay: float) -> Any:
        return torch._foreach_add(scales, decay)
