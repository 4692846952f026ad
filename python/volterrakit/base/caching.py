"""Results that are kept, or that are put off until they are needed."""

from collections.abc import Callable
from copy import copy
from functools import _lru_cache_wrapper, lru_cache, partial
from typing import Any, Generic, TypeVar
from weakref import proxy

from volterrakit.base.work import blas_threads

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


def cached(method: Callable[..., T], most: int | None = None) -> "_lru_cache_wrapper[T]":
    """`lru_cache` of a bound method, for the object itself to hold.

    It does not hold the object in turn. That circle would keep a recording in memory after its fit.
    """
    return lru_cache(most)(partial(method.__func__, proxy(method.__self__)))  # type: ignore[attr-defined]


class Deferred(Generic[T_co]):
    """A result that is worked out when first asked for, since that can outlast a fit."""

    def __init__(self, finish: Callable[[], T_co]) -> None:
        self._finish: Callable[[], T_co] | None = finish

    def finished(self) -> T_co:
        finish = self._finish
        if finish:
            with blas_threads(1):
                self._result = finish()
            self._finish = None
        return self._result

    def __reduce__(self) -> tuple[Any, ...]:
        # Until then it holds some samples, which must not get into a copy.
        return copy, (self.finished(),)


def resolved(value: T | Deferred[T]) -> T:
    return value.finished() if isinstance(value, Deferred) else value
