"""The container of a saved model: a zip archive of one JSON header and the arrays that it names."""

import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from volterrakit.arguments import Floats
from volterrakit.io.atomic import replacing
from volterrakit.io.contents import UnreadableError

FORMAT = "volterrakit model"
VERSION = 1
HEADER = "header.json"

Fields = dict[str, Any]


def write_archive(path: str | os.PathLike[str], fields: Fields) -> None:
    """Writes `fields`, with each array in it moved to a member of its own."""
    arrays: dict[str, np.ndarray] = {}

    def detach(value: Any, place: str) -> Any:
        if isinstance(value, dict):
            return {key: detach(item, f"{place}{key}.") for key, item in value.items()}
        if isinstance(value, list):
            return [detach(item, f"{place}{index}.") for index, item in enumerate(value)]
        if isinstance(value, np.ndarray):
            arrays[place + "npy"] = np.ascontiguousarray(value, "<f8")
            return {"array": place + "npy", "shape": list(value.shape)}
        return value.item() if isinstance(value, np.generic) else value

    header = {"format": FORMAT, "version": VERSION, **detach(fields, "")}
    # A ZipInfo carries a fixed date, so the same model always gives the same bytes.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(path: Path) -> Fields:
    """The header, with its arrays in place. It takes no more memory for them than the file has."""
    if not zipfile.is_zipfile(path):
        raise UnreadableError("it is cut short, or is not a volterrakit model")
    with zipfile.ZipFile(path) as archive:
        if HEADER not in archive.namelist():
            raise UnreadableError(f"it is not a volterrakit model: it has no {HEADER}")
        if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
            raise UnreadableError("its members are compressed, or are larger than the file")
        text = archive.read(HEADER)
        _check_version(json.loads(text))
        unread = set(archive.namelist())

        def attach(entry: Fields) -> Any:
            if "array" not in entry:
                return entry
            if entry["array"] not in unread:
                raise ValueError(f"the array {entry['array']} is missing")
            unread.remove(entry["array"])
            return _read_array(archive, entry["array"], tuple(entry["shape"]))

        return json.loads(text, object_hook=attach)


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


def _check_version(header: Any) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise UnreadableError("it is not a volterrakit model")
    if header["version"] > VERSION:
        raise UnreadableError(
            f"it has format version {header['version']}, and this release reads up to version "
            f"{VERSION}. Upgrade volterrakit"
        )
    if header["version"] != VERSION:
        raise ValueError(f"there is no format version {header['version']}")


def _read_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...]) -> Floats:
    with archive.open(name) as member:
        npy.read_magic(member)
        found, _, dtype = npy.read_array_header_1_0(member)
        if found != shape or dtype != "<f8":
            raise ValueError(f"{name} holds {dtype} {found}, but the header says float64 {shape}")
        if archive.getinfo(name).file_size - member.tell() != 8 * math.prod(shape):
            raise ValueError(f"{name} does not hold the {math.prod(shape):,} values of its shape")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
