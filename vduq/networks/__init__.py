"""Feature extractors: modules that map a batch of inputs to ``(rows, features)``."""

from vduq.networks.mlp import MLP, ResidualMLP

__all__ = ["MLP", "ResidualMLP"]
