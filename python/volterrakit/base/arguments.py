"""Checks on settings and small arrays, with messages that name the argument."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_SCALARS = (str, int, float, type(None), np.generic)
_LISTS = (list, tuple, range)


def integer(name: str, value: Any, least: int = 0, most: float = np.inf) -> int:
    """`value` as an int between the bounds."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, but is {value!r}.")
    if not least <= int(value) <= most:
        bound = f"at least {least}" if int(value) < least else f"at most {most:,}"
        raise ValueError(f"{name} must be {bound}, but is {value}.")
    return int(value)


def number(name: str, value: Any, least: float = -np.inf, most: float = np.inf) -> float:
    """`value` as a finite float between the bounds."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, but is {value!r}.")
    if not np.isfinite(float(value)):
        raise ValueError(f"{name} must be finite, but is {value}.")
    if not least <= float(value) <= most:
        bound = f"at least {least:g}" if float(value) < least else f"at most {most:g}"
        raise ValueError(f"{name} must be {bound}, but is {value}.")
    return float(value)


def choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """`value`, if it is one of `options`."""
    if not isinstance(value, _SCALARS) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}, but is {value!r}.")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def count_or_auto(name: str, value: Any, most: int = 10**9) -> int | None:
    """A positive integer, or None for "auto"."""
    return None if is_auto(value) else integer(name, value, 1, most)


def skips_missing(missing: Any) -> bool:
    return choice("missing", missing, ["raise", "skip"]) == "skip"


def is_list(value: Any) -> bool:
    return isinstance(value, _LISTS) or getattr(value, "ndim", 0) > 0


def finite_array(name: str, value: ArrayLike, ndim: int | None = None) -> Floats:
    """A float64 copy of `value`, which must be real, finite and not empty."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but holds {array.dtype}.")
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} axes, but has shape {array.shape}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty.")
    if not np.isfinite(array).all():
        index = ", ".join(map(str, np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]))
        raise ValueError(f"{name} holds NaN or infinity, first at index {index}.")
    return array.astype(np.float64, order="C")


def seed_of(random_state: Any) -> int:
    """One seed, so that each output is fitted as it would be alone."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**62))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return integer("random_state", random_state)
