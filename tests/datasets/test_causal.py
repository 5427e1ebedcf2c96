import numpy as np
import pytest

from tests.support import with_data
from vduq import datasets


def test_ihdp_has_the_published_counts_and_effect():
    train, test = with_data(datasets.ihdp, 1)
    x, t, effect = (np.concatenate([getattr(train, name), getattr(test, name)]) for name in ("x", "t", "effect"))
    assert (len(train.y), len(test.y), t.sum()) == (672, 75, 139)
    assert effect[t == 1].mean() == pytest.approx(4) and set(x[:, 6:].ravel()) == {0, 1}
    assert (x[:, 8].sum(), t[x[:, 8] == 1].sum()) == (389, 94)


def test_the_shifted_set_trains_on_the_married_and_hides_the_column():
    whole, shifted = with_data(datasets.ihdp, 2), datasets.ihdp(2, covariate_shift=True)
    np.testing.assert_array_equal(shifted.train.x, np.delete(whole.train.x[whole.train.x[:, 8] == 1], 8, 1))
    assert shifted.test.x.shape == (75, 24) and 0 < shifted.test.group.mean() < 1


def test_cemnist_follows_its_table():
    train, test = with_data(datasets.cemnist, 1)
    assert (len(train.y), len(test.y), train.x.max()) == (11_898, 2018, 1)
    treated = [train.t[train.group == digit].mean() for digit in range(10)]
    assert treated == pytest.approx([0.5, 0.5, 1, *[0.5] * 6, 1 / 9], abs=0.07) and treated[2] == 1
    assert (train.group == 9).mean() == pytest.approx(0.5, abs=0.02)
    for digit, untreated_outcome in ((9, 1), (4, 0)):
        rows = train.group == digit
        np.testing.assert_array_equal(train.y[rows], untreated_outcome + train.t[rows] * train.effect[rows])


@pytest.mark.parametrize("kind", ["smooth", "step"])
def test_a_simulated_study_is_confounded_and_holds_its_effect(kind):
    train = datasets.simulated_study(kind, rows=40_000).train
    assert train.x.shape[1] == 60 and np.corrcoef([train.t, train.y, train.x[:, 2]])[2, :2].round(1).prod() < -0.05
    design = np.c_[train.t * train.effect, train.x, np.sin(1.5 * train.x[:, 0]), np.ones(40_000)]
    assert np.linalg.lstsq(design, train.y)[0][0] == pytest.approx(1, abs=0.03)
