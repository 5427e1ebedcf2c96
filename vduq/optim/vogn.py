"""Variational online Gauss-Newton (Khan et al., 2018)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap

from vduq.optim.core import Measured
from vduq.optim.vadam import Vprop

# Per-example gradients are computed for as many rows at a time as keeps them under this many numbers.
_GRADIENT_ENTRIES = 2**25


class _Loss(nn.Module):
    def __init__(self, model: Any, criterion: Callable[[Tensor, Tensor], Tensor] | None) -> None:
        super().__init__()
        self.model, self.criterion = model, criterion

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.model.loss(x, y) if self.criterion is None else self.criterion(self.model(x), y)


class VOGN(Vprop):
    r"""Natural-gradient variational inference whose variance does not depend on the batch size.

    With :math:`h` the batch's mean of squared *per-example* gradients, the precision is
    :math:`P \leftarrow \beta P + (1 - \beta)(Nh + \lambda)`, and the step
    :math:`\mu \leftarrow \mu - \alpha(Ng + \lambda\mu)/P`. Arguments are as for :class:`Vprop`.

    Rows must not interact, so batch normalisation and spectral layers must be in evaluation mode.
    """

    def step(  # type: ignore[override]
        self, model: nn.Module, x: Tensor, y: Tensor, criterion: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> Tensor:
        """Take one step on a batch, and return its loss.

        Args:
            model: The module that owns the parameters.
            x: Inputs.
            y: Targets.
            criterion: Maps the model's output and the targets to the mean negative log-likelihood. By default
                the model's own ``loss(x, y)`` is used.
        """
        loss = _Loss(model, criterion)
        trained = {parameter for _, parameters in self._trainable() for parameter in parameters}
        named = {name: parameter for name, parameter in loss.named_parameters() if parameter in trained}
        if not named:
            raise ValueError("model must own the parameters that this optimiser was given")

        def one_row(weights: dict[str, Tensor], row: Tensor, target: Tensor) -> Tensor:
            return functional_call(loss, weights, (row[None], target[None]))

        per_row = vmap(grad_and_value(one_row), in_dims=(None, 0, 0), randomness="different")
        rows = max(1, _GRADIENT_ENTRIES // sum(parameter.numel() for parameter in trained))

        @torch.no_grad()
        def evaluate() -> tuple[Tensor, Measured]:
            weights = {name: parameter.detach() for name, parameter in named.items()}
            total: Any = 0
            sums: dict[str, Any] = dict.fromkeys(named, (0, 0))
            for batch in zip(x.split(rows), y.split(rows), strict=True):
                gradients, values = per_row(weights, *batch)
                total = total + values.sum()
                for name, gradient in gradients.items():
                    sums[name] = sums[name][0] + gradient.sum(0), sums[name][1] + gradient.square().sum(0)
            return total / len(x), {named[name]: (g / len(x), h / len(x)) for name, (g, h) in sums.items()}

        return self._step_on_draws(evaluate)

    def _divisors(self, scales: list[Tensor], decay: float) -> Any:
        return torch._foreach_add(scales, decay)
