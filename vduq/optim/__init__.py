"""Optimisers that learn a Gaussian posterior over the weights, with a variance for each."""

from vduq.optim.core import VariationalOptimizer
from vduq.optim.ivon import IVON
from vduq.optim.posterior import WeightPosterior
from vduq.optim.vadam import VadaGrad, Vadam, Vprop
from vduq.optim.vogn import VOGN

__all__ = ["IVON", "VOGN", "VadaGrad", "Vadam", "VariationalOptimizer", "Vprop", "WeightPosterior"]
