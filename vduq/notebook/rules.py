"""What a chapter's parameter may be. A rule takes a name and a value, and raises an error that names it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vduq import checks
from vduq.checks import device, flag, fraction, positive
from vduq.gp import KERNELS

Rule = Callable[[str, Any], None]
__all__ = [
    "Rule",
    "at_least",
    "device",
    "flag",
    "fraction",
    "kernel",
    "one_of",
    "optional",
    "positive",
    "scale",
    "seed",
    "text",
]


def at_least(minimum: int, at_most: float = float("inf")) -> Rule:
    """Return the rule for a whole number in a range."""
    return partial(checks.whole_number, minimum=minimum, maximum=at_most)


def one_of(*options: Any) -> Rule:
    """Return the rule for a choice."""
    return partial(checks.one_of, options=options)


def optional(rule: Rule) -> Rule:
    """Return a rule that also allows ``None``."""
    return lambda name, value: None if value is None else rule(name, value)


def text(name: str, value: Any) -> None:
    """Require text, which ``papermill -p`` turns into a number if it looks like one."""
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text; got {value!r}. Pass it with -r in place of -p")


seed = at_least(0, 2**31)
kernel = one_of(*KERNELS)
scale = one_of("book", "paper")
