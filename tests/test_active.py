import itertools

import pytest
import torch

from vduq.active import select_batch
from vduq.predictions import entropy


def information(probs, rows):
    """The mutual information between these rows' labels and the draw, by listing every labeling."""
    labelings = itertools.product(range(probs.shape[2]), repeat=len(rows))
    joint = torch.stack([probs[:, rows, labels].prod(1) for labels in map(list, labelings)], 1)
    return float(entropy(joint.mean(0)) - entropy(joint).mean())


@pytest.mark.parametrize("seed", range(4))
def test_each_choice_gains_what_the_exact_greedy_one_would(seed):
    probs = (3 * torch.randn(16, 10, 3, generator=torch.Generator().manual_seed(seed))).softmax(2).repeat(1, 2, 1)
    chosen = select_batch(probs, 3, labelings=8192).tolist()
    for size in (1, 2, 3):
        before = chosen[: size - 1]
        best = max(information(probs, [*before, row]) for row in range(20) if row not in before)
        assert information(probs, chosen[:size]) > best - 0.01
    assert len({row % 10 for row in chosen}) == 3


def test_logits_and_too_large_a_batch_are_refused():
    with pytest.raises(ValueError, match="draws must hold probabilities"):
        select_batch(torch.randn(4, 5, 3), 2)
    with pytest.raises(ValueError, match="size must be"):
        select_batch(torch.full((4, 5, 2), 0.5), 6)
