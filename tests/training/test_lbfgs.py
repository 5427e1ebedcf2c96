import torch
from linear_operator.utils.errors import NotPSDError

from vduq.training.lbfgs import minimise


def test_it_finds_the_minimum_or_keeps_the_best_point_before_a_failed_factorisation():
    def objective():
        if point > limit:
            raise NotPSDError
        return (point - 5).square().sum()

    for limit, expected in ((torch.inf, 5.0), (2.0, 1.0)):
        point = torch.zeros(1, requires_grad=True)
        minimise(objective, [point], 20)
        assert abs(point.item() - expected) < 1e-3 and point <= limit
