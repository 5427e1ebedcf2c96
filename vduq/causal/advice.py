"""From a posterior over effects to advice.

A Gaussian posterior never believes in an effect of exactly zero. In a study of a useless treatment it would, one time
in five, advise everyone at a confidence of 0.9. So the prior keeps some probability for no effect on anyone.
"""

import numpy as np
from scipy import special

_PRIOR_OF_NO_EFFECT = 0.2
# If there is an effect, its prior standard deviation in units of the outcome's.
_PRIOR_STD = 0.5
_CLEAREST_SHARE = 0.05


def chance_of_any_effect(effect: np.ndarray, std: np.ndarray) -> float:
    """Return the posterior probability that the treatment does anything, from standardised effects on the study's rows.

    The Bayes factor is that of one Gaussian measurement: the effect at the edge of the clearest 5%.
    """
    row = np.argsort(np.abs(effect) / std)[int((1 - _CLEAREST_SHARE) * (len(std) - 1))]
    widening = 1 + (_PRIOR_STD / std[row]) ** 2
    log_factor = 0.5 * ((effect[row] / std[row]) ** 2 * (1 - 1 / widening) - np.log(widening))
    return float(special.expit(log_factor - special.logit(_PRIOR_OF_NO_EFFECT)))


def advise(benefit: np.ndarray, std: np.ndarray, any_effect: float, confidence: float, least: float) -> np.ndarray:
    """Return ``"treat"`` or ``"do not treat"`` where the benefit is that surely above or below ``least``."""
    above = special.ndtr((benefit - least) / std.clip(1e-300))
    treat = any_effect * above + (1 - any_effect) * (least < 0)
    withhold = any_effect * (1 - above) + (1 - any_effect) * (least > 0)
    return np.select([treat >= confidence, withhold >= confidence], ["treat", "do not treat"], "defer")
