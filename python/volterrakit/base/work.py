"""How a call uses the machine: threads, the progress bar and Ctrl-C."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from volterrakit import _core
from volterrakit.base.arguments import choice, integer
from volterrakit.base.environment import THREAD_LIMIT

T = TypeVar("T")

QUIET_SECONDS = 2.0
# About a tenth of a second on two cores, in multiply-adds.
BRIEF_WORK = 3e9
# BLAS gains from more threads only on calls larger than this.
THREADED_WORK = 5e8


class Work:
    """The threads and the progress bar of one call."""

    def __init__(self, n_jobs: int | None = None, progress: bool | str = False) -> None:
        self.threads = count_threads(n_jobs)
        self._progress = choice("progress", progress, ["auto", True, False])
        self._started = time.monotonic()

    def stage(self, label: str, total: float | None = None) -> "Stage":
        """A context whose value is a function that reports more of `total` as done."""
        return Stage(label, total, self._shows_bar)

    def _shows_bar(self) -> bool:
        if self._progress != "auto":
            return bool(self._progress)
        if time.monotonic() - self._started < QUIET_SECONDS or sys.stderr is None:
            return False
        return sys.stderr.isatty() or "ipykernel" in sys.modules

    def run(self, cost: float, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function of `cost` multiply-adds that releases the GIL, and keeps Ctrl-C working.

        A long call gets all the BLAS threads, and runs on a thread of its own: Python sees signals
        only between calls. After Ctrl-C that thread finishes its one call unheeded.
        """
        if cost < THREADED_WORK or hasattr(_local, "is_one_of_many"):
            return function(*arguments)
        with blas_threads(self.threads):
            if cost < 2 * BRIEF_WORK:
                return function(*arguments)
            result: Future[T] = Future()

            def call() -> None:
                try:
                    result.set_result(function(*arguments))
                except BaseException as error:
                    result.set_exception(error)

            threading.Thread(target=copy_context().run, args=[call], daemon=True).start()
            while not result.done():
                with suppress(TimeoutError):
                    result.exception(timeout=0.1)
            return result.result()

    def map(self, cost: float, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Calls `function`, of `cost` multiply-adds, on each item.

        Calls too small for BLAS to thread well run side by side.
        """
        is_worth = min(self.threads, len(items)) > 1 and 2e6 < cost < BRIEF_WORK
        if not is_worth or hasattr(_local, "is_one_of_many"):
            return [function(item) for item in items]
        context = copy_context()
        pool = _pool(os.getpid(), self.threads)
        return list(pool.map(lambda item: context.copy().run(function, item), items))


class Stage:
    def __init__(self, label: str, total: float | None, shows_bar: Callable[[], bool]) -> None:
        self._label = label
        self._total = total
        self._shows_bar = shows_bar
        self._bar: Any = None
        self._done = 0.0
        self._lock = threading.Lock()

    def __enter__(self) -> Callable[[float], None]:
        self._advance(0)
        return self._advance

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def _advance(self, amount: float) -> None:
        # Calls that run side by side share one bar.
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif self._shows_bar():
                self._bar = self._new_bar()

    def _new_bar(self) -> Any:
        from tqdm import tqdm

        layout = "{l_bar}{bar}| {elapsed}<{remaining}" if self._total else "{desc}: {elapsed}"
        return tqdm(
            desc=self._label, total=self._total, initial=self._done, leave=False, bar_format=layout
        )


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """A forked child inherits a pool but not its threads, so it gets its own."""
    return ThreadPoolExecutor(threads, "volterrakit", _stay_on_one_thread)


_local = threading.local()


def _stay_on_one_thread() -> None:
    _local.is_one_of_many = True


def count_threads(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for. As in joblib, -1 is all cores and -2 all but one."""
    cores = _cores(os.getpid())
    if n_jobs is None:
        share = THREAD_LIMIT.partition(",")[0].strip()
        return min(cores, int(share)) if share.isdecimal() and int(share) > 0 else cores
    n_jobs = integer("n_jobs", n_jobs, -1024, 1024)
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0. Use None for all cores.")
    return n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)


@cache
def _cores(process: int) -> int:
    return _core.available_cores()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _no_limit() -> Any:
    return _blas().select(user_api=[]).limit()


_lock = threading.Lock()
_requests: list[int] = []
_original: list[int] = []


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limits BLAS to `count` threads, and never raises it above the user's own setting.

    Fits run with one: idle BLAS threads spin, which slows the Rust threads and small factorisations
    alike. The setting belongs to the process, so overlapping fits share one list of requests.
    """
    with _lock:
        if not _requests:
            _original[:] = [library.num_threads for library in _blas().lib_controllers]
        _requests.append(count)
        _apply_requests()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply_requests()


def _apply_requests() -> None:
    for library, original in zip(_blas().lib_controllers, _original, strict=True):
        library.set_num_threads(min(original, max(_requests, default=original)))
    # From 3.8, threadpoolctl ignores all other threads until this one leaves a `limit` block.
    with _no_limit():
        pass
