"""Keeping the results of an object's method."""

from collections.abc import Callable
from functools import _lru_cache_wrapper, lru_cache, partial
from typing import TypeVar
from weakref import proxy

T = TypeVar("T")


def cached(method: Callable[..., T], most: int | None = None) -> "_lru_cache_wrapper[T]":
    """`lru_cache` of a bound method, for the object itself to hold.

    It does not hold the object in turn. That circle would keep a recording in memory after its fit.
    """
    return lru_cache(most)(partial(method.__func__, proxy(method.__self__)))  # type: ignore[attr-defined]
