"""A recording beside a model's prediction of it, read one stretch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from volterrakit.base.arguments import Floats, integer
from volterrakit.plot.view import View
from volterrakit.signals.arrays import as_columns, as_signal, check_paired

# A sample of a long record is this many stretches of this length.
N_STRETCHES, STRETCH = 16, 8192


@dataclass(frozen=True)
class Record:
    """Rows `[start, stop)` of one record. The rows before them are their history."""

    view: View
    x: Any
    y: Any
    start: int
    stop: int

    @classmethod
    def of(
        cls, model: Any, x: Any, y: Any, output: int, start: int | None, stop: int | None
    ) -> Self:
        view = View.of(model, output)
        inputs = view.system.check_input(x, model)
        outputs = as_signal("y", y)
        check_paired(inputs, outputs)
        if inputs.is_list:
            raise TypeError("x and y must be one record. Draw each record by itself.")
        if outputs.n_channels != view.system.n_outputs:
            raise ValueError(
                f"y has {outputs.n_channels} output(s), but the model has {view.system.n_outputs}."
            )
        (length,) = inputs.lengths
        stop = length if stop is None else min(length, integer("stop", stop, 1))
        if start is None:
            start = view.system.warmup if view.system.warmup < stop - 1 else 0
        start = integer("start", start, 0, stop - 2)
        return cls(view, inputs.records[0], outputs.records[0], start, stop)

    def read(self, start: int, stop: int) -> tuple[Floats, Floats, Floats]:
        """x, y and its prediction; with a link, the spikes and their expected number."""
        system = self.view.system
        lead = min(start, system.memory)
        span = slice(start - lead, stop + system.lookahead)
        own = slice(lead, lead + stop - start)
        x = as_columns(self.x[span])
        y = as_columns(self.y[span])[:, self.view.output]
        y_hat = as_columns(system.predict(x, skip_missing=True, spikes=y))[own, self.view.output]
        return x[own], system.link.observed(y[own]) if system.link else y[own], y_hat

    def blocks(self, size: int) -> Iterator[tuple[Floats, Floats, Floats]]:
        for start in range(self.start, self.stop, size):
            yield self.read(start, min(start + size, self.stop))

    def stretches(self) -> list[tuple[int, int]]:
        """All the rows, or a bounded sample spread evenly over them."""
        if self.stop - self.start <= N_STRETCHES * STRETCH:
            return [(self.start, self.stop)]
        starts = np.linspace(self.start, self.stop - STRETCH, N_STRETCHES).astype(int).tolist()
        return [(start, start + STRETCH) for start in starts]
