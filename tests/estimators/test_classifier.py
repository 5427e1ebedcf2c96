import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_blobs
from sklearn.model_selection import train_test_split

from vduq import VDUQClassifier


@pytest.fixture(scope="module")
def blobs():
    X, y = make_blobs(4400, centers=[[0, 0], [2, 0], [0, 2]], random_state=0)
    labels = np.array(["ash", "elm", "oak"])[y]
    return (
        VDUQClassifier(max_steps=100, num_inducing=12, random_state=0).fit(X[:400], labels[:400]),
        X[400:],
        labels[400:],
    )


def test_digits_with_the_defaults():
    X, new, y, truth = train_test_split(*load_digits(return_X_y=True), random_state=0)
    assert VDUQClassifier(random_state=0).fit(X, y).score(new, truth) > 0.96


def test_text_labels_and_doubt_far_from_the_data(blobs):
    classifier, _, _ = blobs
    assert classifier.predict([[-1, -1], [3, 0], [0, 3]]).tolist() == ["ash", "elm", "oak"]
    near, far = classifier.mutual_information([[0.7, 0.7], [200, -200]])
    assert far > 3 * near


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_label_sets_cover(blobs, coverage):
    classifier, X, labels = blobs
    is_label = labels[2000:, None] == classifier.classes_
    classifier.conformal_scores_ = None
    assert (classifier.predict_proba(X) * classifier.predict_set(X, coverage)).sum(1).min() >= coverage
    sets = classifier.calibrate(X[:2000], labels[:2000]).predict_set(X[2000:], coverage)
    assert sets[is_label].mean() == pytest.approx(coverage, abs=0.025) and sets.any(1).all()


def test_nullable_labels_keep_their_values():
    classifier = VDUQClassifier(max_steps=1).fit([[0], [1]], pd.Series([True, False], dtype="boolean"))
    assert classifier.classes_.dtype == bool


def test_bad_labels_are_named():
    X = np.zeros((2002, 1))
    for y, message in [
        (pd.Series(["a", None] * 1001), "row 1 has none"),
        (np.zeros(2002), "1 class"),
        (np.arange(2002) // 2, "1,001 class"),
    ]:
        with pytest.raises(ValueError, match=message):
            VDUQClassifier().fit(X, y)
