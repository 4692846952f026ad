"""Reading stored fields, which may be damaged, with messages that name the field."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats, choice, number

Fields = dict[str, Any]


def array_field(fields: Fields, key: str, *shape: int | None, finite: bool = True) -> Floats:
    """The array under `key`, if it has this shape. None stands for any length."""
    array = fields[key]
    if not isinstance(array, np.ndarray):
        raise ValueError(f"{key} is not an array")
    lengths = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(wanted not in (None, found) for found, wanted in lengths):
        wanted = str(shape).replace("None", "any")
        raise ValueError(f"{key} has shape {array.shape}, but the header calls for {wanted}")
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{key} holds NaN or infinity")
    return array


def index_field(fields: Fields, key: str, bound: int, *shape: int | None) -> NDArray[np.intp]:
    """An array of whole numbers from 0 up to `bound`. A file holds them as floats."""
    array = array_field(fields, key, *shape)
    if not np.array_equal(array, array.clip(0, bound - 1).round()):
        raise ValueError(f"{key} must hold whole numbers from 0 to {bound - 1}")
    return array.astype(np.intp)


def column_field(channels: list[Fields], key: str, least: float = -np.inf) -> Floats:
    """The number that each of several objects holds under `key`."""
    return np.array([number(key, channel[key], least) for channel in channels])


def flag_field(fields: Fields, key: str) -> bool:
    return bool(choice(key, fields[key], [True, False]))


def optional_number(fields: Fields, key: str) -> float | None:
    return None if fields[key] is None else number(key, fields[key])
