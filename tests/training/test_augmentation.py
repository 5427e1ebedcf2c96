import pytest
import torch
from torch.nn import functional

from vduq.training import CropAndFlip


def test_every_shift_and_mirror_occurs_and_nothing_else():
    image = torch.rand(2, 3, 5)
    padded = functional.pad(image - 7, (1, 1, 1, 1)) + 7
    crops = [padded[:, top : top + 3, left : left + 5] for top in range(3) for left in range(3)]
    expected = torch.stack([*crops, *(crop.flip(2) for crop in crops)])
    found = CropAndFlip(1, fill=7.0)(image.expand(900, 2, 3, 5))
    matches = (found[:, None] - expected).abs().amax((2, 3, 4)) < 1e-5
    assert (matches.sum(1) == 1).all() and matches.sum(0).min() > 25
    assert found.is_contiguous(memory_format=torch.channels_last)


def test_a_table_is_refused():
    with pytest.raises(ValueError, match="x must have shape"):
        CropAndFlip()(torch.zeros(4, 3))
