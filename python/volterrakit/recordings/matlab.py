"""MATLAB files, versions 4 to 7.3, read in another process: a damaged one can crash SciPy."""

import math
import os
import pickle
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.base.warn import own_filters
from volterrakit.recordings.binary import list_items, read_frame
from volterrakit.recordings.contents import (
    NEEDS_EXTRA,
    Contents,
    Heading,
    check_size,
    exceeds_floats,
    join_blocks,
)
from volterrakit.recordings.text import read_text

# A table, timeseries or other object is stored as a short uint32 vector that starts with this
# number and points elsewhere in the file. It would pass for a signal.
_OBJECT_MARK = 0xDD000000
_COMPLEX_PARTS = ("real", "imag")
_UNREAD_OBJECT = f"is a MATLAB object. A table or a timetable {NEEDS_EXTRA}"
_OTHER_OBJECT = "is a MATLAB object, but no table or timetable; save its data as plain arrays"


def read_matlab(path: Path) -> Contents:
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"MATLAB") or b"\0" in start:
        return _read_in_subprocess(path)
    if start.startswith(b"# Created by Octave"):
        raise UnreadableError("it is in Octave's own text format. Save it with save -v7")
    # `save -ascii` writes a plain table.
    return read_text(path)


def _read_in_subprocess(path: Path) -> Contents:
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, os.fspath(path)],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.fspath, sys.path))},
    )
    if process.returncode:
        raise UnreadableError(
            f"its reader stopped with status {process.returncode}, "
            "so the file is damaged or too large for the memory"
        )
    result = pickle.loads(process.stdout)
    if isinstance(result, Exception):
        raise result
    return result


def _read_variables(path: Path) -> Contents:
    with own_filters():
        # The warnings are about objects, which are reported as skipped.
        warnings.simplefilter("ignore")
        variables = _load(path)
        contents = _read_labchart(variables) or _as_contents(variables)
        if _UNREAD_OBJECT in contents.skipped.values() and find_spec("matio"):
            from matio import load_from_mat

            try:
                return _as_contents(load_from_mat(path), _OTHER_OBJECT)
            except Exception as error:
                # The plain arrays beside an object that mat-io cannot read are still good.
                return _as_contents(variables, f"is a MATLAB object that cannot be read ({error})")
    return contents


def _load(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] == 2:
        return _sorted(_load_hdf5(path))
    try:
        listed = whosmat(path)
    except TypeError:
        # SciPy cannot list a file that holds an object, though it reads the other variables.
        listed = []
    n_values = sum(math.prod(shape) for _, shape, kind in listed if kind != "sparse")
    check_size(max(8 * n_values, path.stat().st_size))
    return loadmat(path, squeeze_me=True)


def _load_hdf5(path: Path) -> dict[str, Any]:
    import h5py
    from pymatreader import read_mat

    with h5py.File(path, "r") as file:
        dtypes = [item.dtype for item in list_items(file).values() if hasattr(item, "dtype")]
    complex_kinds = {dtype["real"].kind for dtype in dtypes if dtype.names == _COMPLEX_PARTS}
    if complex_kinds - {"f"}:
        # pymatreader takes the bytes of complex integers for those of floats.
        if not find_spec("matio"):
            raise UnreadableError(f"it holds complex integers, and reading them {NEEDS_EXTRA}")
        from matio import load_from_mat

        return load_from_mat(path)
    # With MATLAB's names for the parts, h5py reads complex floats itself, also in sparse matrices.
    config = h5py.get_config()
    usual_names = config.complex_names
    config.complex_names = _COMPLEX_PARTS if complex_kinds else usual_names
    try:
        return read_mat(path, ignore_fields=["#subsystem#"])
    finally:
        config.complex_names = usual_names


def _sorted(value: Any) -> Any:
    """Version 7.3 keeps its variables in order of name, and pymatreader shuffles them."""
    if isinstance(value, dict):
        return {name: _sorted(value[name]) for name in sorted(value)}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def _as_contents(variables: dict[str, Any], object_reason: str = _UNREAD_OBJECT) -> Contents:
    contents = Contents(is_matlab=True)
    for name, value in variables.items():
        if not name.startswith("__"):
            _add_variable(contents, name, value, object_reason)
    return contents


def _add_variable(contents: Contents, name: str, value: Any, object_reason: str) -> None:
    from scipy.sparse import issparse

    parts: dict[str, Any] = {}
    if _is_object(value):
        contents.skipped[name] = object_reason
    elif hasattr(value, "columns"):
        contents.add_table(f"{name}.", read_frame(value))
    elif isinstance(value, dict):
        parts = {f"{name}.{field}": item for field, item in value.items()}
    elif isinstance(value, np.ndarray) and value.dtype.names:
        # The elements of a struct array are counted down its columns, as MATLAB does.
        parts = {f"{name}.{field}": value[field].ravel("F") for field in value.dtype.names}
    elif isinstance(value, np.ndarray) and value.dtype == object:
        parts = {name: value.item() if value.size == 1 else list(value.squeeze())}
    elif isinstance(value, list) and all(map(np.isscalar, value)):
        contents.skipped[name] = "is a cell array of text or single numbers"
        for item in value:
            contents.note_rate(name, item)
    elif isinstance(value, list):
        parts = {f"{name}_{position}": item for position, item in enumerate(value, start=1)}
    else:
        if issparse(value):
            check_size(8 * (math.prod(value.shape) + sum(map(len, contents.channels.values()))))
            value = value.toarray()
        array = np.squeeze(np.asarray(value))
        # MATLAB stores doubles with whole values as small integers, which would overflow in use.
        is_small = array.dtype.kind in "biu" and not exceeds_floats(array)
        contents.add_array(name, array.astype(float) if is_small else array, -1)
    for part, item in parts.items():
        _add_variable(contents, part, item, object_reason)


def _is_object(value: Any) -> bool:
    if type(value).__name__.startswith(("MatlabOpaque", "MatlabFunction", "MatlabEnum")):
        return True
    is_uint32 = isinstance(value, np.ndarray) and value.dtype == np.uint32
    return is_uint32 and value.size > 0 and value.flat[0] == _OBJECT_MARK


def _read_labchart(variables: dict[str, Any]) -> Contents | None:
    """LabChart's export: one vector `data`, and where each channel's blocks lie in it."""
    if not {"data", "datastart", "dataend", "titles", "samplerate"} <= variables.keys():
        return None
    titles = [str(title).strip() for title in np.atleast_1d(variables["titles"])]

    def by_channel_and_block(name: str, default: float = 0) -> np.ndarray:
        values = variables.get(name, np.full(np.size(variables["datastart"]), default))
        return np.reshape(values, (len(titles), -1)).astype(float)

    starts, ends = (by_channel_and_block(name).astype(int) for name in ("datastart", "dataend"))
    rates = by_channel_and_block("samplerate")
    # A 16-bit export holds counts, and a scale for each block.
    scales = by_channel_and_block("scaleunits", 1)
    offsets = by_channel_and_block("scaleoffset")
    # Each block's unit, as a position in `unittext`, which lists each unit once.
    units = by_channel_and_block("unittextmap")
    data = np.ravel(variables["data"])
    # Positions count from 1, and are -1 where a channel was off.
    is_on = starts > 0
    if ends.max() > len(data):
        raise UnreadableError("its blocks reach past the end of its data. Export it again")
    durations = np.max((ends - starts + 1) / np.where(is_on, rates, np.inf), axis=0)
    check_size(8 * int(durations.sum() * rates.max(axis=1).sum()))
    contents = Contents(rates=set(rates[is_on].tolist()))
    for i, title in enumerate(titles):
        name = title if titles.count(title) == 1 else f"{title}_{i + 1}"
        if len(set(rates[i, is_on[i]])) != 1 or len(set(units[i, is_on[i]])) != 1:
            changes = "changes its rate or its unit between blocks; export each to its own file"
            contents.skipped[name] = changes if is_on[i].any() else "is empty"
            continue
        blocks = [
            (data[starts[i, j] - 1 : ends[i, j]].astype(float) + offsets[i, j]) * scales[i, j]
            if is_on[i, j]
            else np.full(round(duration * rates[i].max()), np.nan)
            for j, duration in enumerate(durations)
        ]
        contents.add_channel(name, join_blocks(blocks), Heading(""))
    return contents


if __name__ == "__main__":
    try:
        answer: Contents | Exception = _read_variables(Path(sys.argv[1]))
    except Exception as error:
        # A library's error may not survive pickling.
        answer = error if isinstance(error, UnreadableError) else ValueError(str(error))
    pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
