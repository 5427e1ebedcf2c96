"""The methods that Table 2 compares vDUQ with, and two that a practitioner would try today.

Each has ``fit(Y, T, X=X)``, ``effect(X)`` and ``effect_std(X)``. BART and the causal forest need the ``causal`` extra.
"""

from vduq.causal.baselines.cevae import CEVAE
from vduq.causal.baselines.classical import BART, CausalForest, ExactGPs
from vduq.causal.baselines.dklite import DKLITE
from vduq.causal.baselines.neural import CFRMMD, Dragonnet, TARNet, TLearner

__all__ = ["BART", "CEVAE", "CFRMMD", "DKLITE", "CausalForest", "Dragonnet", "ExactGPs", "TARNet", "TLearner"]
