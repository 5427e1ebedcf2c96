import numpy as np
import pytest

import vduq
from vduq import datasets
from vduq.estimators.wild_targets import refuse_wild

HONEST = {
    "costs": lambda rng, rows: rng.lognormal(7, 2, rows).round(),
    "pareto": lambda rng, rows: rng.pareto(1.1, rows),
    "cauchy": lambda rng, rows: rng.standard_cauchy(rows),
    "mostly zero": lambda rng, rows: rng.lognormal(5, 1.5, rows) * (rng.random(rows) < 0.1),
    "counts": lambda rng, rows: rng.negative_binomial(0.3, 0.05, rows) + 0.0,
    "changes in a score": lambda rng, rows: rng.normal(2, 2, rows).round(),
    "small counts": lambda rng, rows: rng.negative_binomial(0.5, 0.4, rows) + 0.0,
    "steps of five": lambda rng, rows: 5.0 * rng.integers(-1, 3, rows),
    "bell": lambda rng, rows: rng.normal(size=rows),
}


def is_refused(values):
    try:
        refuse_wild(values, "y", None)
    except ValueError:
        return True
    return False


@pytest.mark.parametrize("kind", HONEST)
def test_honest_tails_pass(kind):
    rng = np.random.default_rng(0)
    assert np.mean([is_refused(HONEST[kind](rng, rows)) for rows in (10, 30, 100, 3000) for _ in range(100)]) < 0.015


def test_no_everyday_target_is_refused():
    targets = [datasets.everyday_table(name)[1] for name in ("wages", "visits", "spending", "houses")]
    assert not any(is_refused(each.to_numpy(float)) for each in targets)


@pytest.mark.parametrize("count", [1, 5, 60])
@pytest.mark.parametrize(
    ("kind", "code"),
    [("bell", -999), ("bell", 99), ("bell", 1e6), ("costs", -9999), ("mostly zero", -999), ("counts", -99)],
)
def test_a_code_for_a_gap_is_refused(kind, code, count):
    values = HONEST[kind](np.random.default_rng(0), 400)
    values[:count] = code
    assert is_refused(values)


@pytest.mark.parametrize("count", [3, 60])
@pytest.mark.parametrize(
    ("low", "high", "codes"),
    [(350, 630, [-1]), (2, 12, [-9]), (0, 2, [9]), (0, 2, [-9]), (0, 30, [-99, -1]), (1, 4, [9, 9, 9, 8])],
)
def test_a_surveys_small_codes_are_refused(low, high, codes, count):
    values = np.random.default_rng(0).integers(low, high, 400) + 0.0
    assert not is_refused(values)
    values[:count] = np.resize(codes, count)
    assert is_refused(values)


def test_bounds_settle_it_and_are_kept(tmp_path):
    X = np.linspace(0, 1, 40)[:, None]
    y = 55 + 40 * X[:, 0] + np.random.default_rng(0).normal(size=40)
    free, bounded = (vduq.VDUQRegressor(bounds=each, random_state=0).fit(X, y) for each in (None, (0, 100)))
    vduq.save(bounded, tmp_path / "m.vduq")
    assert vduq.load(tmp_path / "m.vduq").predict_interval([[1.3]])[1][0] == 100 < free.predict_interval([[1.3]])[1][0]
    before = free.predict(X)
    for model, message in ((free, "-9999 in row 1, far from"), (bounded, "outside the bounds")):
        with pytest.raises(ValueError, match=message):
            model.update(X[:2], [60, -9999])
    np.testing.assert_array_equal(free.predict(X), before)
    assert vduq.VDUQRegressor(bounds=(None, None)).fit(X, [*y[1:], 1e6]).predict([[1.0]])[0] > 1000
