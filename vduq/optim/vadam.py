"""Vadam, Vprop and VadaGrad (Khan et al., 2018): Adam, RMSprop and AdaGrad with noise in the weights."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.optimizer import ParamsT

from vduq._utils import checks
from vduq.optim import settings
from vduq.optim.core import Group, VariationalOptimizer

# A count of steps at which the bias corrections of torch's kernel are 1.
_TOO_LATE_TO_CORRECT = 1e12
# A step's share of the running curvature grows about as this power of its number, less one. With 10, the late steps
# of small batches were larger, and cost the validation rows a point.
_FORGETTING = 4


class Vadam(VariationalOptimizer):
    r"""Adam whose scale :math:`s` also gives the posterior variance :math:`T/(NBs + \lambda)`.

    With :math:`g` the batch's mean gradient at drawn weights, and hats for Adam's bias correction:

    .. math::

        m &\leftarrow \beta_1 m + (1 - \beta_1)(g + \lambda\mu/N) \\
        s &\leftarrow \beta_2 s + (1 - \beta_2)\,g^2 \\
        \mu &\leftarrow \mu - \alpha\,\hat m / (\sqrt{\hat s} + \lambda/N)

    **The default posterior is tempered and corrected.** It approximates :math:`[p(D \mid \theta)\,p(\theta)]^{1/T}`,
    which has the posterior's mode and :math:`T` times its variance. With :math:`d` trainable weights,
    :math:`T = \min(1, N/50d)`. The noise then adds at most about 0.01 to a row's loss, where at :math:`T = 1` it drowns
    a network that has more weights than rows. And the square of a mean over :math:`B` rows understates their curvature
    :math:`B` times, if :math:`B` is well below :math:`N`, so :math:`s` is multiplied by :math:`B`. The first
    gradients are large because the fit is bad, so at step :math:`t` the rate :math:`1 - \beta_2` is at least
    :math:`4/(t + 3)`, which forgets them, unless ``initial_precision`` is set.

    Args:
        params: Parameters, or groups of them with options of their own.
        num_data: :math:`N`, the number of training rows.
        lr: :math:`\alpha`, by default 0.005. A pretrained network needs less, as it does with Adam.
        betas: The two averages' rates.
        prior_precision: :math:`\lambda`, the inverse variance of the zero-mean Gaussian prior.
        temperature: :math:`T`. Set it to 1 for the untempered posterior.
        batch_size: :math:`B`, the rows behind one step. ``vduq.fit`` and the trainers' callbacks supply it; a loop of
            your own is taken to have 32. Training bears a wrong value well, but the curvature is off by the same
            factor, so there drop a last batch of a few rows. If ``num_data`` counts tokens, give a step's tokens.
        initial_precision: :math:`NBs + \lambda` at the start; by default the prior's.
        num_draws: Weight draws per step.
        max_grad_norm: Shrinks the step when the gradient is unusually long, and longer than this. It leaves :math:`s`
            alone.
        published: Take the algorithm and the defaults of Khan et al. (2018): :math:`T = B = 1`,
            :math:`\alpha = 0.001`, and no bias correction of the variance's :math:`s`. A large network then needs a
            large ``initial_precision``. Every step also makes fresh noise, where by default a large layer on a CPU
            reads a random window of two million stored normal numbers.

    Example:
        >>> import torch
        >>> from vduq.optim import Vadam
        >>> x, network = torch.randn(100, 1), torch.nn.Linear(1, 1)
        >>> y = 2 * x + 0.1 * torch.randn(100, 1)
        >>> optimizer = Vadam(network.parameters(), num_data=100, lr=0.05)
        >>> for _ in range(300):
        ...     optimizer.zero_grad()
        ...     with optimizer.sample_weights():
        ...         (torch.nn.functional.mse_loss(network(x), y).log() / 2).backward()
        ...     optimizer.step()
        >>> round(network.weight.item()), len(optimizer.posterior_std())
        (2, 2)
    """

    SCALE_FREE = True

    def __init__(
        self,
        params: ParamsT,
        num_data: int,
        lr: float | None = None,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        prior_precision: float = 1.0,
        temperature: float | None = None,
        batch_size: int | None = None,
        initial_precision: float | None = None,
        num_draws: int = 1,
        max_grad_norm: float | None = None,
        published: bool = False,
    ) -> None:
        options = settings.resolve(settings.VADAM, published, lr=lr, temperature=temperature, batch_size=batch_size)
        options |= {"num_data": num_data, "prior_precision": prior_precision, "initial_precision": initial_precision}
        super().__init__(params, options | {"betas": betas, "num_draws": num_draws}, max_grad_norm)

    def _update(
        self, group: Group, parameters: list[Tensor], gradients: list[Tensor], curvatures: list[Tensor | None]
    ) -> None:
        from_zero = not group.get("published", True) and group["initial_precision"] is None
        # A weight that was frozen or unused for a while has a bias correction of its own.
        stages = [
            (step, from_zero or "prior_mean" in self.state[each])
            for step, each in zip(self._count_step(parameters), parameters, strict=True)
        ]
        for stage in set(stages):
            chosen = [each for each, own in enumerate(stages) if own == stage]
            tensors: Any = ([each[at] for at in chosen] for each in (parameters, gradients, curvatures))
            self._adam(group, *stage, *tensors)

    def _adam(
        self,
        group: Group,
        step: int,
        corrected: bool,
        parameters: list[Tensor],
        gradients: list[Tensor],
        curvatures: Any,
    ) -> None:
        (beta1, beta2), decay = group["betas"], self._prior_decay(group)
        momenta, scales = (self._buffers(group, parameters, name) for name in ("momentum", self.CURVATURE))
        correction = 1 - beta2**step
        if corrected:
            # At this rate the state holds the corrected average itself, so the variance and the next prior see it too.
            least = 0.0 if group.get("published", True) else _FORGETTING / (step + _FORGETTING - 1)
            beta2, correction = 1 - max((1 - beta2) / correction, least), 1.0
        # Both bias corrections move into two scalars, which saves passes over the weights.
        rate, epsilon = group["lr"] * math.sqrt(correction) / (1 - beta1**step), decay * math.sqrt(correction)
        # Momentum keeps a step stable up to a rate that is higher by the inverse of this factor.
        damped_rate = rate * (1 - beta1) / (1 + beta1)
        plain = curvatures[0] is None and not any(self._stiff(group, each, damped_rate) for each in parameters)
        if beta1 and beta2 and plain and all(map(_can_fuse, parameters, gradients)):
            # This is Adam with the prior in its averages and as its epsilon, so torch's one-pass kernel serves.
            self._add_pull(group, parameters, momenta, (1 - beta1) / beta1)
            self._add_prior_curvature(group, parameters, scales, (1 - beta2) / beta2)
            late = [each.new_full((), _TOO_LATE_TO_CORRECT, dtype=torch.float32) for each in parameters]
            options = {"lr": rate, "beta1": beta1, "beta2": beta2, "eps": epsilon, "weight_decay": 0}
            adam(parameters, gradients, momenta, scales, [], late, fused=True, amsgrad=False, maximize=False, **options)
            return
        torch._foreach_lerp_(momenta, gradients, 1 - beta1)
        self._add_pull(group, parameters, momenta, 1 - beta1)
        self._average_curvature(scales, gradients, curvatures, beta2, 1 - beta2)
        self._add_prior_curvature(group, parameters, scales, 1 - beta2)
        divisors = torch._foreach_sqrt(scales)
        torch._foreach_add_(divisors, epsilon)
        self._prevent_overshoot(group, parameters, divisors, damped_rate)
        torch._foreach_addcdiv_(parameters, momenta, divisors, -rate)


def _can_fuse(parameter: Tensor, gradient: Tensor) -> bool:
    return (
        parameter.dtype == gradient.dtype
        and parameter.device.type in ("cpu", "cuda")
        and parameter.is_contiguous()
        and gradient.is_contiguous()
    )


class WithoutMomentum(VariationalOptimizer):
    """What Vprop and VOGN share: each step is the gradient over some function of the running curvature."""

    def _check_options(self, options: Group) -> None:
        super()._check_options(options)
        checks.fraction("beta", options["beta"], or_zero=True)

    def _update(
        self, group: Group, parameters: list[Tensor], gradients: list[Tensor], curvatures: list[Tensor | None]
    ) -> None:
        scales = self._buffers(group, parameters, self.CURVATURE)
        self._average_curvature(scales, gradients, curvatures, group["beta"], 1 - group["beta"])
        self._add_prior_curvature(group, parameters, scales, 1 - group["beta"])
        directions = [gradient.clone() for gradient in gradients]
        self._add_pull(group, parameters, directions)
        divisors = self._divisors(group, scales)
        self._prevent_overshoot(group, parameters, divisors, group["lr"])
        torch._foreach_addcdiv_(parameters, directions, divisors, -group["lr"])

    def _divisors(self, group: Group, scales: list[Tensor]) -> tuple[Tensor, ...]:
        raise NotImplementedError


class Vprop(WithoutMomentum):
    """:class:`Vadam` without momentum or bias correction, as RMSprop is to Adam.

    Args:
        lr: By default 0.003, and 0.001 as published.
        beta: The rate of the running mean of squared gradients: by default 0.99, and 0.999 as published. The other
            arguments are those of :class:`Vadam`.

    Example:
        >>> import torch
        >>> from vduq.optim import Vprop
        >>> weights = torch.zeros(2, requires_grad=True)
        >>> optimizer = Vprop([weights], num_data=100)
        >>> with optimizer.sample_weights():
        ...     (weights - 100).square().sum().backward()
        >>> _ = optimizer.step()
        >>> (weights > 0).tolist()
        [True, True]
    """

    SCALE_FREE = True

    def __init__(
        self,
        params: ParamsT,
        num_data: int,
        lr: float | None = None,
        *,
        beta: float | None = None,
        prior_precision: float = 1.0,
        temperature: float | None = None,
        batch_size: int | None = None,
        initial_precision: float | None = None,
        num_draws: int = 1,
        max_grad_norm: float | None = None,
        published: bool = False,
    ) -> None:
        options = settings.resolve(
            settings.VPROP, published, lr=lr, beta=beta, temperature=temperature, batch_size=batch_size
        )
        options |= {"num_data": num_data, "prior_precision": prior_precision, "initial_precision": initial_precision}
        super().__init__(params, options | {"num_draws": num_draws}, max_grad_norm)

    def _divisors(self, group: Group, scales: list[Tensor]) -> tuple[Tensor, ...]:
        return torch._foreach_add(torch._foreach_sqrt(scales), self._prior_decay(group))


class VadaGrad(VariationalOptimizer):
    r"""AdaGrad on a smoothed objective. It has no prior, and its variance :math:`1/s` only shrinks.

    It is for optimisation and exploration, not inference: :math:`s \leftarrow s + \beta g^2` and
    :math:`\mu \leftarrow \mu - \alpha g/\sqrt{s}`, with :math:`s` starting at ``initial_precision``.

    Args:
        params: Parameters, or groups of them.
        lr: The learning rate.
        beta: How much each squared gradient adds to the precision.
        initial_precision: The inverse variance at the start.
        num_draws: Weight draws per step.
        max_grad_norm: Shrinks the step when the gradient is unusually long, and longer than this.

    Example:
        >>> import torch
        >>> from vduq.optim import VadaGrad
        >>> weights = torch.zeros(2, requires_grad=True)
        >>> optimizer = VadaGrad([weights], lr=0.1)
        >>> with optimizer.sample_weights():
        ...     (weights - 100).square().sum().backward()
        >>> _ = optimizer.step()
        >>> (weights > 0).tolist()
        [True, True]
    """

    SCALE_FREE = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        *,
        beta: float = 0.01,
        initial_precision: float = 1.0,
        num_draws: int = 1,
        max_grad_norm: float | None = None,
    ) -> None:
        checks.positive("beta", beta, or_zero=True)
        checks.positive("initial_precision", initial_precision)
        super().__init__(
            params,
            {"lr": lr, "beta": beta, "initial_precision": initial_precision, "num_draws": num_draws},
            max_grad_norm,
        )

    def _initial_curvature(self, group: Group) -> float:
        return group["initial_precision"]

    def _precisions(self, group: Group, parameters: list[Tensor]) -> list[Tensor]:
        return [scale.clone() for scale in self._buffers(group, parameters, self.CURVATURE)]

    def _update(
        self, group: Group, parameters: list[Tensor], gradients: list[Tensor], curvatures: list[Tensor | None]
    ) -> None:
        scales = self._buffers(group, parameters, self.CURVATURE)
        self._average_curvature(scales, gradients, curvatures, 1.0, group["beta"])
        torch._foreach_addcdiv_(parameters, gradients, torch._foreach_sqrt(scales), -group["lr"])
