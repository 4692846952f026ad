"""Settings and bases as plain fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from volterrakit.bases import FilterBank, Kautz, Laguerre, Taps

# Each type in the file, its class, and the argument that each of its fields stands for.
Types = Mapping[str, tuple[Any, dict[str, str]]]

BASES: Types = {
    "taps": (Taps, {"sizes": "n_lags"}),
    "laguerre": (Laguerre, {"sizes": "n_functions", "pole": "pole", "dead_time": "dead_time"}),
    "kautz": (Kautz, {"sizes": "n_functions", "poles": "poles", "dead_time": "dead_time"}),
    "filter bank": (FilterBank, {"responses": "impulse_responses"}),
}


def write_value(value: Any, types: Types = BASES) -> Any:
    """An object of any other type stays as it is. A pickle can hold it, and a file refuses it."""
    if value is None or type(value) in (str, int, bool, float):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, complex):
        return {"type": "complex", "real": value.real, "imaginary": value.imag}
    if isinstance(value, list | tuple | range):
        return [write_value(item, types) for item in value]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array if array.ndim > 1 else write_value(array.tolist())
    for name, (kind, arguments) in types.items():
        if type(value) is kind:
            given = kind.get_params(value, deep=False)
            return {"type": name} | {key: write_value(given[arg]) for key, arg in arguments.items()}
    return value


def read_value(value: Any, types: Types = BASES) -> Any:
    if isinstance(value, list):
        return [read_value(item, types) for item in value]
    if not isinstance(value, dict) or "type" not in value:
        return value
    if value["type"] == "complex":
        return complex(value["real"], value["imaginary"])
    if value["type"] not in types:
        raise ValueError(f"there is no type {value['type']!r}")
    kind, arguments = types[value["type"]]
    return kind(
        **{argument: read_value(value[key]) for key, argument in arguments.items() if key in value}
    )
