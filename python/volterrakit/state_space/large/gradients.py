"""Gradients from stretches that move on through a recording: truncated backpropagation in time.

References
----------
Williams and Peng, *An efficient gradient-based algorithm for on-line training of recurrent network
trajectories* (1990).
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.signals import runs as rows
from volterrakit.state_space.batch import Batch
from volterrakit.system.dynamics import Dynamics

# A step takes so many stretches, or twice that from a recording of more rows than this.
N_LANES, MANY_ROWS = 16, 100_000
# A lane follows one piece of the recording for this many steps, and then takes another.
PIECE_STEPS = 20


class Gradients:
    """A lane takes `length` rows in a step. The `run_in` rows before a piece only set its state."""

    def __init__(
        self, batch: Batch, like: Dynamics, length: int, run_in: int, rng: np.random.Generator
    ) -> None:
        self.batch = batch
        self.length = length
        self.run_in = run_in
        self.rng = rng
        sizes = like.n_states, like.n_inputs, like.n_outputs, like.n_units
        count = N_LANES * (1 + (len(batch) > MANY_ROWS))
        self.lanes = _core.Lanes(sizes, count, length)
        # The multiply-adds of one step.
        self.cost = 3 * count * length * (like.matrix.size + like.mix.size)
        self.x = self._windows(batch.v)
        self.y = self._windows(np.nan_to_num(batch.y))
        self.weights = self._windows(batch.weighted(batch.weighted(~np.isnan(batch.y) * 1.0)))
        self.pieces = self._pieces()
        # For each lane: its next row, its first row that counts, and the end of its piece.
        self.places = np.zeros((count, 3), np.int64)
        self.states = np.zeros((count, like.n_states), np.float32)
        n_delays = len(batch.error_filter.taps) - 1 if batch.error_filter else 0
        self.delayed = np.zeros((count, n_delays, like.n_outputs))

    def _windows(self, values: Floats) -> np.ndarray:
        padded = np.pad(values.astype(np.float32), [(0, self.length), (0, 0)])
        return sliding_window_view(padded, self.length, axis=0).swapaxes(1, 2)

    def _pieces(self) -> Iterator[tuple[int, int, int]]:
        """Every row once in each pass, cut at new places and in a new order."""
        size = PIECE_STEPS * self.length
        while True:
            pieces = []
            for first, end in self.batch.spans.tolist():
                cuts = np.arange(first + self.run_in - self.rng.integers(size), end + size, size)
                pieces.append(
                    rows.as_runs(np.c_[cuts[:-1], cuts[1:]].clip(first + self.run_in, end))
                )
            for start, end in self.rng.permutation(np.vstack(pieces)).tolist():
                yield start - self.run_in, start, end

    def restart(self) -> None:
        self.places[:] = 0

    def next(self, weights: Floats) -> tuple[float, Floats]:
        """The mean squared error of the next rows, and its gradient in `matrix` and `mix`."""
        nexts, firsts, ends = self.places.T
        for lane in np.flatnonzero(nexts >= ends):
            self.places[lane] = next(self.pieces)
            self.states[lane] = self.delayed[lane] = 0
        threads = self.batch.threads
        x = np.ascontiguousarray(self.x[nexts])
        y, self.states = self.lanes.simulate(weights.astype(np.float32), x, self.states, threads)
        errors = y - self.y[nexts]
        shares = self.weights[nexts]
        error_filter = self.batch.error_filter
        if error_filter:
            known = errors * (shares > 0)
            errors, self.delayed = lfilter(*error_filter.taps.T, known, 1, self.delayed)
        for lane in np.flatnonzero((nexts < firsts) | (nexts + self.length > ends)):
            shares[lane, : max(0, firsts[lane] - nexts[lane])] = 0
            shares[lane, ends[lane] - nexts[lane] :] = 0
        nexts += self.length
        cotangents = errors * shares
        loss = float(np.vdot(errors, cotangents)) / max(float(shares.sum()), 1e-30)
        if error_filter:
            cotangents = lfilter(*error_filter.taps.T, cotangents[:, ::-1], 1)[:, ::-1] * (
                shares > 0
            )
        gradient = self.lanes.pull_back(np.ascontiguousarray(cotangents, np.float32), threads)
        return loss, gradient / cotangents.size
