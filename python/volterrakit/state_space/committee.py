"""On a short record single searches scatter, so one network follows the median of five."""

from collections.abc import Sequence

import numpy as np

from volterrakit.state_space.batch import Batch, mean_square
from volterrakit.state_space.search import START_ROWS
from volterrakit.system.feedback.dynamics import Dynamics

SPLICED_ROWS, N_SPLICES = 5000, 16
START_NOISE = 0.01


def median_record(
    members: Sequence[Dynamics], batch: Batch, rng: np.random.Generator
) -> tuple[Batch, float]:
    """An input spliced from the batch's, with the members' median output; and their scatter."""
    length = min(SPLICED_ROWS // N_SPLICES, len(batch.x) // 2 + 1)
    firsts = rng.integers(len(batch.x) - length + 1, size=SPLICED_ROWS // length)
    x = np.vstack([batch.x, batch.x[np.add.outer(firsts, np.arange(length)).ravel()]])
    # Each member's own starting state is forgotten in a first pass over the end of the input.
    outputs = np.array(
        [each.run(x, each.run(x[-1000:], np.zeros(each.n_states))[1])[0] for each in members]
    )
    y = np.median(outputs, axis=0)
    scatter = float(np.median(np.mean((outputs - y) ** 2, axis=(1, 2))))
    return Batch(x, y, [0, len(x)], np.arange(len(x)), batch.threads), scatter


def distance(dynamics: Dynamics, record: Batch) -> float:
    """The error on a median record's stretches, each from the state that its first outputs give."""
    batch = record.cut(SPLICED_ROWS // N_SPLICES)
    return mean_square(batch.errors(dynamics, batch.starts(dynamics, START_NOISE, START_ROWS)))
