"""Timing one job in a process of its own, on chosen cores and with a chosen instruction set."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from benches.jobs import Timed
from volterrakit import _core

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["benches.jobs", "volterrakit.estimators.regressor"])


@dataclass(frozen=True)
class Measurement:
    seconds: float
    finish_seconds: float
    peak_bytes: int
    answer: Any


def best_seconds(work: Callable[[], Any], budget: float = 1.5) -> float:
    """The best of as many runs as fit the budget, and at least two."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(
    set_up: Callable[[int], Timed], n: int, one_core: bool, instruction_set: str, timed: bool = True
) -> Measurement:
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(_measure, set_up, n, one_core, instruction_set, timed).result()


def _measure(
    set_up: Callable[[int], Timed], n: int, one_core: bool, instruction_set: str, timed: bool
) -> Measurement:
    if one_core:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        threadpool_limits(1)
    _core.use_instruction_set(instruction_set)
    job = set_up(n)
    result, peak = _with_peak_memory(job.work)
    answer = job.finish(result)
    if not timed:
        return Measurement(0, 0, peak, answer)
    finish_seconds = best_seconds(lambda: job.finish(result), 0.1) if job.finish_counts else 0
    return Measurement(best_seconds(job.work), finish_seconds, peak, answer)


def _with_peak_memory(work: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and the growth of resident memory that no file backs, sampled every 1 ms."""
    process, done = psutil.Process(), threading.Event()

    def heap() -> int:
        memory = process.memory_info()
        return memory.rss - memory.shared

    def watch() -> None:
        while not done.wait(0.001):
            seen.append(heap())

    seen = [heap()]
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = work()
    finally:
        done.set()
        watcher.join()
    return result, max(*seen, heap()) - seen[0]
