"""Putting the kernels under the package's own training code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from tools.cpu_kernels.layer import normalise_and_convolve, project
from vduq.experiments import records
from vduq.experiments.studies import image_training
from vduq.networks.wide_resnet import _Block


@contextmanager
def cpu_kernels() -> Iterator[None]:
    """Train this process's WideResNets with the kernels, where they apply, and say so in its records."""
    stock_forward, stock_hardware = _Block.forward, records.describe_hardware
    used = False

    def forward(block: _Block, x: Tensor) -> Tensor:
        nonlocal used
        plain = isinstance(block.activation, nn.ReLU) and not block.dropout.p and not torch.is_autocast_enabled("cpu")
        if not (block.training and plain and x.is_cpu and x.dtype == torch.float32):
            return stock_forward(block, x)
        used = True
        hidden = normalise_and_convolve(block.norm1, block.conv1, x)
        shortcut = x if isinstance(block.shortcut, nn.Identity) else project(block.shortcut, x)
        return normalise_and_convolve(block.norm2, block.conv2, hidden).add_(shortcut)

    def hardware(device: str) -> dict[str, Any]:
        return stock_hardware(device) | ({"kernels": __package__} if used else {})

    with (
        mock.patch.object(_Block, "forward", forward),
        mock.patch.object(records, "describe_hardware", hardware),
        # The kernels compute in float32, so a study that chose bfloat16 would pass them by.
        mock.patch.object(image_training, "has_fast_bfloat16", lambda device: device.type != "cpu"),
    ):
        yield
