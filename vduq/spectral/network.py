"""Spectral normalisation of a whole network."""

import copy
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from vduq import checks, state
from vduq.spectral.batch_norm import BatchNorm, SpectralBatchNorm, batch_norm_constant
from vduq.spectral.convolution import SpectralConv
from vduq.spectral.layer import SpectralLayer
from vduq.spectral.linear import SpectralLinear

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def constrain(
    module: nn.Module,
    spectral_bound: float,
    example_input: Any,
    *,
    batch_norm: bool = True,
    power_iterations: int = 1,
    skip: Collection[str | type[nn.Module]] = (),
) -> nn.Module:
    """Return a copy of ``module`` in which no linear, convolution or batch-norm layer exceeds the bound.

    Args:
        module: Any network. It is left as it is.
        spectral_bound: The cap on each layer's Lipschitz constant.
        example_input: A batch of the largest size that the network will see. A convolution's norm depends on it.
        batch_norm: Pass ``False`` to leave batch normalisation free.
        power_iterations: Updates of each norm's estimate per training step.
        skip: Names or types of modules to leave free, with everything inside them.

    Raises:
        ValueError: If a layer has weights that cannot be bounded and is not in ``skip``.

    Example:
        >>> import torch
        >>> from vduq.spectral import constrain, lipschitz_constants
        >>> network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8))
        >>> capped = constrain(network, 0.5, torch.zeros(1, 3, 16, 16))
        >>> {name: round(value, 2) for name, value in lipschitz_constants(capped).items()}
        {'0': 0.5, '1': 0.5}
    """
    checks.positive("spectral_bound", spectral_bound)
    checks.flag("batch_norm", batch_norm)
    checks.whole_number("power_iterations", power_iterations)
    copied = fold(module)
    free = _skipped(copied, [skip] if isinstance(skip, str | type) else skip)
    if not batch_norm:
        free |= {part for part in copied.modules() if isinstance(part, BatchNorm)}
    sizes = _input_sizes(copied, example_input)

    def bounded(name: str, part: nn.Module) -> nn.Module:
        if part in free:
            return part
        # Exact types only: a subclass may compute anything with its weight.
        if type(part) is nn.Linear and _is_plain(part):
            return SpectralLinear(part, spectral_bound, power_iterations)
        if type(part) in _CONVOLUTIONS and _is_plain(part):
            assert isinstance(part, _CONVOLUTIONS)
            if part not in sizes:
                raise ValueError(f"example_input never reaches the convolution {name!r}; pass skip=[{name!r}]")
            return SpectralConv(part, spectral_bound, sizes[part], power_iterations)
        if type(part) in _BATCH_NORMS and part.track_running_stats:
            assert isinstance(part, _BATCH_NORMS)
            return SpectralBatchNorm(part, spectral_bound)
        if isinstance(part, BatchNorm) or next(part.parameters(recurse=False), None) is not None:
            raise ValueError(
                f"cannot bound the layer {name!r} ({type(part).__name__}); pass skip=[{name!r}] to leave it free"
            )
        return part

    return _replace(copied, bounded)


@torch.no_grad()
def refresh_batch_norm(module: nn.Module, x: Any, *, batch_size: int = 128) -> None:
    """Replace every batch-norm layer's running statistics with their average over the inputs ``x``.

    Capping a trained network rescales its layers, which makes those statistics wrong. A slow running average
    would take hundreds of steps to recover, and the batch-norm cap is computed from it.
    """
    checks.whole_number("batch_size", batch_size, minimum=2)
    x = checks.as_rows("x", x)
    layers = [part for part in module.modules() if isinstance(part, SpectralBatchNorm | BatchNorm)]
    momenta: list[Any] = [layer.momentum for layer in layers]
    try:
        with state.mode(module, training=False):
            for count, batch in enumerate(x.tensor_split(max(1, len(x) // batch_size)), 1):
                for layer in layers:
                    layer.train().momentum = 1 / count
                module(state.to_inputs(batch, module))
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum


def fold(module: nn.Module) -> nn.Module:
    """Return a copy of ``module`` in which plain torch layers, holding the normalised weights, replace ours."""
    return _replace(copy.deepcopy(module), lambda _, part: part.folded() if isinstance(part, SpectralLayer) else part)


@torch.no_grad()
def lipschitz_constants(module: nn.Module, example_input: Any = None) -> dict[str, float]:
    """Measure the Lipschitz constant of each linear, convolution and batch-norm layer, as applied in evaluation.

    Args:
        module: Any network, constrained or not.
        example_input: A batch of inputs. Only unconstrained convolutions need it, to learn their input's size.

    Returns:
        Each layer's constant by its name.
    """
    sizes = {} if example_input is None else _input_sizes(module, example_input)
    constants = {}
    for name, part in module.named_modules():
        if isinstance(part, SpectralLayer):
            constants[name] = part.lipschitz_constant()
        elif isinstance(part, nn.Linear):
            constants[name] = float(torch.linalg.matrix_norm(part.weight.cpu().double(), 2))
        elif isinstance(part, BatchNorm) and part.running_var is not None:
            constants[name] = float(batch_norm_constant(part.weight, part.running_var, part.eps))
        elif isinstance(part, _CONVOLUTIONS):
            if part not in sizes:
                raise ValueError(f"example_input must reach the convolution {name!r}: its norm depends on the size")
            constants[name] = float(SpectralConv(part, 1.0, sizes[part]).estimate())
    return constants


def _is_plain(layer: nn.Module) -> bool:
    """Whether the weight is a parameter, and not computed by a hook such as ``weight_norm``."""
    return isinstance(layer.weight, nn.Parameter)


def _replace(root: nn.Module, replacement: Callable[[str, nn.Module], nn.Module]) -> nn.Module:
    """Replace modules in place. One that is used under several names stays one module."""
    replaced: dict[nn.Module, nn.Module] = {}
    for name, part in list(root.named_modules(remove_duplicate=False)):
        if part not in replaced:
            replaced[part] = replacement(name, part)
        if name and replaced[part] is not part:
            parent, _, child = name.rpartition(".")
            setattr(root.get_submodule(parent), child, replaced[part])
    return replaced[root]


def _skipped(root: nn.Module, skip: Collection[str | type[nn.Module]]) -> set[nn.Module]:
    named = dict(root.named_modules(remove_duplicate=False))
    chosen = []
    for entry in skip:
        if not isinstance(entry, str):
            chosen += [part for part in named.values() if isinstance(part, entry)]
        elif entry in named:
            # Naming the root frees its own parameters, not the whole network.
            chosen.append(named[entry])
        else:
            raise ValueError(f"skip names {entry!r}, which is not a module of this network")
    return {inner for part in chosen for inner in ([part] if part is root else part.modules())}


def _input_sizes(root: nn.Module, example_input: Any) -> dict[nn.Module, tuple[int, ...]]:
    """Return the largest spatial size at which each convolution is called."""
    sizes: dict[nn.Module, tuple[int, ...]] = {}

    def note(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        size = tuple(inputs[0].shape[-len(layer.kernel_size) :])
        sizes[layer] = tuple(map(max, size, sizes.get(layer, size)))

    example = state.to_inputs(checks.as_rows("example_input", example_input)[:2], root)
    hooks = [part.register_forward_pre_hook(note) for part in root.modules() if isinstance(part, _CONVOLUTIONS)]
    try:
        with state.mode(root, training=False), torch.no_grad():
            root(example)
    except RuntimeError as error:
        raise ValueError(f"the network cannot take example_input of shape {tuple(example.shape)}: {error}") from error
    finally:
        for hook in hooks:
            hook.remove()
    return sizes
