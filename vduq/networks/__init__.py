"""Feature extractors: modules that map a batch of inputs to ``(rows, features)``."""

from vduq.networks.mlp import MLP, ResidualMLP
from vduq.networks.table import NoiseNetwork, TableNetwork

__all__ = ["MLP", "NoiseNetwork", "ResidualMLP", "TableNetwork"]
