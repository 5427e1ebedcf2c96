"""One training loop for every model that has a ``loss(x, y)``."""

from vduq.training.augmentation import CropAndFlip
from vduq.training.history import History
from vduq.training.loop import evaluate_loss, fit

__all__ = ["CropAndFlip", "History", "evaluate_loss", "fit"]
