"""One novelty score from a prediction's doubt and the distances of its vectors.

The form and the two constants were chosen on held-out classes and on corruptions of training data.
"""

import torch
from torch import Tensor, nn

from vduq.novelty.calibration import Surprise

PARTS = ("doubt", "features", "layers")
# The inner layers miss inputs that differ only in meaning, and would then add noise. So they count only when alarmed.
_LAYERS_THRESHOLD = 1.5
# The last features say much of what the doubt says, so they count for half.
_FEATURES_WEIGHT = 0.5
_FIRST_LAYER = 3
_LARGEST = 1e30


class Novelty(nn.Module):
    """Maps ``(rows, scores)``, the doubt and then the columns of ``Distances``, to the three ``PARTS``."""

    def __init__(self, each: Surprise, layers: Surprise) -> None:
        super().__init__()
        self.each, self.layers = each, layers

    @classmethod
    def fit(cls, scores: Tensor) -> "Novelty":
        """Learn the scales from ordinary rows that the distances were not fitted to."""
        each = Surprise.fit(scores)
        return cls(each, Surprise.fit(_most_alarmed(each(scores))))

    def forward(self, scores: Tensor) -> Tensor:
        """Return ``(rows, 3)``, whose sum is the novelty."""
        surprise = self.each(scores)
        layers = (self.layers(_most_alarmed(surprise))[:, 0] - _LAYERS_THRESHOLD).relu()
        features = _FEATURES_WEIGHT * surprise[:, 1:_FIRST_LAYER].mean(1)
        parts = torch.stack([surprise[:, 0], features, layers], 1)
        # An input that overflows the network is as strange as any can be.
        return torch.where(parts < _LARGEST, parts, _LARGEST)


def _most_alarmed(surprise: Tensor) -> Tensor:
    return surprise[:, _FIRST_LAYER:].logsumexp(1, keepdim=True)
