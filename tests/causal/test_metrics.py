import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vduq.causal import metrics


def test_scores_worked_by_hand():
    estimate, std, truth = [1, -1, 2, 5], [1, 2, 0.1, 3], [1, 1, 3, 1]
    assert metrics.root_pehe(estimate, np.array(truth)[:, None]) == pytest.approx((21 / 4) ** 0.5)
    assert metrics.wrong_recommendations(estimate, truth) == 0.25
    assert metrics.interval_coverage(estimate, std, truth) == 0.75
    errors, wrong = metrics.deferral_curve(estimate, std, truth, [0.25, 0.5])
    assert errors == pytest.approx([(5 / 3) ** 0.5, 0.5**0.5]) and wrong == pytest.approx([1 / 3, 0])


def test_the_threshold_comes_from_the_reference_rows():
    assert metrics.keep_certain([1, 2, 3, 9], 0.5, reference=[0, 1, 1.5]).tolist() == [True, False, False, False]
    assert metrics.keep_certain([1, 9], 0, reference=[0]).all()
    assert metrics.keep_at_random(10_000, 0.1).mean() == pytest.approx(0.9, abs=0.01)


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=30))
def test_an_oracles_uncertainty_never_raises_the_error(errors):
    curve, _ = metrics.deferral_curve(errors, np.abs(errors), np.zeros(len(errors)), np.arange(10) / 10)
    assert (np.diff(curve) <= 1e-5).all()


def test_mismatched_lengths_do_not_broadcast():
    with pytest.raises(ValueError, match="estimate has 2, truth has 1"):
        metrics.root_pehe([1, 2], [1])
