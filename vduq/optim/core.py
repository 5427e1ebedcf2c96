"""What the variational optimisers share: drawing weights, and averaging over the draws."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from vduq._utils import checks, seeding
from vduq._utils.types import Fields
from vduq.optim import settings
from vduq.optim.draws import Draw, Stamps, is_distributed, stamps, untouched
from vduq.optim.noise import pooled_normal_like, standard_normal_like

Group = Fields
# For each parameter that has a gradient: that gradient, and this draw's estimate of the curvature.
Measured = dict[Tensor, tuple[Tensor, Tensor | None]]
_RULES: dict[str, Callable[..., None]] = {
    "lr": lambda name, value: checks.positive(name, value, or_zero=True),
    "num_data": settings.check_num_data,
    "prior_precision": checks.positive,
    "initial_precision": checks.positive,
    "temperature": checks.positive,
    "batch_size": checks.whole_number,
    "damping": lambda name, value: checks.positive(name, value, or_zero=True),
    "num_draws": checks.whole_number,
}


class VariationalOptimizer(Optimizer):
    """The base of Vadam and its family. The parameters hold the posterior's means.

    ``step(closure)`` draws weights, calls the closure, and updates the means and variances. The closure zeroes the
    gradients, computes the **mean** negative log-likelihood of a batch, backpropagates and returns it. Add no weight
    decay: the prior is part of the update. Without a closure, run the backward pass under :meth:`sample_weights`,
    and then call ``step()``.

    The loss's scale weighs the data against the prior, so a loss that is too small underfits. Sum it over a row's
    outputs. ``mse_loss`` states a noise variance of 0.5; ``outputs / 2 * mse_loss(...).log()`` leaves it to the data.

    To accumulate, put each micro-batch's backward pass under :meth:`sample_weights`, and scale the losses so that they
    add up to the mean. They all get one draw, so the result is that of one large batch. Loss scaling works as for Adam.
    Clipped gradients would understate the curvature, so they are refused: set ``max_grad_norm`` instead.

    A non-finite loss or gradient raises ``FloatingPointError``, and leaves the weights and the state as they were.

    Args:
        params: Parameters, or groups of them.
        defaults: The options of a group that does not set its own.

    Attributes:
        max_grad_norm: If the whole gradient is longer than this, the step shrinks in proportion. The curvature, and so
            the posterior's width, still comes from the gradient as it was. Adam's step does not feel a limit that most
            gradients pass, so for Vadam, Vprop and VadaGrad it is never below twice their recent length.
        sampling: Whether the parameters now hold a draw.
        driven: Whether a trainer's callback makes the draws, so that ``step`` only runs its closure.

    Example:
        >>> import torch
        >>> from vduq.optim import VariationalOptimizer
        >>> from vduq.optim import Vadam
        >>> weights = torch.zeros(2, requires_grad=True)
        >>> optimizer = Vadam([weights], num_data=100, lr=0.1)
        >>> for target in (9.0, 11.0):  # Two micro-batches, each with half of the loss.
        ...     with optimizer.sample_weights():
        ...         ((weights - target).square().sum() / 2).backward()
        >>> _ = optimizer.step()
        >>> weights.detach().round(decimals=1)
        tensor([0.1000, 0.1000])
    """

    # The state that holds each weight's running curvature.
    CURVATURE = "curvature"
    # Whether a step is the gradient over the root of its running square, and so the same at any scale of the loss.
    SCALE_FREE = False
    # Class-level defaults, because copying an optimiser keeps only its groups and state.
    sampling = driven = False
    _draw: Draw | None = None
    _stepped_on: Stamps | None = None
    _zeroings = _shared_draws = 0
    _share_of_batch = 1.0

    def __init__(self, params: ParamsT, defaults: Group, max_grad_norm: float | None = None) -> None:
        super().__init__(params, defaults)
        self.max_grad_norm = max_grad_norm
        self._temper()

    @property
    def max_grad_norm(self) -> float | None:  # noqa: D102
        return self.param_groups[0].get("max_grad_norm")

    @max_grad_norm.setter
    def max_grad_norm(self, limit: float | None) -> None:
        if limit is not None:
            checks.positive("max_grad_norm", limit)
        self.param_groups[0]["max_grad_norm"] = limit

    def add_param_group(self, param_group: Group) -> None:
        """Add a group of parameters, and check its options.

        Args:
            param_group: ``"params"``, and any options that differ from the optimiser's. After :meth:`consolidate`,
                these weights alone have the zero-mean prior.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> optimizer = Vadam(torch.nn.Linear(3, 2).parameters(), num_data=100)
            >>> optimizer.add_param_group({"params": torch.nn.Linear(2, 1).parameters(), "lr": 0.01})
            >>> len(optimizer.posterior_std())
            4
        """
        self._check_options(self.defaults | param_group)
        if param_group.get("weight_decay") and "weight_decay" not in self.defaults:
            raise ValueError("weight_decay would be ignored: the prior takes its place, so set prior_precision")
        super().add_param_group(param_group)

    @torch.no_grad()
    def posterior_std(self) -> list[Tensor]:
        """Return the standard deviations with which the weights are drawn.

        Returns:
            A tensor for each parameter, shaped like it, in the groups' order. A frozen parameter's are zero.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> weights = torch.zeros(2, requires_grad=True)
            >>> Vadam([weights], num_data=100, prior_precision=4.0).posterior_std()
            [tensor([0.5000, 0.5000])]
        """
        self._temper()
        stds: dict[Tensor, Tensor] = {}
        for group, parameters in self._trainable():
            stds |= dict(zip(parameters, self._precisions(group, parameters), strict=True))
        every = [parameter for group in self.param_groups for parameter in group["params"]]
        return [stds[each].rsqrt() if each in stds else torch.zeros_like(each) for each in every]

    @torch.no_grad()
    def consolidate(self, *, num_data: float) -> None:
        """Make the posterior the prior of what follows, so that new rows add to what the old ones taught.

        Each weight is from now on pulled towards its present mean, as strongly as the rows so far have pinned it down.
        The posterior itself does not change. The new prior is part of ``state_dict``, and so of any checkpoint. Before
        any training, this centres the prior on the weights as they are, which suits a pretrained network.

        Keep this optimiser for the new rows: in Lightning, return it again from ``configure_optimizers``. If a
        scheduler of your own has lowered its learning rate, set that again too.

        Args:
            num_data: The number of **new** rows.

        Raises:
            TypeError: For ``VadaGrad``, which has no prior.
            ValueError: If ``Vadam`` or ``Vprop`` has trained in a loop of your own, with no ``batch_size``.
            RuntimeError: Inside :meth:`sample_weights`, or between a backward pass and its step.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> mean = torch.zeros(1, requires_grad=True)
            >>> optimizer = Vadam([mean], num_data=100, lr=0.02, batch_size=10)
            >>> for centre in (1.0, 3.0):  # As many rows around 1 as around 3, one lot after the other.
            ...     for rows in centre + torch.randn(600, 10):
            ...         _ = optimizer.step(lambda: ((rows - mean).square().mean() / 2).backward())
            ...     optimizer.consolidate(num_data=100)
            >>> round(mean.item())
            2
        """
        settings.check_num_data("num_data", num_data)
        if "num_data" not in self.defaults:
            raise TypeError(f"{type(self).__name__} has no prior to replace; use Vadam, Vprop, VOGN or IVON")
        if not self._between_steps():
            raise RuntimeError("consolidate must follow a step, outside sample_weights")
        if len({group["num_data"] for group in self.param_groups}) > 1:
            raise ValueError("num_data must be the same in every group, or one new count cannot replace it")
        first = self.param_groups[0]
        if first.get("steps") and not (first.get("batch_size", 1) or first.get("trainer_batch_size")):
            raise ValueError(
                "consolidate needs the rows of a step, to weigh the rows so far: give the optimiser its batch_size. "
                'To keep this training, set group["batch_size"] in each of its param_groups'
            )
        for group in self.param_groups:
            # A frozen weight that has never trained keeps the first prior, for the day that it is thawed.
            known = [each for each in group["params"] if each.requires_grad or self.state.get(each)]
            for parameter, curvature in zip(known, self._buffers(group, known, self.CURVATURE), strict=True):
                carried = curvature * (group["num_data"] / num_data)
                mean = parameter.to(carried.dtype, copy=True)
                prior = {"prior_mean": mean, "prior_curvature": carried.clone()}
                peak = float(carried.max()) if carried.numel() else 0.0
                self.state[parameter] = {self.CURVATURE: carried, "prior_peak": peak, **prior}
            self._recount(group, num_data)
        self._recount(self.defaults, num_data)

    @contextmanager
    def sample_weights(self, generator: torch.Generator | None = None) -> Iterator[None]:
        """Put a draw from the posterior into the parameters, and restore the means exactly on any exit.

        Each block gets a new draw, unless the gradients of the one before are still waiting for a step.

        Args:
            generator: The source of the noise. By default torch's global generator.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> weights = torch.zeros(2, requires_grad=True)
            >>> with Vadam([weights], num_data=100).sample_weights():
            ...     print(bool(weights.any()))
            True
            >>> bool(weights.any())
            False
        """
        fresh = generator is not None or not torch.is_grad_enabled()
        draw = self._draw if not fresh and self._draw and self._draw.accumulating() else self._new_draw(generator)
        with self._holding(draw):
            yield
        if draw.left:
            self._draw = draw

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """Take one step.

        Args:
            closure: Computes a batch's mean loss, backpropagates and returns it. Without one, the step uses the
                gradients that were taken under :meth:`sample_weights`.

        Returns:
            The closure's loss, a scalar, averaged over the draws. ``None`` without a closure.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> weights = torch.zeros(2, requires_grad=True)
            >>> def closure():
            ...     loss = (weights - 1).square().sum()
            ...     loss.backward()
            ...     return loss
            >>> Vadam([weights], num_data=100).step(closure).shape
            torch.Size([])
        """
        if closure is not None and not self.driven:
            return self._step_on_closure(closure)
        with torch.enable_grad():
            loss = None if closure is None else closure()
        draw, self._draw = self._draw, None
        if draw is None and self.driven:
            return loss
        if self.sampling or draw is None:
            raise RuntimeError(
                "step needs a closure, or to follow a `with optimizer.sample_weights():` block with a backward pass. "
                "In Hugging Face's Trainer, add the callback vduq.optim.huggingface.VariationalCallback()"
            )
        self._apply(self._from_gradients(draw), None)
        return loss

    def load_state_dict(self, state_dict: Fields) -> None:
        """Load a state, as in any torch optimiser, but without rounding it to half-precision weights' type.

        Args:
            state_dict: From ``state_dict()``. Its options and its prior replace this optimiser's.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> weights = [torch.zeros(2, requires_grad=True)]
            >>> optimizer = Vadam(weights, num_data=1)
            >>> optimizer.load_state_dict(Vadam(weights, num_data=100).state_dict())
            >>> optimizer.param_groups[0]["num_data"]
            100
        """
        super().load_state_dict(state_dict)
        # A group that is added later must count the rows as the loaded ones do.
        if "num_data" in self.defaults:
            self._recount(self.defaults, self.param_groups[0]["num_data"])
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                for name, values in state_dict["state"].get(key, {}).items():
                    if isinstance(values, Tensor) and values.dtype.itemsize > parameter.dtype.itemsize < 4:
                        self.state[parameter][name] = values.to(parameter.device, copy=True)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, as in any torch optimiser.

        Args:
            set_to_none: Drop them, which is quicker than filling them with zeros.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> weights = torch.zeros(2, requires_grad=True)
            >>> weights.sum().backward()
            >>> Vadam([weights], num_data=100).zero_grad()
            >>> weights.grad is None
            True
        """
        self._zeroings += 1
        super().zero_grad(set_to_none)

    def rescale_gradients(self, factor: float) -> None:
        """Multiply the accumulated gradients, to make them those of a mean. This does not count as clipping.

        Args:
            factor: The multiplier.

        Example:
            >>> import torch
            >>> from vduq.optim import Vadam
            >>> weights = torch.zeros(2, requires_grad=True)
            >>> optimizer = Vadam([weights], num_data=100)
            >>> for _ in range(3):
            ...     with optimizer.sample_weights():
            ...         weights.sum().backward()
            >>> optimizer.rescale_gradients(1 / 3)
            >>> weights.grad
            tensor([1., 1.])
        """
        if self._draw is not None:
            self._draw.rescale_gradients(factor)

    @torch.no_grad()
    def _expect_batches(self, rows: int | None) -> None:
        """Take the rows of a step from a trainer, unless the user gave them. The posterior stays as it is."""
        for group in self.param_groups:
            if rows and group.get("batch_size", 1) is None:
                factor, group["trainer_batch_size"] = settings.batch_size(group) / rows, rows
                for state in (self.state.get(each, {}) for each in group["params"]):
                    for name in state.keys() & {self.CURVATURE, "prior_curvature", "prior_peak"}:
                        state[name] = state[name] * factor

    def _expect_share(self, share: float) -> None:
        """Take the next step's rows from a trainer, as a share of the usual. Processes might not agree on them."""
        if self.param_groups[0].get("published") is False and self.SCALE_FREE and not is_distributed():
            self._share_of_batch = min(1.0, share)

    def _temper(self) -> None:
        weights = sum(each.numel() for _, parameters in self._trainable() for each in parameters)
        settings.temper(self.param_groups, weights)

    def _between_steps(self) -> bool:
        return not self.sampling and not (self._draw is not None and self._draw.accumulating())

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
        beyond_prior = (group["initial_precision"] or group["prior_precision"]) - group["prior_precision"]
        return beyond_prior / (group["num_data"] * settings.batch_size(group))

    def _precisions(self, group: Group, parameters: list[Tensor]) -> list[Tensor]:
        """Return new tensors that hold the inverse variances."""
        temperature = group.get("temperature", 1)
        prior, count = (
            group["prior_precision"] / temperature,
            group["num_data"] * settings.batch_size(group) / temperature,
        )
        return [
            torch.add(each.new_full((), prior), each, alpha=count)
            for each in self._buffers(group, parameters, self.CURVATURE)
        ]

    def _update(
        self, group: Group, parameters: list[Tensor], gradients: list[Tensor], curvatures: list[Tensor | None]
    ) -> None:
        """Update the means and the state. A curvature of ``None`` stands for the squared gradient."""
        raise NotImplementedError

    def _curvature_of_draw(self, draw: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """Return estimates of the curvature other than the squared gradient, if the method has any."""
        return {}

    def _buffers(self, group: Group, parameters: list[Tensor], name: str) -> list[Tensor]:
        """Return a state that follows its parameter to a device, in the 32 bits that a slow average needs."""
        for parameter in parameters:
            state, dtype = self.state[parameter], torch.promote_types(parameter.dtype, torch.float32)
            if name not in state:
                start = self._initial_curvature(group) if name == self.CURVATURE else 0.0
                state[name] = torch.full_like(parameter, start, dtype=dtype)
            elif state[name].dtype != dtype or state[name].device != parameter.device:
                state[name] = state[name].to(parameter.device, dtype)
        return [self.state[parameter][name] for parameter in parameters]

    def _count_step(self, parameters: list[Tensor]) -> list[int]:
        for parameter in parameters:
            self.state[parameter]["step"] = self.state[parameter].get("step", 0) + 1
        return [self.state[parameter]["step"] for parameter in parameters]

    def _average_curvature(
        self,
        running: list[Tensor],
        gradients: list[Tensor],
        curvatures: list[Any],
        keep: float,
        add: float,
    ) -> None:
        torch._foreach_mul_(running, keep)
        if curvatures[0] is None:
            torch._foreach_addcmul_(running, gradients, gradients, add)
        else:
            torch._foreach_add_(running, curvatures, alpha=add)

    def _trainable(self) -> list[tuple[Group, list[Tensor]]]:
        listed = [(group, [each for each in group["params"] if each.requires_grad]) for group in self.param_groups]
        return [(group, parameters) for group, parameters in listed if parameters]

    def _prior_decay(self, group: Group) -> float:
        """Return what the prior adds to the gradient, per unit of weight."""
        return group["prior_precision"] / group["num_data"] if "prior_precision" in group else 0.0

    def _recount(self, group: Group, num_data: float) -> None:
        """Change the number of rows, and keep the prior's precision."""
        group["num_data"] = num_data

    def _add_pull(self, group: Group, parameters: list[Tensor], totals: Sequence[Tensor], share: float = 1.0) -> None:
        """Add a share of the prior's gradient, per row, to ``totals``."""
        decay = share * self._prior_decay(group)
        for parameter, total in zip(parameters, totals, strict=True):
            if "prior_mean" not in self.state[parameter]:
                total.add_(parameter, alpha=decay)
                continue
            offset = parameter - self._buffers(group, [parameter], "prior_mean")[0]
            curvature = self._buffers(group, [parameter], "prior_curvature")[0]
            total.add_(offset, alpha=decay).addcmul_(offset, curvature, value=share * settings.batch_size(group))

    def _add_prior_curvature(
        self, group: Group, parameters: list[Tensor], totals: Sequence[Tensor], share: float = 1.0
    ) -> None:
        """Add a share of the earlier rows' curvature to ``totals``, so that a running average never forgets it."""
        for parameter, total in zip(parameters, totals, strict=True):
            if "prior_curvature" in self.state[parameter]:
                total.add_(self._buffers(group, [parameter], "prior_curvature")[0], alpha=share)

    def _stiff(self, group: Group, parameter: Tensor, rate: float) -> bool:
        """Whether the prior's pull, over the root of its curvature, can carry a weight past the prior's mean."""
        return rate * settings.batch_size(group) * self.state[parameter].get("prior_peak", 0.0) ** 0.5 > 1

    def _prevent_overshoot(
        self, group: Group, parameters: list[Tensor], divisors: Sequence[Tensor], rate: float
    ) -> None:
        """Raise the divisors where it can, as after many old rows and few new ones. The optimum stays where it is."""
        for parameter, divisor in zip(parameters, divisors, strict=True):
            if self._stiff(group, parameter, rate):
                divisor.clamp_(min=rate * settings.batch_size(group) * self.state[parameter]["prior_curvature"])

    @torch.no_grad()
    def _new_draw(self, generator: torch.Generator | None = None) -> Draw:
        self._temper()
        weights: dict[Tensor, Tensor] = {}
        if generator is None and is_distributed():
            # Gradients are averaged over the processes, so all must take theirs at the same weights.
            self._shared_draws += 1
            seed = seeding.derive_seed(self.param_groups[0].get("steps", 0), self._shared_draws)
            generator = torch.Generator(self.param_groups[0]["params"][0].device).manual_seed(seed)
        for group, parameters in self._trainable():
            noise = standard_normal_like if group.get("published", True) else pooled_normal_like
            for parameter in parameters:
                # All passes over one tensor come together, while it is in the cache.
                std = self._precisions(group, [parameter])[0].rsqrt_()
                weights[parameter] = torch.addcmul(parameter, noise(std, generator), std, out=std).to(parameter.dtype)
        return Draw(weights)

    @contextmanager
    def _holding(self, draw: Draw) -> Iterator[None]:
        if self.sampling:
            raise RuntimeError("the weights are already sampled: do not nest sample_weights, or step inside it")
        try:
            self.sampling = True
            with draw.in_place():
                yield
        finally:
            self.sampling = False
            # Ctrl-C may land in the first attempt to restore the means.
            draw.restore()

    @torch.no_grad()
    def _from_gradients(self, draw: Draw) -> Measured:
        if draw.was_clipped():
            raise RuntimeError(
                "the gradients were clipped or rescaled after the backward pass, which would widen the posterior; "
                "give the optimiser max_grad_norm instead, or call its rescale_gradients"
            )
        used = {parameter: weights for parameter, weights in draw.weights.items() if parameter.grad is not None}
        curvatures = self._curvature_of_draw(used)
        return {each: (_widened(each.grad.to_dense()), curvatures.get(each)) for each in used if each.grad is not None}

    def _step_on_closure(self, closure: Callable[[], Any]) -> Any:
        """Step on the closure's gradients, and on any that ``sample_weights`` has accumulated. None may be lost."""
        if self._draw is not None and self._draw.accumulating() and self.param_groups[0]["num_draws"] == 1:
            with self.sample_weights():
                loss = torch.enable_grad()(closure)()
            self.step()
            return loss
        held = stamps(each for _, parameters in self._trainable() for each in parameters if each.grad is not None)
        if self._stepped_on is not None and untouched(self._stepped_on):
            held = {}
        earlier = {each: gradient for each, (gradient, _) in held.items() if gradient is not None and gradient.any()}

        def evaluate() -> tuple[Any, None]:
            if not earlier:
                self.zero_grad()
            zeroings, loss = self._zeroings, closure()
            if zeroings == self._zeroings and any(each.grad is gradient for each, gradient in earlier.items()):
                raise RuntimeError(
                    "gradients were accumulated before this step, at other weights than its draw. Run each micro-batch "
                    "under sample_weights(); in Lightning, add the callback vduq.optim.lightning.VariationalCallback()"
                )
            earlier.clear()
            return loss, None

        return self._step_on_draws(evaluate)

    def _step_on_draws(self, evaluate: Callable[[], tuple[Any, Measured | None]]) -> Any:
        draws = self.param_groups[0]["num_draws"]
        losses: list[Any] = []
        sums: dict[Tensor, tuple[Tensor, Tensor]] = {}
        for _ in range(draws):
            with self._holding(draw := self._new_draw()), torch.enable_grad():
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
        self._draw = None
        self._apply(measured, mean_loss)
        return mean_loss

    @torch.no_grad()
    def _apply(self, measured: Measured, loss: object) -> None:
        if not measured:
            raise RuntimeError("no parameter has a gradient: the closure must call backward")
        self._stepped_on = stamps(each for _, parameters in self._trainable() for each in parameters)
        share, self._share_of_batch = self._share_of_batch, 1.0
        # A sum of squares is finite only if every entry is, and its square too.
        totals = [torch.dot(gradient.flatten(), gradient.flatten()) for gradient, _ in measured.values()]
        totals += [curvature.sum() for _, curvature in measured.values() if curvature is not None]
        totals += [] if loss is None else [torch.as_tensor(loss).sum()]
        if not torch.stack([total.to(totals[0]) for total in totals]).isfinite().all():
            raise FloatingPointError("the loss or a gradient is not finite, so this step was not taken")
        # The mean of fewer rows has a larger square, which must not count as curvature.
        first, kept = self.param_groups[0], share**0.5
        if self.max_grad_norm:
            length = kept * float(torch.stack([each.to(totals[0]) for each in totals[: len(measured)]]).sum().sqrt())
            limit = max(self.max_grad_norm, _usual_limit(first, length) if self.SCALE_FREE else 0)
            kept *= limit / max(length, limit)
        first["steps"], self._shared_draws = first.get("steps", 0) + 1, 0
        for group, trainable in self._trainable():
            if parameters := [parameter for parameter in trainable if parameter in measured]:
                gradients, curvatures = zip(*(measured[parameter] for parameter in parameters), strict=True)
                if kept < 1:
                    curvatures = tuple(
                        share * (g.square() if h is None else h) for g, h in zip(gradients, curvatures, strict=True)
                    )
                    gradients = self._shortened(group, parameters, gradients, kept)
                self._update(group, parameters, list(gradients), list(curvatures))

    def _shortened(self, group: Group, parameters: list[Tensor], gradients: Any, share: float) -> Any:
        """The prior's pull shrinks with the data's, or else clipping would move the mean towards the prior's."""
        shortened = torch._foreach_mul(list(gradients), share)
        self._add_pull(group, parameters, shortened, share - 1)
        return shortened


def _usual_limit(group: Group, length: float) -> float:
    """Return twice the geometric mean of the recent gradients' lengths, and count this one in."""
    usual = group.get("usual_grad_norm") or length
    group["usual_grad_norm"] = usual**0.9 * (length or usual) ** 0.1
    return 2 * usual


def _widened(gradient: Tensor) -> Tensor:
    return gradient.float() if gradient.dtype.itemsize < 4 else gradient
