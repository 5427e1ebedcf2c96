"""Neural networks that know what they don't know, from one forward pass."""

import warnings

import torch  # noqa: F401  (first, so that the warning filters it installs outlive the block below)

with warnings.catch_warnings():
    # GPyTorch's linear_operator uses torch.jit.script on import, which is nothing that a user can act on.
    warnings.filterwarnings("ignore", message=".*torch.jit.script. is deprecated")
    import gpytorch  # noqa: F401

from vduq.model import VDUQ
from vduq.predictions import ClassificationPrediction, RegressionPrediction
from vduq.training import History, fit

__version__ = "0.1.0"
__all__ = ["VDUQ", "ClassificationPrediction", "History", "RegressionPrediction", "fit"]
