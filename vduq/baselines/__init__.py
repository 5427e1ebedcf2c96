"""The methods that vDUQ is compared with. Each has ``loss(x, y)`` and ``predict(x)``, and trains with ``vduq.fit``."""

from vduq.baselines.deep_kernel import deep_kernel_learning
from vduq.baselines.dropout import MCDropout
from vduq.baselines.ensemble import DeepEnsemble
from vduq.baselines.networks import GaussianNetwork, SoftmaxNetwork, SquaredErrorNetwork
from vduq.baselines.sngp import SNGP, RandomFourierFeatures

__all__ = [
    "SNGP",
    "DeepEnsemble",
    "GaussianNetwork",
    "MCDropout",
    "RandomFourierFeatures",
    "SoftmaxNetwork",
    "SquaredErrorNetwork",
    "deep_kernel_learning",
]
