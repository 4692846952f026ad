"""MATLAB files, versions 4 to 7.3."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from volterrakit.recordings.contents import Contents, check_size

# A table, timeseries or other object is stored as a short uint32 vector that starts with this
# number and points elsewhere in the file. It would pass for a signal.
_OBJECT_MARK = 0xDD000000
_OBJECT = "is a MATLAB object, such as a table or a timeseries; save its data as plain arrays"


def read_matlab(path: Path) -> Contents:
    import h5py
    from pymatreader import read_mat

    is_hdf5 = h5py.is_hdf5(path)
    check_size(_hdf5_size(path) if is_hdf5 else _classic_size(path))
    with warnings.catch_warnings():
        # The warnings are about objects, which are reported as skipped.
        warnings.simplefilter("ignore")
        variables = read_mat(path, ignore_fields=["#subsystem#"])
    contents = Contents()
    for name, value in _fields(variables, is_hdf5):
        if not name.startswith("__"):
            _add_variable(contents, name, value, is_hdf5)
    return contents


def _hdf5_size(path: Path) -> int:
    import h5py

    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)


def _classic_size(path: Path) -> int:
    from pymatreader import whosmat

    try:
        variables = whosmat(path)
    except TypeError:
        # SciPy cannot list a file that holds an object, though it reads the other variables.
        return path.stat().st_size
    return sum(8 * math.prod(shape) for _, shape, kind in variables if kind != "sparse")


def _fields(struct: dict[str, Any], is_hdf5: bool) -> list[tuple[str, Any]]:
    # Version 7.3 keeps its variables in order of name, and pymatreader shuffles them.
    return [(name, struct[name]) for name in (sorted(struct) if is_hdf5 else struct)]


def _add_variable(contents: Contents, name: str, value: Any, is_hdf5: bool) -> None:
    from scipy.sparse import issparse

    if _is_object(value):
        contents.skipped[name] = _OBJECT
    elif isinstance(value, dict):
        for field, item in _fields(value, is_hdf5):
            _add_variable(contents, f"{name}.{field}", item, is_hdf5)
    elif isinstance(value, list) and all(map(np.isscalar, value)):
        contents.skipped[name] = "is a cell array of text or single numbers"
    elif isinstance(value, list):
        for position, item in enumerate(value, start=1):
            _add_variable(contents, f"{name}_{position}", item, is_hdf5)
    else:
        if issparse(value):
            check_size(8 * (math.prod(value.shape) + sum(map(len, contents.channels.values()))))
            value = value.toarray()
        array = np.asarray(value)
        # MATLAB stores doubles with whole values as small integers, which would overflow in use.
        contents.add_array(name, array.astype(float) if array.dtype.kind in "biu" else array)


def _is_object(value: Any) -> bool:
    if isinstance(value, dict):
        return "_TypeSystem" in value or list(value) == ["s0", "s1", "s2", "arr"]
    return (
        isinstance(value, np.ndarray)
        and value.dtype == np.uint32
        and value.size > 0
        and value.flat[0] == _OBJECT_MARK
    )
