"""Audio files: wav, FLAC and AIFF."""

import io
import operator
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.recordings.contents import Contents

# Files with more frames than this stay on disk.
_LONG = 2**20
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class AudioChannel:
    """One channel of an audio file, read slice by slice. It holds no open file, so it pickles."""

    path: Path
    index: int
    length: int

    dtype = np.dtype(np.float64)
    ndim = 1

    @property
    def shape(self) -> tuple[int]:
        return (self.length,)

    def __len__(self) -> int:
        return self.length

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("The channel is on disk, so it cannot be an array without a copy.")
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) == 1:
            key = key[0]
        if isinstance(key, int | np.integer):
            frame = range(self.length)[operator.index(key)]
            return self._read(range(frame, frame + 1))[0]
        if not isinstance(key, slice):
            return self[:][key]
        frames = range(self.length)[key]
        return self._read(frames) if frames.step > 0 else self._read(frames[::-1])[::-1]

    def _read(self, frames: range) -> np.ndarray:
        samples = np.empty(len(frames))
        with _open(self.path) as file:
            if file.frames != self.length:
                raise ValueError(f"{self.path} has changed since it was opened. Read it again.")
            # Frames interleave all channels, so blocks keep the others out of memory.
            count = max(1, _BLOCK_VALUES // (file.channels * frames.step))
            for start in range(0, len(frames), count):
                wanted = frames[start : start + count]
                file.seek(wanted[0])
                block = file.read(wanted[-1] - wanted[0] + 1, always_2d=True)
                samples[start : start + count] = block[:: frames.step, self.index]
        return samples


def read_audio(path: Path) -> Contents:
    with _open(path) as file:
        if file.frames == 0:
            raise UnreadableError("it holds no samples")
        if file.frames == sys.maxsize:
            raise UnreadableError(
                "it was written to a pipe, so it states no length. Encode it again, to a file"
            )
        signals: list[Any]
        if file.frames > _LONG and file.seekable():
            signals = [AudioChannel(path.resolve(), i, file.frames) for i in range(file.channels)]
        else:
            signals = list(file.read(file.frames, always_2d=True).T)
        channels = {f"channel{i}": signal for i, signal in enumerate(signals, start=1)}
        return Contents(channels, rates={float(file.samplerate)})


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    import soundfile

    with _open_whole(path) as source, soundfile.SoundFile(source) as file:
        yield file


class _PatchedFile(io.FileIO):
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


def _open_whole(path: Path) -> AbstractContextManager[Any]:
    """The path, or a patched view if the header understates the length, which libsndfile trusts."""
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
                return _PatchedFile(path, field, patch)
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
    # A chunk's name is any four printable characters, such as "(c) ".
    is_named = re.match(rb"[ -~]{4}....", following, re.DOTALL)
    return bool(is_named) and struct.unpack(f"{order}I", following[4:8])[0] <= n_left
