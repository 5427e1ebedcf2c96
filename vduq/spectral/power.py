"""The largest singular value of a linear operator that is known only by its action."""

from collections.abc import Callable

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]
_LANCZOS_STEPS = 64
_TRACE_OF_PREVIOUS = 1e-12


def unit(vector: Tensor, previous: Tensor, dim: int | None = None) -> Tensor:
    """Normalise ``vector``. A trace of the previous direction lets the iteration survive all-zero weights."""
    vector = torch.add(vector, previous, alpha=_TRACE_OF_PREVIOUS)
    return vector.div_(torch.linalg.vector_norm(vector, dim=dim, keepdim=True))


def leading_vectors(apply: Operator, transpose: Operator, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the leading left and right singular vectors of an operator whose input is shaped as ``like``.

    This is power iteration that keeps its iterates and takes the best vector in their span (Lanczos). It gets
    within a fraction of a per cent in dozens of steps, where plain iteration on a convolution takes thousands.
    """
    generator = torch.Generator().manual_seed(0)
    # Half precision cannot keep the iterates orthogonal.
    precise = torch.promote_types(like.dtype, torch.float32)
    vector = torch.randn(like.numel(), generator=generator).to(like.device, precise)
    steps = min(_LANCZOS_STEPS, like.numel())
    basis, images = vector.new_zeros(steps, like.numel()), vector.new_zeros(steps, like.numel())
    for step in range(steps):
        size = vector.norm()
        for _ in range(2):  # The second pass removes what rounding left of the earlier directions.
            vector = vector - (basis[:step] @ vector) @ basis[:step]
        if vector.norm() <= 1e-4 * size:
            steps = step
            break
        basis[step] = vector / vector.norm()
        images[step] = vector = transpose(apply(basis[step].view(like.shape).to(like))).reshape(-1).to(precise)
    best = torch.linalg.eigh((basis[:steps] @ images[:steps].T).cpu()).eigenvectors[:, -1]
    right = (best.to(basis) @ basis[:steps]).view(like.shape).to(like)
    left = apply(right)
    return unit(left, torch.randn(left.shape, generator=generator).to(left)), right
