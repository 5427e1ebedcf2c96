"""vDUQ behind scikit-learn's interface, for arrays and data frames in their own units."""

from vduq.estimators.classifier import VDUQClassifier
from vduq.estimators.regressor import VDUQRegressor

__all__ = ["VDUQClassifier", "VDUQRegressor"]
