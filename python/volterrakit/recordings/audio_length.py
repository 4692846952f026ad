"""Check the length that an audio file declares: libsndfile believes it without a word."""

import io
import re
import struct
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from volterrakit.base.files import UnreadableError


class _Mended(io.FileIO):
    """A file that reads as if it held `patch` at `offset`."""

    def __init__(self, path: Path, offset: int, patch: bytes) -> None:
        super().__init__(path)
        self._patch = dict(enumerate(patch, start=offset))

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        for position, byte in self._patch.items():
            if start <= position < start + count:
                memoryview(buffer)[position - start] = byte
        return count


def open_whole(path: Path) -> AbstractContextManager[Any]:
    """The path, or if its header understates the samples, a file whose header does not."""
    n_bytes = path.stat().st_size
    with path.open("rb") as file:
        kind = file.read(12)[:4]
        order = ">" if kind in (b"RIFX", b"FORM") else "<"
        long_field = None
        while kind in (b"RIFF", b"RIFX", b"RF64", b"FORM") and len(header := file.read(8)) == 8:
            name, size = struct.unpack(f"{order}4sI", header)
            start = file.tell()
            if name == b"ds64":
                long_field = start + 8, struct.unpack("<QQ", file.read(16))[1]
            elif name in (b"data", b"SSND"):
                field, declared = long_field or (start - 4, size)
                present = n_bytes - start
                if present < declared and not _is_placeholder(declared):
                    raise UnreadableError(
                        f"it is cut short: its header declares {declared:,} bytes of samples, "
                        f"and {present:,} are there. Copy or export it again"
                    )
                file.seek(min(start + declared, n_bytes))
                if declared <= present and _is_metadata(file.read(9), present - declared, order):
                    break
                if present >= 2**32 and not long_field:
                    raise UnreadableError("it holds over 4 GiB, more than its header can count")
                patch = struct.pack(order + ("Q" if long_field else "I"), present)
                return _Mended(path, field, patch)
            file.seek(start + size + size % 2)
    return nullcontext(path)


def _is_placeholder(size: int) -> bool:
    """A program that writes to a pipe declares about the most that 31 or 32 bits can hold."""
    return 0x7EFF0000 <= size <= 0x7F010000 or min(abs(size - 2**31), abs(size - 2**32)) < 2**16


def _is_metadata(following: bytes, n_left: int, order: str) -> bool:
    """Whether what follows the declared samples is nothing, a tag or a chunk, after any padding."""
    following = following.removeprefix(b"\0")
    if n_left < 8 or following.startswith((b"ID3", b"TAG", b"APETAG")):
        return True
    is_named = re.match(rb"[\w ]{4}....", following, re.DOTALL)
    return bool(is_named) and struct.unpack(f"{order}I", following[4:8])[0] <= n_left
