"""Feature extractors: modules that map a batch of inputs to ``(rows, features)``."""

import importlib
from typing import Any

from vduq.networks.mlp import MLP, ResidualMLP
from vduq.networks.reversible import ReversibleMLP
from vduq.networks.table import NoiseNetwork, TableNetwork
from vduq.networks.wide_resnet import WideResNet

__all__ = ["MLP", "ArmNetwork", "NoiseNetwork", "ResidualMLP", "ReversibleMLP", "TableNetwork", "WideResNet"]


def __getattr__(name: str) -> Any:
    # It belongs to the treatment-effect estimator, which brings in scikit-learn and pandas.
    if name == "ArmNetwork":
        return importlib.import_module("vduq.causal.arm_network").ArmNetwork
    raise AttributeError(f"module 'vduq.networks' has no attribute {name!r}")
