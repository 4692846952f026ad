"""Binary files of named arrays: NumPy, HDF5, and with the `formats` extra EDF, Parquet and TDMS."""

import importlib
import warnings
import zipfile
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from volterrakit.base.files import UnreadableError
from volterrakit.base.warn import own_filters
from volterrakit.recordings.clocks import names_a_time
from volterrakit.recordings.contents import (
    NEEDS_EXTRA,
    Contents,
    Heading,
    Timebase,
    check_size,
    exceeds_floats,
    is_rate_name,
)
from volterrakit.recordings.units import rates_of, stated_unit

# The record that ends a zip file, with the longest comment.
_END_RECORD_BYTES = 22 + 0xFFFF
_PICKLED = "holds Python objects, which are never unpickled; save plain numeric arrays"


def read_npy(path: Path) -> Contents:
    """Map the array into memory, so that its samples are read only when used."""
    with path.open("rb") as file:
        if _is_pickled(file):
            raise UnreadableError(f"it {_PICKLED}")
    contents = Contents()
    contents.add_array("", npy.open_memmap(path, mode="r"))
    return contents


def read_npz(path: Path) -> Contents:
    contents = Contents()
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _check_directory(path, len(members))
        check_size(sum(member.file_size for member in members))
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                if name == member.filename:
                    contents.skipped[name] = "is not an array"
                elif _is_pickled(file):
                    contents.skipped[name] = _PICKLED
                else:
                    file.seek(0)
                    contents.add_array(name, npy.read_array(file, allow_pickle=False))
    return contents


def _check_directory(path: Path, n_found: int) -> None:
    """zipfile stops at a damaged entry without a word, but the end record counts them all."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _END_RECORD_BYTES, 0))
        end_record = file.read().rpartition(b"PK\x05\x06")[2]
    n_listed = int.from_bytes(end_record[6:8], "little")
    if n_listed not in (n_found, 0xFFFF):
        raise UnreadableError(f"it is damaged: it lists {n_listed} arrays, and {n_found} are found")


def _is_pickled(file: IO[bytes]) -> bool:
    # NumPy's own message advises allow_pickle=True, which this library does not offer.
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    return read_header(file)[2].hasobject


def read_hdf5(path: Path) -> Contents:
    """Each dataset is an array called ``group.name``. An attribute may give the rate."""
    import h5py

    contents = Contents()
    with h5py.File(path, "r") as file:
        for name, item in list_items(file).items():
            if "pandas_type" in item.attrs:
                raise UnreadableError(
                    "it holds a pandas table, whose names and values lie apart. "
                    "Load it with pandas.read_hdf, and save it with to_parquet or to_csv"
                )
            for key in filter(is_rate_name, item.attrs):
                contents.note_rate(key, item.attrs[key])
            if isinstance(item, h5py.Dataset):
                if item.external or item.is_virtual:
                    contents.skipped[name] = "lies in another file"
                else:
                    contents.add_array(name, _unpacked(item), unit=_unit(item.attrs))
    return contents


def _unpacked(dataset: Any) -> np.ndarray:
    """By the CF conventions, value = stored * scale_factor + add_offset, and fills are missing."""
    stored = np.asarray(dataset[()])
    attributes = dataset.attrs
    if stored.dtype.kind not in "iuf":
        return stored
    values = stored
    if "scale_factor" in attributes or "add_offset" in attributes:
        scale = np.asarray(attributes.get("scale_factor", 1), float).item()
        offset = np.asarray(attributes.get("add_offset", 0), float).item()
        values = np.asarray(stored.astype(float) * scale + offset)
    for key in attributes.keys() & {"_FillValue", "missing_value"}:
        # A float32 fill is often stated as a float64.
        fills = np.asarray(attributes[key], stored.dtype if stored.dtype.kind == "f" else None)
        is_missing = np.isin(stored, fills)
        values = np.where(is_missing, np.nan, values) if is_missing.any() else values
    return values


def _unit(attributes: Any) -> str:
    stated = (attributes[key] for key in attributes if key.lower() in ("units", "unit"))
    words = [word for value in stated for word in np.ravel(value)[:1]]
    texts = (word.decode(errors="replace") if isinstance(word, bytes) else word for word in words)
    return next((text.strip() for text in texts if isinstance(text, str)), "")


def list_items(file: Any) -> dict[str, Any]:
    """The groups and datasets of an open file by their dotted names, if they fit in memory."""
    items = {"": file}
    file.visititems(lambda name, item: items.update({name.replace("/", "."): item}))
    check_size(sum(getattr(item, "nbytes", 0) for item in items.values()))
    return items


def read_edf(path: Path) -> Contents:
    edfio = _import_extra("edfio")
    check_size(4 * path.stat().st_size)
    with own_filters():
        # edfio only warns of a file that is cut short.
        warnings.filterwarnings("error", "(?i).*(incomplete|truncated)|.*indicates \\d")
        read = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
        edf = read(path, header_encoding="latin-1")
    if edf.reserved.startswith(("EDF+D", "BDF+D")) and not edf.is_continuous:
        raise UnreadableError("it is discontinuous (EDF+D). Export each stretch to its own file")
    contents = Contents(rates={float(signal.sampling_frequency) for signal in edf.signals})
    for position, signal in enumerate(edf.signals, start=1):
        is_unique = signal.label and edf.labels.count(signal.label) == 1
        name = signal.label if is_unique else f"{signal.label or 'channel'}_{position}"
        contents.add_channel(name, np.array(signal.data), Heading(""))
        contents.timebases[name] = Timebase(float(signal.sampling_frequency))
    return contents


def read_parquet(path: Path) -> Contents:
    with _import_extra("pyarrow.parquet").ParquetFile(path) as file:
        check_size(8 * file.metadata.num_rows * file.metadata.num_columns)
        return read_frame(file.read().to_pandas(date_as_object=False))


def read_tdms(path: Path) -> Contents:
    """With several groups, a channel is called ``group.channel``."""
    nptdms = _import_extra("nptdms")
    check_size(path.stat().st_size)
    # Given a path, npTDMS would trust an index file beside it, which may be out of date.
    with path.open("rb") as source:
        file = nptdms.TdmsFile.read(source)
    statuses = file.file_status.channel_statuses or {}
    if any(status.read_length < status.expected_length for status in statuses.values()):
        raise UnreadableError("it is cut short inside its last segment. Copy it again")
    groups = [group for group in file.groups() if group.channels()]
    contents = Contents()
    for group in groups:
        for channel in group.channels():
            name = f"{group.name}.{channel.name}" if len(groups) > 1 else channel.name
            properties = channel.properties
            unit = str(properties.get("unit_string", ""))
            contents.add_array(name, np.asarray(channel[:]), unit=unit)
            if name in contents.channels and (timebase := _waveform_timebase(properties)):
                contents.timebases[name] = timebase
    contents.rates |= {timebase.rate for timebase in contents.timebases.values() if timebase.rate}
    return contents


def _waveform_timebase(properties: dict[str, Any]) -> Timebase | None:
    """Sample i is at wf_start_time + wf_start_offset + i * wf_increment, if its axis is time."""
    unit = properties.get("wf_xunit_string") or "s"
    rates = rates_of(str(properties.get("wf_increment", 0)), unit)
    if not rates:
        return None
    start = Fraction(float(properties.get("wf_start_offset", 0)) * (stated_unit("", unit) or 1))
    date = properties.get("wf_start_time")
    if isinstance(date, np.datetime64):
        # LabVIEW counts from 1904, and writes that zero for a waveform with no date.
        start += Fraction(int((date - np.datetime64("1904")) // np.timedelta64(1, "us")), 10**6)
    return Timebase(rates.pop(), start)


def read_frame(frame: Any) -> Contents:
    """A pandas table, as Parquet files and MATLAB's tables arrive."""
    import pandas as pd

    contents = Contents()
    for name, column in _index_columns(frame) + [(str(n), c) for n, c in frame.items()]:
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        kind = column.dtype.kind
        held = pd.api.types.infer_dtype(column)
        if kind in "iu" and exceeds_floats(column.to_numpy()):
            contents.add_channel(name, column.to_numpy(copy=True), Heading(name))
        elif kind in "biufc" or held == "decimal":
            values = column.to_numpy(complex if kind == "c" else float, copy=True, na_value=np.nan)
            contents.add_channel(name, values, Heading(name))
        elif kind in "mM":
            contents.add_text(name, column.array, Heading(name))
        elif held in ("string", "time"):
            contents.add_text(name, "\n".join(map(str, column.fillna(""))), Heading(name))
        else:
            contents.skipped[name] = "does not hold numbers"
    *outer, inner = frame.index.names
    is_label = inner in contents.skipped and not names_a_time(inner)
    if is_label and any(names_a_time(str(label)) for label in outer):
        contents.conflict = (
            f"its index has a row for each {inner!r} at each time. Unstack that level into "
            "columns, or pass time=None to take the rows as they are"
        )
    return contents


def _index_columns(frame: Any) -> list[tuple[str, Any]]:
    """The levels of the index that have a name or hold times, and are no column too."""
    columns = []
    for level, label in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        is_timed = values.dtype.kind in "mM" or values.dtype.name.startswith("period")
        if (is_timed or label) and label not in frame.columns:
            columns.append((str(label or "time"), values.to_series()))
    return columns


def _import_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnreadableError(f"this format {NEEDS_EXTRA}") from error
