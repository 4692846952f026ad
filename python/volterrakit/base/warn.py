"""Warnings that point at the user's line, however deep in the package they arise."""

import inspect
import traceback
import warnings
from itertools import takewhile


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    depth = sum(1 for _ in takewhile(lambda name: name.startswith("volterrakit."), modules))
    warnings.warn(message, category, stacklevel=depth + 1)
