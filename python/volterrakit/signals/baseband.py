"""Complex records, seen as the two real columns I and Q without being read."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.signals.arrays import Signal, as_signal, as_signal_beside, index_of, is_dask

Complexes = NDArray[np.complex128]


def to_pairs(values: Any) -> Floats:
    """`(n, 2)` from `(n,)` or `(n, 1)`, copied only if it has to be."""
    plain = np.ma.filled(values.astype(complex), np.nan) if np.ma.isMaskedArray(values) else values
    return np.ascontiguousarray(plain, np.complex128).reshape(-1, 1).view(np.float64)


def to_complex(pairs: Any) -> Any:
    """The inverse of `to_pairs`. A Dask array stays lazy."""
    if is_dask(pairs):
        return pairs[:, 0] + 1j * pairs[:, 1]
    return np.ascontiguousarray(pairs).view(np.complex128)[:, 0]


class Pairs:
    """A complex record that is converted slice by slice."""

    dtype = np.dtype(np.float64)

    def __init__(self, record: Any) -> None:
        self.record = record
        self.shape = (record.shape[0], 2)

    def __getitem__(self, key: slice) -> Floats:
        return to_pairs(self.record[key])

    def __setitem__(self, key: slice, pairs: Floats) -> None:
        self.record[key] = to_complex(pairs)


def listed(value: Any) -> list[Any] | None:
    """The records of a list of arrays, or None for one record."""
    is_list = isinstance(value, list | tuple) and value and getattr(value[0], "shape", ())
    return list(value) if is_list else None


def is_complex(value: Any) -> bool:
    """Whether an array, a table or a list of records holds complex numbers."""
    if records := listed(value):
        return any(map(is_complex, records))
    return np.iscomplexobj(value)


def as_baseband(name: str, value: Any) -> Signal:
    """As `as_signal`, for one complex channel. Real values have a Q of 0."""
    if value is None or isinstance(value, Signal):
        return as_signal(name, value)
    records = listed(value)
    items = records or [value]
    pairs = [_as_pairs(f"{name}[{i}]" if records else name, item) for i, item in enumerate(items)]
    signal = as_signal(name, pairs if records else pairs[0])
    # A table's one column gives its name to both parts.
    columns = list(getattr(items[0], "columns", ()))
    names = (columns[0],) * 2 if columns and isinstance(columns[0], str) else None
    return replace(signal, channel_names=names, indexes=list(map(index_of, items)), is_complex=True)


def as_signal_like(name: str, value: Any, x: Signal) -> Signal:
    """An output or a history, which is complex if the input is."""
    return as_baseband(name, value) if x.is_complex else as_signal_beside(name, value, x)


def _as_pairs(label: str, value: Any) -> Any:
    is_sliceable = isinstance(getattr(value, "dtype", 0), np.dtype) and not hasattr(value, "iloc")
    if hasattr(value, "nnz"):
        raise TypeError(f"{label} is sparse, which is not supported. Pass {label}.toarray().")
    record = value if is_sliceable else np.asarray(value)
    if record.dtype.kind not in "biufc":
        raise TypeError(f"{label} must hold complex numbers, but holds {record.dtype}.")
    if not record.shape or tuple(record.shape[1:]) not in ((), (1,)):
        raise ValueError(
            f"{label} must be one complex channel, of shape (n_samples,), but has {record.shape}. "
            "Join I and Q as i + 1j * q, and pass several records as a list."
        )
    if is_dask(record):
        import dask.array as da

        flat = record if record.ndim == 1 else record[:, 0]
        return da.stack([flat.real, flat.imag], axis=1, allow_unknown_chunksizes=True)
    is_plain = type(record) is np.ndarray and record.dtype == complex and record.flags.c_contiguous
    return to_pairs(record) if is_plain else Pairs(record)
