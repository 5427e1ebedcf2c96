"""Data-parallel training under ``torchrun``."""

import atexit
import os
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor], Tensor]


class _LossAsForward(nn.Module):
    """DistributedDataParallel synchronises only what runs inside ``forward``."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.model.loss(x, y)  # type: ignore[operator]


class Processes:
    """The processes that train one model together: a single one, unless ``torchrun`` started several."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        launched = int(os.environ.get("WORLD_SIZE", "1")) > 1 and "RANK" in os.environ
        if launched and not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        together = dist.is_available() and dist.is_initialized()
        self.count = dist.get_world_size() if together else 1
        self.rank = dist.get_rank() if together else 0

    def shared_loss(self, model: nn.Module) -> Loss:
        """Return the model's loss, with gradients averaged over processes. All take the first one's weights."""
        return _LossAsForward(model) if self.count == 1 else nn.parallel.DistributedDataParallel(_LossAsForward(model))

    def mean(self, value: float) -> float:
        """Return the mean of a number over processes."""
        if self.count == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(total)
        return total.item() / self.count

    def first(self, value: int) -> int:
        """Return the first process's integer."""
        if self.count == 1:
            return value
        shared = torch.tensor(value, device=self.device)
        dist.broadcast(shared, 0)
        return int(shared)

    def share_buffers(self, model: nn.Module) -> None:
        """Give every process the first one's running statistics."""
        if self.count > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)
