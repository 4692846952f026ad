"""Running a system that depends on its recent input alone, so that blocks are independent."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt, Samples
from volterrakit.system.prediction import Block, Request
from volterrakit.system.system import Comparison, System

T = TypeVar("T")


class FadingMemorySystem(System):
    @property
    @abstractmethod
    def predictor(self) -> _core.Predictor | _core.Baseband: ...

    @property
    def cost(self) -> float:
        """Of one row of `readouts`, in multiply-adds."""
        return self.predictor.cost

    def readouts(self, excerpt: Excerpt, out: Floats | None = None) -> Floats:
        """From the excerpt's first used row to its end."""
        if out is None:
            n_columns = 2 if self.is_complex else self.n_outputs
            out = np.empty((len(excerpt.x) - excerpt.runs[0, 0], n_columns))
        self.predictor.predict(excerpt.x, out, excerpt.threads)
        return out

    def blocks(self, request: Request, lazy: bool = False) -> Iterator[Block]:
        samples = request.samples
        job = partial(self._checked_readouts, request.check())
        size = samples.block_rows(self.memory, self.cost)
        threads = 1 if lazy else request.work.threads
        for record, span in enumerate(samples.x.records):
            for run, call in samples.calls(job, rows.as_runs(span), self.memory, size, threads):
                yield Block(record, run, request.run(call, lazy))

    def _checked_readouts(self, check: Callable[[Excerpt], None], excerpt: Excerpt) -> Floats:
        check(excerpt)
        return self.readouts(excerpt)

    def _in_memory(self, request: Request, channels: tuple[int, ...]) -> list[Floats]:
        """All records at once, in one array, since there may be thousands."""
        samples = request.samples
        check = request.check()
        records = samples.x.records
        lengths = samples.x.signal.lengths
        timeline = np.empty((records[-1, 1], *(channels or [1])))

        def fill(excerpt: Excerpt) -> int:
            check(excerpt)
            own_rows = timeline[excerpt.start :][excerpt.runs[0, 0] : len(excerpt.x)]
            return len(self.readouts(excerpt, own_rows))

        if any(lengths):
            self._gather(fill, samples, rows.as_runs(records), request.work, "predicting")
        if len(records) > len(lengths):
            # A record whose index has breaks comes back whole.
            results = np.split(timeline[rows.indices(records)], np.cumsum(lengths)[:-1])
        else:
            results = [timeline[start:end] for start, end in records]
        return [result.reshape(-1, *channels) for result in results]

    def sum_over(
        self,
        job: Comparison[T],
        samples: Samples,
        runs: Runs,
        skip_missing: bool,
        work: Work,
        n_initial: int = 0,
    ) -> T:
        return self._gather(partial(self._compare, job), samples, runs, work, "scoring")

    def _compare(self, job: Comparison[T], excerpt: Excerpt) -> T:
        runs = excerpt.runs
        readouts = rows.take(self.readouts(excerpt), runs - runs[0, 0])
        return job(excerpt.start + runs, rows.take(excerpt.y, runs), readouts, excerpt.used_weights)

    def _gather(
        self, job: Callable[[Excerpt], T], samples: Samples, runs: Runs, work: Work, label: str
    ) -> T:
        return samples.gather(job, [runs], work, label, depth=self.memory, cost=self.cost)[0]
