"""The one place that knows what a batch of inputs is: its length, slices, checks, device and call.

Inputs are a tensor, a tuple that is passed as ``network(*x)``, or a mapping that is passed as ``network(**x)``. Every
tensor has one entry per row along its first axis. A ``DataLoader`` yields such batches, with or without targets.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from vduq import checks, state

Inputs = Tensor | tuple[Tensor, ...] | Mapping[str, Tensor]
# The shape of one row, arranged as the inputs are. An axis whose size varies is -1.
RowShape = tuple[int, ...] | list[tuple[int, ...]] | dict[str, tuple[int, ...]]
# What users pass: inputs, arrays or nested lists in their place, or a DataLoader.
Data = Any
Result = TypeVar("Result")
LABELS_KEY, MASK_KEY = "labels", "attention_mask"


class Batch(NamedTuple):
    """Inputs with their targets and, if there are any, the rows' weights."""

    x: Inputs
    y: Tensor
    weight: Tensor | None = None

    def take(self, rows: slice | Tensor) -> "Batch":
        """Return some of the rows."""
        weight = None if self.weight is None else _take(self.weight, rows)
        return Batch(take(self.x, rows), _take(self.y, rows), weight)


def named(x: Inputs, name: str = "x") -> dict[str, Tensor]:
    """Return the tensors of a batch, each under the name that an error message should use."""
    if isinstance(x, Tensor):
        return {name: x}
    return {f"{name}[{key!r}]": each for key, each in (x.items() if isinstance(x, Mapping) else enumerate(x))}


def tensors(x: Inputs) -> list[Tensor]:
    """Return the tensors of a batch."""
    return [x] if isinstance(x, Tensor) else list(x.values() if isinstance(x, Mapping) else x)


def each(function: Callable[..., Tensor], x: Inputs, *others: Any) -> Inputs:
    """Apply ``function`` to every tensor of a batch, or to the matching tensors of several."""
    if isinstance(x, Tensor):
        return function(x, *others)
    if isinstance(x, Mapping):
        return {key: function(value, *(other[key] for other in others)) for key, value in x.items()}
    return tuple(function(*parts) for parts in zip(x, *others, strict=True))


def length(x: Inputs) -> int:
    """Return the number of rows."""
    return tensors(x)[0].shape[0]


def take(x: Inputs, rows: slice | Tensor) -> Inputs:
    """Return the rows of a slice, or those with these indices."""
    return each(lambda tensor: _take(tensor, rows), x)


def split(x: Inputs, size: int) -> Iterator[Inputs]:
    """Yield the rows in batches of ``size``. No rows make one empty batch."""
    if length(x) <= size:
        yield x
    else:
        yield from (take(x, slice(start, start + size)) for start in range(0, length(x), size))


def join(parts: Sequence[Inputs]) -> Inputs:
    """Concatenate batches whose rows have one shape."""
    return each(lambda *pieces: torch.cat(pieces), *parts)


def row_shape(x: Inputs) -> RowShape:
    """Return the shape of one row."""
    if isinstance(x, Tensor):
        return tuple(x.shape[1:])
    shapes = [tuple(tensor.shape[1:]) for tensor in tensors(x)]
    return dict(zip(x, shapes, strict=True)) if isinstance(x, Mapping) else shapes


def merged_shape(known: RowShape, x: Inputs, indices: bool) -> RowShape:
    """Return a lone tensor's ``known`` shape with -1 for each axis along which ``x`` differs, or holds tokens."""
    if not isinstance(x, Tensor) or not isinstance(known, tuple) or len(known) != x.ndim - 1:
        return known
    tokens = indices and not x.is_floating_point()
    return tuple(size if size == found and not tokens else -1 for size, found in zip(known, x.shape[1:], strict=True))


def row_elements(x: Inputs) -> int:
    """Return how many numbers one row holds."""
    return sum(tensor.shape[1:].numel() for tensor in tensors(x))


def call(network: nn.Module, x: Inputs) -> Any:
    """Return the network's output for a batch."""
    state.enter_forward()
    try:
        if isinstance(x, Tensor):
            return network(x)
        return network(**x) if isinstance(x, Mapping) else network(*x)
    finally:
        state.leave_forward()


def features(network: nn.Module, x: Inputs, *, pooled: bool = True) -> Tensor:
    """Return the network's output as one tensor.

    A Hugging Face encoder gives its last hidden state, which ``pooled`` averages over the real tokens or the pixels.
    """
    output = call(network, x)
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping) and "last_hidden_state" in output:
        hidden = output["last_hidden_state"]
        if not pooled or hidden.ndim == 2:
            return hidden
        return mean_over_tokens(hidden, token_mask(x)) if hidden.ndim == 3 else hidden.flatten(2).mean(2)
    found = f"a mapping of {', '.join(output)}" if isinstance(output, Mapping) else type(output).__name__
    raise ValueError(f"features must return a tensor, or a mapping with last_hidden_state; got {found}")


def scores(output: Any) -> Tensor:
    """Return the logits or values in a whole network's output: a tensor, or a Hugging Face model's result."""
    found = output.get("logits") if isinstance(output, Mapping) else output[0] if isinstance(output, tuple) else output
    if not isinstance(found, Tensor):
        raise ValueError(f"network must return a tensor, or a mapping with logits; got {type(output).__name__}")
    return found


def token_mask(x: Inputs) -> Tensor | None:
    """Return which tokens are real and not padding, ``(rows, tokens)``, if the batch says."""
    mask = x.get(MASK_KEY) if isinstance(x, Mapping) else None
    return mask if mask is not None and mask.ndim == 2 else None


def mean_over_tokens(hidden: Tensor, mask: Tensor | None) -> Tensor:
    """Average ``(rows, tokens, channels)`` over the real tokens."""
    if mask is None or mask.shape != hidden.shape[:2]:
        return hidden.mean(1)
    real = (mask != 0)[:, :, None]
    return torch.where(real, hidden, 0).sum(1) / real.sum(1).clamp_min(1)


def as_inputs(name: str, values: Data, network: nn.Module | None = None) -> Inputs:
    """Return what a user passed as tensors, without the labels that a mapping may hold.

    A tuple is the network's arguments if it takes that many, and otherwise a sequence of rows.
    """
    x: Inputs
    if isinstance(values, Tensor):
        return checks.as_rows(name, values)
    if isinstance(values, Dataset | Iterator):
        raise TypeError(f"{name} must be arrays or a DataLoader; wrap the {type(values).__name__} in a DataLoader")
    if isinstance(values, Mapping):
        given = {key: value for key, value in values.items() if key != LABELS_KEY and value is not None}
        x = {key: checks.as_rows(f"{name}[{key!r}]", value) for key, value in given.items()}
    elif isinstance(values, tuple) and len(values) > 1 and _are_arrays(values) and _takes(network, len(values)):
        x = tuple(checks.as_rows(f"{name}[{index}]", value) for index, value in enumerate(values))
    else:
        return checks.as_rows(name, values)
    if not x:
        raise ValueError(f"{name} must hold at least one input")
    if len({len(tensor) for tensor in tensors(x)}) > 1:
        checks.same_length(**named(x, name))
    return x


def check(name: str, x: Inputs, expected: RowShape | None = None) -> None:
    """Require finite inputs that are arranged as ``expected``.

    Only a lone table's width is binding: images and sequences may come in other sizes.
    """
    if expected is not None:
        _check_arrangement(name, x, expected)
    for label, tensor in named(x, name).items():
        checks.finite(label, tensor)


@dataclass(frozen=True)
class Placement:
    """The device and the number types in which a network takes its inputs.

    Attributes:
        indices: Whether a lone tensor of integers holds indices. Otherwise it holds amounts, such as pixels, and
            becomes floats. Integers in a tuple or a mapping always stay as they are.
    """

    device: torch.device
    dtype: torch.dtype | None
    indices: bool

    @classmethod
    def of(cls, network: nn.Module, owner: nn.Module | None = None, indices: bool = False) -> Self:
        """Return the placement of ``network``, or of its ``owner`` if it has no weights."""
        weights = state.first_float(network)
        if weights is None and owner is not None:
            weights = state.first_float(owner)
        indices = indices or state.takes_indices(network)
        return (
            cls(torch.device("cpu"), None, indices) if weights is None else cls(weights.device, weights.dtype, indices)
        )

    def __call__(self, x: Inputs) -> Inputs:
        """Return the batch on the device, with its floats in the network's precision."""
        keep_integers = self.indices or not isinstance(x, Tensor)

        def placed(tensor: Tensor) -> Tensor:
            if tensor.is_floating_point():
                return tensor if self.dtype is None else move(tensor, self.device, self.dtype)
            return move(tensor, self.device, tensor.dtype if keep_integers else self.dtype or torch.get_default_dtype())

        return each(placed, x)


def move(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return a tensor on a device. Only a copy from pinned memory to CUDA is safe to leave unfinished."""
    return tensor.to(device, dtype, non_blocking=device.type == "cuda" and tensor.is_pinned())


def try_network(
    network: nn.Module, x: Inputs, name: str, x_name: str, run: Callable[[Inputs], Result]
) -> tuple[Placement, Result]:
    """Apply ``run`` to two rows in evaluation mode, and return the placement that works and the result.

    A lone tensor of integers is tried as amounts and then as indices, unless the network has an embedding.
    """
    rows, usual = take(x, slice(2)), Placement.of(network)
    integers = isinstance(x, Tensor) and not x.is_floating_point()
    errors = []
    for placement in (usual, replace(usual, indices=True)) if integers and not usual.indices else (usual,):
        try:
            with state.exclusive(network), state.mode(network, training=False), torch.no_grad():
                return placement, run(placement(rows))
        except (RuntimeError, TypeError, IndexError) as error:
            errors.append(error)
    raise ValueError(f"{name} cannot take {x_name}, whose rows have shape {row_shape(x)}: {errors[0]}") from errors[0]


def labelled(x: Data, y: Any, weight: Any, network: nn.Module | None, prefix: str = "", suffix: str = "") -> Batch:
    """Return training rows as tensors of equal length, with checked weights."""
    x_name, y_name, weight_name = (f"{prefix}{name}{suffix}" for name in ("x", "y", "weight"))
    if y is None and isinstance(x, Mapping):
        y = x.get(LABELS_KEY)
    if y is None:
        raise ValueError(f"{y_name} is required, unless {x_name} is a DataLoader or a mapping with {LABELS_KEY!r}")
    targets = checks.as_rows(y_name, y).detach()
    if isinstance(x, tuple) and _are_arrays(x) and len(x) == len(targets) != len(x[0]):
        x = list(x)
    inputs = each(Tensor.detach, as_inputs(x_name, x, network))
    checks.same_length(**{x_name: tensors(inputs)[0], y_name: targets})
    return Batch(inputs, targets, None if weight is None else checks.weights(weight_name, weight, len(targets)))


def labelled_batches(loader: DataLoader, network: nn.Module | None, prefix: str = "") -> Iterator[tuple[str, Batch]]:
    """Yield each batch of a loader, after the words that place it in an error message."""
    number = -1
    for number, item in enumerate(loader):
        if isinstance(item, Mapping) and LABELS_KEY in item:
            item = item, None
        if not isinstance(item, list | tuple) or len(item) not in (2, 3):
            raise ValueError(
                f"{prefix}x must be a DataLoader that yields (x, y), (x, y, weight) or a mapping with {LABELS_KEY!r}"
            )
        x, y, weight = (*item, None)[:3]
        where = f" in batch {number}"
        yield where, labelled(_uncollated(x), y, weight, network, prefix, where)
    if number < 0:
        raise ValueError(f"{prefix}x must have at least one row; the DataLoader is empty")


def refuse_beside_loader(prefix: str, **arguments: Any) -> None:
    """Require that targets and weights come from the loader alone."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{prefix}{name} must be left out when {prefix}x is a DataLoader")


def is_stream(values: Data) -> bool:
    """Whether ``values`` yields batches, and is not one."""
    return isinstance(values, DataLoader | Iterator)


def unlabelled_batches(name: str, stream: Iterable[Any], network: nn.Module | None) -> Iterator[tuple[str, Inputs]]:
    """Yield the name and the inputs of each batch of a stream. Any targets and weights are dropped."""
    number = -1
    for number, item in enumerate(stream):
        if isinstance(item, list | tuple) and item:
            item = _inputs_among(item, network)
        label = f"{name} in batch {number}"
        yield label, as_inputs(label, item, network)
    if number < 0:
        raise ValueError(f"{name} must have at least one row; it yields no batch")


def warn_if_rows_are_lost(name: str, stream: Iterable[Any]) -> None:
    """Warn that results will not line up with the data set's rows."""
    shuffles = isinstance(getattr(stream, "sampler", None), RandomSampler | SubsetRandomSampler | WeightedRandomSampler)
    if shuffles or getattr(stream, "drop_last", False):
        warnings.warn(
            f"{name} shuffles or drops rows, so the results will not line up with its data set; "
            "use shuffle=False and drop_last=False",
            stacklevel=4,
        )


def _take(tensor: Tensor, rows: slice | Tensor) -> Tensor:
    return tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows.to(tensor.device))


def _are_arrays(values: Sequence[Any]) -> bool:
    return len(values) > 0 and all(isinstance(value, Tensor | np.ndarray) and value.ndim > 0 for value in values)


def _takes(network: nn.Module | None, count: int) -> bool:
    if network is None:
        return True
    try:
        inspect.signature(network.forward).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # A scripted module has no signature.
        return True
    return True


def _uncollated(x: Any) -> Any:
    """A DataLoader turns tuples into lists."""
    if isinstance(x, list | tuple) and _are_arrays(x):
        return x[0] if len(x) == 1 else tuple(x)
    return x


def _inputs_among(item: Sequence[Any], network: nn.Module | None) -> Any:
    """Return ``x`` from ``(x, y)``, as in training, or the whole item if the network needs all its entries."""
    needs_all = _are_arrays(item) and _takes(network, len(item)) and not _takes(network, 1)
    return tuple(item) if needs_all else _uncollated(item[0])


def _check_arrangement(name: str, x: Inputs, expected: RowShape) -> None:
    found = row_shape(x)
    if isinstance(expected, tuple):
        if not isinstance(x, Tensor):
            raise ValueError(f"{name} must be one array with rows of shape {expected}; got {len(x)} arrays")
        if x.ndim != len(expected) + 1 or (x.ndim == 2 and expected not in (found, (-1,))):
            raise ValueError(f"{name} must have rows of shape {expected}; got shape {tuple(x.shape)}")
    elif isinstance(expected, dict):
        missing = [key for key in expected if not isinstance(x, Mapping) or key not in x]
        if missing:
            raise ValueError(f"{name} must be a mapping with {', '.join(expected)}, as in training; it lacks {missing}")
    elif not isinstance(x, tuple) or len(x) != len(expected):
        raise ValueError(f"{name} must be a tuple of {len(expected)} arrays, as in training")
