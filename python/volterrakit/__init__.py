"""Identify nonlinear dynamic systems from input-output recordings."""

from typing import Any

import lazy_loader

# Its values must be read now, before other libraries change them.
from volterrakit.base import environment as environment

# The names are listed in __init__.pyi. Each is imported when first used, so that the command line
# starts without scikit-learn.
_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _attribute(name)
