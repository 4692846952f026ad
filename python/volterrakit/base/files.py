"""Writing a file so that a reader finds the old contents or the new, and never a part."""

import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# `kill` and a closed terminal end Python without running any `finally`.
_ENDINGS = [kind for kind in signal.Signals if kind.name in ("SIGTERM", "SIGHUP")]


class UnreadableError(ValueError):
    """A cause worded for the user, to follow "Cannot read FILE: "."""


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to, if it can be written."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise PermissionError(f"Cannot write {path}: it or its folder is read-only.")
    return target


@contextmanager
def naming_failures(path: str | os.PathLike[str]) -> Iterator[None]:
    """Names `path` in the error for a full disk, which otherwise names no file or a hidden one."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def _cleaning_up_on_termination(draft: Path) -> Iterator[None]:
    """Unless the program handles these signals itself, remove `draft` and then die of them."""

    def terminate(number: int, _: object) -> None:
        try:
            draft.unlink(missing_ok=True)
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [kind for kind in _ENDINGS if is_main and signal.getsignal(kind) == signal.SIG_DFL]
    for kind in fatal:
        signal.signal(kind, terminate)
    try:
        yield
    finally:
        for kind in fatal:
            signal.signal(kind, signal.SIG_DFL)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a new file, which takes the place of `path` only if the block succeeds."""
    target = check_writable(path)
    draft = target.with_name(f".volterrakit-{secrets.token_hex(8)}.part")
    with _cleaning_up_on_termination(draft):
        try:
            with naming_failures(path), draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
