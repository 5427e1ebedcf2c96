"""Borrowing a module's mode or the global random state, and giving it back."""

import itertools
import os
import random
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

_LOCKS: WeakKeyDictionary[nn.Module, threading.RLock] = WeakKeyDictionary()  # type: ignore[valid-type]
_ROWS_ARE_SHARED = ContextVar("rows_are_shared", default=False)
_THREAD = threading.local()


def local_device(device: str | torch.device) -> torch.device:
    """Return ``device``, with this process's own card in place of a bare ``"cuda"`` under ``torchrun``."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(1, torch.cuda.device_count()))
    return device


def rest_frozen_parts(module: nn.Module, trained: Collection[Tensor] | None = None) -> None:
    """Put every part whose weights are all frozen in evaluation mode, so that its running statistics stay too.

    Args:
        module: The whole model.
        trained: The weights that an optimiser updates, if not all that require a gradient.
    """
    for part in module.children():
        weights = part.parameters()
        if not any(each.requires_grad and (trained is None or each in trained) for each in weights):
            if next(part.parameters(), None) is not None:
                part.eval()
        else:
            rest_frozen_parts(part, trained)


def enter_forward(*_: object) -> None:
    """Note that this thread is inside a network's forward pass, where a capped layer shows its capped weight."""
    if not torch.compiler.is_dynamo_compiling():
        _THREAD.depth = getattr(_THREAD, "depth", 0) + 1


def leave_forward(*_: object) -> None:
    """Undo :func:`enter_forward`."""
    if not torch.compiler.is_dynamo_compiling():
        _THREAD.depth = max(0, getattr(_THREAD, "depth", 0) - 1)


def in_forward() -> bool:
    """Whether this thread is inside a network's forward pass."""
    return torch.compiler.is_dynamo_compiling() or getattr(_THREAD, "depth", 0) > 0


def exclusive(module: nn.Module) -> threading.RLock:  # type: ignore[valid-type]
    """Return the lock of a module, for work that borrows its mode, its hooks or its weights."""
    return _LOCKS.setdefault(module, threading.RLock())


@contextmanager
def kept_buffers(module: nn.Module) -> Iterator[None]:
    """Restore the module's running statistics afterwards."""
    before = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, values in before:
                buffer.copy_(values)


@contextmanager
def shared_rows(shared: bool) -> Iterator[None]:
    """Say whether several processes now train together, each on its own rows."""
    token = _ROWS_ARE_SHARED.set(shared)
    try:
        yield
    finally:
        _ROWS_ARE_SHARED.reset(token)


def over_all_processes(total: Tensor) -> Tensor:
    """Turn a sum over this process's rows, in place, into the sum over those of all that train together."""
    if torch.distributed.is_available() and torch.distributed.is_initialized() and _ROWS_ARE_SHARED.get():
        torch.distributed.all_reduce(total)
    return total


@contextmanager
def mode(module: nn.Module, *, training: bool) -> Iterator[None]:
    """Put ``module`` in training or evaluation mode, then restore the mode of each of its parts."""
    before = [(part, part.training) for part in module.modules()]
    module.train(training)
    if training:
        rest_frozen_parts(nn.ModuleList([module]))
    try:
        yield
    finally:
        for part, was_training in before:
            part.training = was_training


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, then restore them."""
    device = torch.device(device)
    accelerators = [] if device.type == "cpu" else [device]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(int(seed))
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(int(seed)).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        random.seed(int(seed))
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def derive_seed(*parts: int) -> int:
    """Mix integers into one seed, so that (seed 0, epoch 1) and (seed 1, epoch 0) differ."""
    return int(np.random.SeedSequence([len(parts), *map(int, parts)]).generate_state(1)[0])


def seed_or_draw(seed: int | None) -> int:
    """Return ``seed``, or draw one from torch's global generator so that ``torch.manual_seed`` governs it."""
    return int(torch.randint(2**31, ())) if seed is None else int(seed)


def first_float(module: nn.Module) -> Tensor | None:
    """Return the module's first floating-point weight or buffer, if it has one."""
    return next(
        (each for each in itertools.chain(module.parameters(), module.buffers()) if each.is_floating_point()), None
    )


def reference_tensor(module: nn.Module, default: Tensor | None = None) -> Tensor:
    """Return a tensor with the device and floating-point type that ``module`` computes in."""
    if (found := first_float(module)) is not None:
        return found
    return default if default is not None and default.is_floating_point() else torch.empty(0)


def head_reference(features: nn.Module, default: Tensor | None = None) -> Tensor:
    """Return a tensor with the device and type for a head on ``features``: theirs, but at least single precision."""
    reference = reference_tensor(features, default)
    return reference.new_empty(0, dtype=torch.promote_types(reference.dtype, torch.float32))


def takes_indices(module: nn.Module) -> bool:
    """Whether integer inputs to ``module`` are indices, which must not be turned into floats."""
    return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())
