import random

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from vduq import VDUQClassifier, VDUQRegressor

QUICK = [VDUQRegressor(max_steps=5), VDUQClassifier(max_steps=40, num_inducing=8)]


@parametrize_with_checks(QUICK)
def test_every_check(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.parametrize("estimator", QUICK, ids=repr)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_pipeline_grid_search_and_cross_validation():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), VDUQClassifier(max_steps=60, num_inducing=8, random_state=0))
    search = GridSearchCV(pipeline, {"vduqclassifier__lr": [1e-7, 0.01]}, cv=2, scoring="neg_log_loss").fit(X, y)
    assert search.best_params_ == {"vduqclassifier__lr": 0.01}
    order = np.random.default_rng(0).permutation(150)
    assert cross_val_score(VDUQRegressor(max_steps=5, random_state=0), X[order, :3], X[order, 3], cv=2).min() > 0.85


@pytest.mark.parametrize("random_state", [0, None])
@pytest.mark.parametrize("kind", [VDUQRegressor, VDUQClassifier])
def test_the_global_random_state_is_left_alone(kind, random_state):
    def states():
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()

    X, y = load_iris(return_X_y=True)
    before = states()
    with torch.no_grad():
        kind(max_steps=5, random_state=random_state).fit(X, y).predict(X)
    assert states() == before


@pytest.mark.parametrize(
    "setting", [{"noise": "big"}, {"kernel": "rq2"}, {"depth": -1}, {"validation_fraction": 1}, {"device": "abacus"}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        VDUQRegressor(**setting).fit([[0], [1]], [0, 1])


def test_a_failed_refit_keeps_the_previous_model():
    regressor = VDUQRegressor(random_state=0).fit([[0], [1], [2]], [0, 1, 2])
    before = regressor.predict([[0.5]])
    with pytest.raises(ValueError, match="y must be finite, but row 1"):
        regressor.fit([[5, 5], [9, 9]], [0, np.nan])
    assert regressor.predict([[0.5]]) == before
