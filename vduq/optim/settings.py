"""The two sets of defaults: those that train an ordinary network, and those of Khan et al. (2018)."""

import math

from vduq._utils import checks
from vduq._utils.types import Fields

PUBLISHED = {"lr": 1e-3, "beta": 0.999, "temperature": 1.0, "batch_size": 1, "damping": 0.0}
# Chosen on the validation rows of the tuning problems in the study vadam_defaults.
_SHARED: Fields = {"temperature": None, "batch_size": None}
VADAM = _SHARED | {"lr": 5e-3}
VPROP = _SHARED | {"lr": 3e-3, "beta": 0.99}
VOGN = _SHARED | {"lr": 0.02, "beta": 0.99, "damping": 1.0}
_COST_OF_NOISE = 0.01
_ASSUMED_BATCH_SIZE = 32


def resolve(defaults: Fields, published: bool, **given: float | None) -> Fields:
    """Return the given options, with a default in place of each ``None``."""
    checks.flag("published", published)
    defaults = PUBLISHED if published else defaults
    return {name: defaults[name] if value is None else value for name, value in given.items()} | {
        "published": published
    }


def default_temperature(num_data: float, weights: int) -> float:
    """Return the highest temperature, up to 1, at which the noise adds little to a row's expected loss.

    At a quadratic minimum, each weight's noise adds at most half the temperature to the loss of all the rows.
    """
    return min(1.0, 2 * _COST_OF_NOISE * num_data / max(weights, 1))


def temper(groups: list[Fields], weights: int) -> None:
    """Set the default temperature where a group has none, and lower it once more weights train, as after a thaw."""
    for group in groups:
        rows, counted = group.get("tempered_for", (group.get("num_data"), math.inf))
        if group.get("temperature", 1) is None or weights > counted:
            group |= {"temperature": default_temperature(rows, weights), "tempered_for": (rows, weights)}


def check_num_data(name: str, value: float) -> None:
    """Refuse less than one row, which is how a learning rate in Adam's position arrives."""
    checks.positive(name, value)
    if value < 1:
        raise ValueError(f"{name} must be the number of training rows; got {value!r}. Pass a learning rate as lr=")


def batch_size(group: Fields) -> int:
    """Return what turns a group's running curvature into a row's. Only a squared mean gradient needs more than 1."""
    return group.get("batch_size", 1) or group.get("trainer_batch_size") or _ASSUMED_BATCH_SIZE
