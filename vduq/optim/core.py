"""What the variational optimisers share: drawing weights, and averaging over the draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from vduq import checks

Group = dict[str, Any]
# For each parameter that has a gradient: that gradient, and this draw's estimate of the curvature.
Measured = dict[Tensor, tuple[Tensor, Tensor | None]]
_RULES: dict[str, Callable[[str, Any], None]] = {
    "lr": lambda name, value: checks.positive(name, value, or_zero=True),
    "num_data": checks.positive,
    "prior_precision": checks.positive,
    "initial_precision": checks.positive,
    "num_draws": checks.whole_number,
}


class VariationalOptimizer(Optimizer):
    """The base of Vadam and its family. The parameters hold the posterior's means.

    ``step(closure)`` draws weights, calls the closure, and updates the means and variances. The closure zeroes the
    gradients, computes the **mean** negative log-likelihood of a batch, backpropagates and returns it. Add no weight
    decay: the prior is part of the update. Without a closure, run the backward pass under :meth:`sample_weights`,
    and then call ``step()``.

    A non-finite loss or gradient raises ``FloatingPointError``, and leaves the weights and the state as they were.
    """

    # The state that holds each weight's running curvature.
    CURVATURE = "curvature"
    # Class-level defaults, because copying an optimiser keeps only its groups and state.
    _sampling = False
    _last_draw: dict[Tensor, Tensor] | None = None

    def add_param_group(self, param_group: Group) -> None:
        """Add a group of parameters, and check its options."""
        self._check_options(self.defaults | param_group)
        super().add_param_group(param_group)

    @torch.no_grad()
    def posterior_std(self) -> list[Tensor]:
        """Return each parameter's standard deviations, in the groups' order. A frozen parameter's are zero."""
        stds: dict[Tensor, Tensor] = {}
        for group, parameters in self._trainable():
            stds |= dict(zip(parameters, self._precisions(group, parameters), strict=True))
        every = [parameter for group in self.param_groups for parameter in group["params"]]
        return [stds[each].rsqrt() if each in stds else torch.zeros_like(each) for each in every]

    @contextmanager
    def sample_weights(self, generator: torch.Generator | None = None) -> Iterator[None]:
        """Put a draw from the posterior into the parameters, and restore the means exactly on any exit."""
        gradients = {each: _stamp(each.grad) for _, parameters in self._trainable() for each in parameters}
        with self._drawn(generator) as draw:
            yield
        if any(each.grad is not old or _stamp(each.grad)[1] != version for each, (old, version) in gradients.items()):
            self._last_draw = draw

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """Take one step, and return the closure's loss averaged over the draws."""
        if closure is not None:
            return self._step_on_draws(lambda: (closure(), None))
        if self._sampling or self._last_draw is None:
            raise RuntimeError(
                "step needs a closure, or to follow a `with optimizer.sample_weights():` block with a backward pass"
            )
        draw, self._last_draw = self._last_draw, None
        self._apply(self._from_gradients(draw), None)
        return None

    def _check_options(self, options: Group) -> None:
        for name, rule in _RULES.items():
            if options.get(name) is not None or name == "lr":
                rule(name, options[name])
        for beta in options.get("betas", ()):
            checks.fraction("betas", beta, or_zero=True)
        if (options.get("initial_precision") or torch.inf) < options.get("prior_precision", 0):
            raise ValueError("initial_precision must be at least prior_precision")
        if options["num_draws"] != self.defaults["num_draws"]:
            raise ValueError("num_draws must be the same in every group")

    def _initial_curvature(self, group: Group) -> float:
        """Return the curvature at which the precision is ``initial_precision``, by default the prior's."""
        return ((group["initial_precision"] or group["prior_precision"]) - group["prior_precision"]) / group["num_data"]

    def _precisions(self, group: Group, parameters: list[Tensor]) -> list[Tensor]:
        """Return new tensors that hold the inverse variances."""
        precisions = torch._foreach_mul(self._buffers(group, parameters, self.CURVATURE), group["num_data"])
        torch._foreach_add_(precisions, group["prior_precision"])
        return list(precisions)

    def _update(self, group: Group, parameters: list[Tensor], gradients: list[Tensor], curvatures: list[Any]) -> None:
        """Update the means and the state. A curvature of ``None`` stands for the squared gradient."""
        raise NotImplementedError

    def _curvature_of_draw(self, draw: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """Return estimates of the curvature other than the squared gradient, if the method has any."""
        return {}

    def _buffers(self, group: Group, parameters: list[Tensor], name: str) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                start = self._initial_curvature(group) if name == self.CURVATURE else 0.0
                self.state[parameter][name] = torch.full_like(parameter, start)
        return [self.state[parameter][name] for parameter in parameters]

    def _count_step(self, parameters: list[Tensor]) -> list[int]:
        for parameter in parameters:
            self.state[parameter]["step"] = self.state[parameter].get("step", 0) + 1
        return [self.state[parameter]["step"] for parameter in parameters]

    def _average_curvature(
        self, running: list[Tensor], gradients: list[Tensor], curvatures: list[Any], keep: float, add: float
    ) -> None:
        torch._foreach_mul_(running, keep)
        if curvatures[0] is None:
            torch._foreach_addcmul_(running, gradients, gradients, add)
        else:
            torch._foreach_add_(running, curvatures, alpha=add)

    def _trainable(self) -> list[tuple[Group, list[Tensor]]]:
        listed = [(group, [each for each in group["params"] if each.requires_grad]) for group in self.param_groups]
        return [(group, parameters) for group, parameters in listed if parameters]

    @contextmanager
    def _drawn(self, generator: torch.Generator | None = None) -> Iterator[dict[Tensor, Tensor]]:
        if self._sampling:
            raise RuntimeError("the weights are already sampled: do not nest sample_weights, or step inside it")
        draw: dict[Tensor, Tensor] = {}
        with torch.no_grad():
            for group, parameters in self._trainable():
                stds = self._precisions(group, parameters)
                torch._foreach_rsqrt_(stds)
                for parameter, std in zip(parameters, stds, strict=True):
                    draw[parameter] = torch.addcmul(parameter, standard_normal_like(parameter, generator), std, out=std)
        # Swapping the storage leaves the means untouched, and saves copying them twice.
        means = {parameter: parameter.data for parameter in draw}
        try:
            self._sampling = True
            for parameter, weights in draw.items():
                parameter.data = weights
            yield draw
        finally:
            for parameter, mean in means.items():
                parameter.data = mean
            self._sampling = False

    @torch.no_grad()
    def _from_gradients(self, draw: dict[Tensor, Tensor]) -> Measured:
        used = {parameter: weights for parameter, weights in draw.items() if parameter.grad is not None}
        curvatures = self._curvature_of_draw(used)
        return {each: (each.grad.to_dense(), curvatures.get(each)) for each in used if each.grad is not None}

    def _step_on_draws(self, evaluate: Callable[[], tuple[Any, Measured | None]]) -> Any:
        draws = self.param_groups[0]["num_draws"]
        losses: list[Any] = []
        sums: dict[Tensor, tuple[Tensor, Tensor]] = {}
        for _ in range(draws):
            with self._drawn() as draw, torch.enable_grad():
                self.zero_grad()
                loss, measured = evaluate()
            losses.append(loss.detach() if isinstance(loss, Tensor) else loss)
            measured = self._from_gradients(draw) if measured is None else measured
            for parameter, (gradient, curvature) in measured.items() if draws > 1 else ():
                total = sums.get(parameter, (0, 0))
                sums[parameter] = (
                    total[0] + gradient,
                    total[1] + (gradient.square() if curvature is None else curvature),
                )
        assert measured is not None
        if draws > 1:
            measured = {each: (gradient / draws, curvature / draws) for each, (gradient, curvature) in sums.items()}
        mean_loss = None if losses[0] is None else sum(losses) / draws
        self._last_draw = None
        self._apply(measured, mean_loss)
        return mean_loss

    @torch.no_grad()
    def _apply(self, measured: Measured, loss: Any) -> None:
        if not measured:
            raise RuntimeError("no parameter has a gradient: the closure must call backward")
        # A sum of squares is finite only if every entry is, and its square too.
        totals = [torch.dot(gradient.flatten(), gradient.flatten()) for gradient, _ in measured.values()]
        totals += [curvature.sum() for _, curvature in measured.values() if curvature is not None]
        totals += [] if loss is None else [torch.as_tensor(loss).sum()]
        if not torch.stack([total.to(totals[0]) for total in totals]).isfinite().all():
            raise FloatingPointError("the loss or a gradient is not finite, so this step was not taken")
        for group, trainable in self._trainable():
            if parameters := [parameter for parameter in trainable if parameter in measured]:
                gradients, curvatures = zip(*(measured[parameter] for parameter in parameters), strict=True)
                self._update(group, parameters, list(gradients), list(curvatures))


def standard_normal_like(tensor: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Return standard normal noise shaped and placed as ``tensor``, from a generator on any device."""
    source = tensor.device if generator is None else generator.device
    return torch.randn(tensor.shape, generator=generator, dtype=tensor.dtype, device=source).to(tensor.device)


def _stamp(gradient: Tensor | None) -> tuple[Tensor | None, int]:
    return gradient, -1 if gradient is None else gradient._version
