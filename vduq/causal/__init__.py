"""Treatment effects, with the uncertainty that says when to defer to an expert."""

from vduq.causal import metrics
from vduq.causal.estimator import TreatmentEffectEstimator
from vduq.causal.paper_recipe import VDUQEffects

__all__ = ["TreatmentEffectEstimator", "VDUQEffects", "metrics"]
