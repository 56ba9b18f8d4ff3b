"""What values each parameter may take."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from tensorflow_free_tl.blocks.devices import DEVICES


@dataclass(frozen=True)
class Rule:
    """A test of a parameter's value, and its description for an error. ``a | b`` allows either."""

    accepts: Callable[[Any], bool]
    text: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda v: self.accepts(v) or other.accepts(v), f"{self.text} or {other.text}")


def _is(kind: type, value: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def number(text: str, accepts: Callable[[float], bool]) -> Rule:
    """Allow finite numbers that pass a test."""
    return Rule(lambda v: _is(Real, v) and math.isfinite(v) and accepts(v), text)


def integer(least: int) -> Rule:
    """Allow whole numbers from `least` up."""
    return Rule(lambda v: _is(Integral, v) and v >= least, f"a whole number from {least} up")


def one_of(*options: str) -> Rule:
    """Allow these words."""
    return Rule(lambda v: isinstance(v, str) and v in options, " or ".join(map(repr, options)))


def list_of(rule: Rule) -> Rule:
    """Allow a sequence, not empty, whose items all follow the rule."""

    def accepts(values: Any) -> bool:
        is_list = isinstance(values, list | tuple | range) or np.ndim(values) == 1
        return is_list and len(values) > 0 and all(map(rule.accepts, values))

    return Rule(accepts, f"a list, each item {rule.text}")


NONE = Rule(lambda v: v is None, "None")
FLAG = Rule(lambda v: isinstance(v, bool | np.bool_), "True or False")
POSITIVE = number("a positive number", lambda v: v > 0)
NOT_NEGATIVE = number("a number that is not negative", lambda v: v >= 0)

CV = integer(2) | Rule(
    lambda v: isinstance(v, Iterable) or hasattr(v, "split"), "a splitter or a list of splits"
)

COMMON = {
    "sample_dim": Rule(lambda v: isinstance(v, Hashable), "a dimension's name or an axis number"),
    "max_iter": integer(1) | NONE,
    "tol": NOT_NEGATIVE,
    "n_init": integer(1),
    "warm_start": FLAG,
    "device": one_of(*DEVICES),
    "random_state": integer(0)
    | Rule(lambda v: isinstance(v, np.random.RandomState | np.random.Generator), "a generator")
    | NONE,
}


def seed_of(random_state: Any) -> int:
    """Return a whole-number seed. None means 0, so that fits repeat and checkpoints resume."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return int(random_state or 0)
