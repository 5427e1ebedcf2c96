"""Treatment effects, with the uncertainty that says when to defer to an expert."""

from vduq.causal.estimator import TreatmentEffectEstimator

__all__ = ["TreatmentEffectEstimator"]
