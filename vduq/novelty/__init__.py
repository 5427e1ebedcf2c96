"""Saying when an input is unfamiliar, with a false-alarm rate that holds."""

from vduq.novelty.calibration import Drift
from vduq.novelty.guarded import Guard, Guarded, guard

__all__ = ["Drift", "Guard", "Guarded", "guard"]
