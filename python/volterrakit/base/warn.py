"""Warnings that point at the user's line, however deep in the package they arise."""

import inspect
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile

_withheld: ContextVar[tuple[type[Warning], ...]] = ContextVar("withheld", default=())
_filters_lock = threading.RLock()


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if issubclass(category, _withheld.get()):
        return
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    depth = sum(1 for _ in takewhile(lambda name: name.startswith("volterrakit."), modules))
    warnings.warn(message, category, stacklevel=depth + 1)


@contextmanager
def withholding(*categories: type[Warning]) -> Iterator[None]:
    """Keeps back this package's warnings, in this thread alone."""
    token = _withheld.set(_withheld.get() + categories)
    try:
        yield
    finally:
        _withheld.reset(token)


@contextmanager
def own_filters() -> Iterator[None]:
    """For another library's warnings. The filters are the process's, so threads take turns."""
    with _filters_lock, warnings.catch_warnings():
        yield
