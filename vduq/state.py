"""Borrowing a module's mode or the global random state, and giving it back."""

import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn


@contextmanager
def mode(module: nn.Module, *, training: bool) -> Iterator[None]:
    """Put ``module`` in training or evaluation mode, then restore the mode of each of its parts."""
    before = [(part, part.training) for part in module.modules()]
    module.train(training)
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


def reference_tensor(module: nn.Module, default: Tensor | None = None) -> Tensor:
    """Return a tensor with the device and floating-point type that ``module`` computes in."""
    for tensor in itertools.chain(module.parameters(), module.buffers()):
        if tensor.is_floating_point():
            return tensor
    return default if default is not None and default.is_floating_point() else torch.empty(0)


def takes_indices(module: nn.Module) -> bool:
    """Whether integer inputs to ``module`` are indices, which must not be turned into floats."""
    return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())


def to_inputs(x: Tensor, module: nn.Module) -> Tensor:
    """Move a batch to the device and floating-point type of ``module``."""
    reference = reference_tensor(module, x)
    keep_type = not x.is_floating_point() and takes_indices(module)
    return x.to(reference.device, x.dtype if keep_type else reference.dtype)
