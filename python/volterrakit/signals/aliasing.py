"""Whether writing to one array would change another."""

import os
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray


def overlaps(a: Any, b: Any) -> bool:
    """In memory, through two mappings of one file, or as two handles of one stored dataset."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return a is b or _dataset(a) == _dataset(b) is not None
    first, second = _mapping(a), _mapping(b)
    if first is None or second is None or not os.path.samefile(first.filename, second.filename):
        return bool(np.shares_memory(a, b))
    return bool(np.shares_memory(_in_file(a, first), _in_file(b, second)))


def _dataset(array: Any) -> Any:
    """What identifies an HDF5 dataset or a Zarr array."""
    return str(array.store_path) if hasattr(array, "store_path") else getattr(array, "id", None)


def _mapping(array: Any) -> Any:
    """The whole memory map that the array is a view of, if its file is still there."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if os.path.exists(getattr(array, "filename", None) or "") else None


def _in_file(array: NDArray[Any], mapping: Any) -> NDArray[Any]:
    """An array, never to be read, whose addresses are one more than its positions in the file."""
    position = array.ctypes.data - mapping.ctypes.data + mapping.offset
    interface = {**array.__array_interface__, "data": (1 + position, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
