"""A model's arguments, bases and penalty, as the values of a saved header."""

from typing import Any

import numpy as np

from volterrakit.bases import FilterBank, Kautz, Laguerre, Taps
from volterrakit.polynomial.kernel_penalty import KernelPenalty

# Each type in the file, its class, and the argument that each of its fields stands for.
OBJECTS: dict[str, tuple[Any, dict[str, str]]] = {
    "taps": (Taps, {"sizes": "n_lags"}),
    "laguerre": (Laguerre, {"sizes": "n_functions", "pole": "pole"}),
    "kautz": (Kautz, {"sizes": "n_functions", "poles": "poles"}),
    "filter bank": (FilterBank, {"responses": "impulse_responses"}),
    "kernel penalty": (KernelPenalty, {"matrix": "matrix", "strength": "strength", "form": "form"}),
}


def write_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, complex):
        return {"type": "complex", "real": value.real, "imaginary": value.imag}
    if isinstance(value, list | tuple | range):
        return [write_value(item) for item in value]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        # It has moved on since the fit, so its state would not repeat that fit.
        return None
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array if array.ndim > 1 else write_value(array.tolist())
    for name, (kind, arguments) in OBJECTS.items():
        if type(value) is kind:
            given = kind.get_params(value, deep=False)
            return {"type": name} | {key: write_value(given[arg]) for key, arg in arguments.items()}
    raise TypeError(f"A model file has no place for a {type(value).__name__}. Use pickle.")


def read_value(value: Any) -> Any:
    if isinstance(value, list):
        return [read_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value["type"] == "complex":
        return complex(value["real"], value["imaginary"])
    if value["type"] not in OBJECTS:
        raise ValueError(f"there is no type {value['type']!r}")
    kind, arguments = OBJECTS[value["type"]]
    return kind(**{argument: read_value(value[key]) for key, argument in arguments.items()})
