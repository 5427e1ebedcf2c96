"""One draw of the weights, and what has happened to the gradients that were taken at it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

Stamps = dict[Tensor, tuple[Tensor | None, int]]
_WATCHED_TENSORS, _WATCHED_ENTRIES = 3, 256


def stamps(parameters: Iterable[Tensor]) -> Stamps:
    """Return what tells whether each parameter's gradient is later replaced or changed."""
    return {each: (each.grad, -1 if each.grad is None else each.grad._version) for each in parameters}


def untouched(before: Stamps) -> bool:
    """Whether every gradient is as it was stamped."""
    return all(each.grad is old and (old is None or old._version == version) for each, (old, version) in before.items())


class Draw:
    """Drawn weights for each parameter.

    Attributes:
        left: The gradients as the last backward pass at this draw left them; empty until there has been one.
    """

    def __init__(self, weights: dict[Tensor, Tensor]) -> None:
        self.weights = weights
        self.left: Stamps = {}
        self._samples: dict[Tensor, Tensor] = {}
        self._means: dict[Tensor, Tensor] = {}

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Put the draw into the parameters, and restore the means exactly on any exit."""
        # Swapping the storage leaves the means untouched, and saves copying them twice.
        means, before = {parameter: parameter.data for parameter in self.weights}, stamps(self.weights)
        with ExitStack() as stack:
            stack.callback(self.restore)
            self._means = means
            _swap(self.weights)
            # Under DDP, gradients are averaged after these hooks, which would look like clipping.
            if not is_distributed():
                for parameter in list(means)[:: -(-len(means) // _WATCHED_TENSORS) or 1]:
                    stack.enter_context(parameter.register_post_accumulate_grad_hook(self._sample))
            yield
        if not untouched(before):
            self.left = stamps(self.weights)
            for parameter in list(means)[-_WATCHED_TENSORS:] if is_distributed() else ():
                self._sample(parameter)

    def restore(self) -> None:
        """Put the means back, unless they are."""
        _swap(self._means)
        self._means = {}

    def accumulating(self) -> bool:
        """Whether gradients taken at this draw are still in place, waiting for more."""
        return bool(self.left) and untouched(self.left)

    def rescale_gradients(self, factor: float) -> None:
        """Multiply the gradients, in a way that does not count as clipping."""
        torch._foreach_mul_(
            [*(each.grad for each in self.weights if each.grad is not None), *self._samples.values()], factor
        )

    def was_clipped(self) -> bool:
        """Whether gradients have shrunk since the backward pass, other than by a loss scale, which is a power of 2."""
        for parameter, sample in self._samples.items():
            now = _leading(parameter)
            if now is not None and not torch.equal(now, sample):
                ratio = float(now.norm() / sample.norm())
                if 0 < ratio < 1 and abs(math.log2(ratio) - round(math.log2(ratio))) > 1e-5:
                    return True
        return False

    def _sample(self, parameter: Tensor) -> None:
        if (found := _leading(parameter)) is not None:
            self._samples[parameter] = found.clone()


def is_distributed() -> bool:
    """Whether several processes are running together."""
    dist = torch.distributed
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _leading(parameter: Tensor) -> Tensor | None:
    gradient = parameter.grad
    return None if gradient is None or gradient.is_sparse else gradient.detach().flatten()[:_WATCHED_ENTRIES]


def _swap(values: dict[Tensor, Tensor]) -> None:
    for parameter, tensor in values.items():
        parameter.data = tensor
    torch.clear_autocast_cache()
