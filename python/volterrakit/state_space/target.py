"""What a network is fitted to: each output itself, or for one that integrates, its changes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.signals.scan import Units
from volterrakit.state_space.batch import Batch
from volterrakit.system.feedback.dynamics import Dynamics
from volterrakit.system.feedback.system import StateSpaceSystem

# An output may be a sum if, in this share of the record, it moves by under this share of its power.
LAG_SHARE, WANDER = 0.02, 0.25


@dataclass(frozen=True, eq=False)
class Target:
    integrates: NDArray[np.bool_]
    # The size of each output's target, in the output's inner units.
    scales: Floats

    @classmethod
    def plain(cls, n_outputs: int) -> Self:
        return cls(np.zeros(n_outputs, bool), np.ones(n_outputs))

    @classmethod
    def summing(cls, batch: Batch) -> Self | None:
        """For the outputs that wander as a sum would, if there are any."""
        lag = max(1, int(LAG_SHARE * np.diff(batch.bounds).max()))
        y = np.ma.masked_invalid(batch.y)
        is_inside = batch.times[lag:] - batch.times[:-lag] == lag
        moves = ((y[lag:] - y[:-lag])[is_inside] ** 2).mean(axis=0)
        # Records may rest at different levels, which is no wandering.
        powers = np.ma.average(
            np.ma.stack([y[a:b].var(axis=0) for a, b in batch.spans]), 0, np.diff(batch.bounds)
        )
        wanders = np.ma.filled(moves < WANDER * 2 * powers, False)
        if lag == 1 or not wanders.any():
            return None
        sizes = np.sqrt(np.nanmean(batch.differenced(wanders).y ** 2, axis=0))
        return cls(wanders, np.where(wanders, sizes + 1e-100, 1))

    def of(self, batch: Batch) -> Batch:
        if not self.integrates.any():
            return batch
        return replace(batch, y=batch.differenced(self.integrates).y / self.scales)

    def summed(self, dynamics: Dynamics) -> Dynamics:
        """The network of the outputs themselves. Each sum is a state that holds the last output."""
        n = dynamics.n_states
        which = np.flatnonzero(self.integrates)
        matrix, mix = (
            np.insert(each, [n] * len(which), 0, axis=1) for each in (dynamics.matrix, dynamics.mix)
        )
        outputs = matrix[n:] * self.scales[:, None]
        outputs[which, n + np.arange(len(which))] = 1
        matrix = np.vstack([matrix[:n], outputs[which], outputs])
        return replace(dynamics, n_states=n + len(which), matrix=matrix, mix=mix, n_sums=len(which))


def resumed(old: StateSpaceSystem, inputs: Units, outputs: Units) -> tuple[Target, Dynamics]:
    """A trained network without its sums, in other units."""
    dynamics = old.dynamics
    (x, y) = (old.filters.units, old.output_units)
    n = dynamics.n_states - dynamics.n_sums
    sums = np.s_[dynamics.n_states - dynamics.n_sums : dynamics.n_states]
    integrates = np.any(dynamics.matrix[dynamics.n_states :, sums], axis=1)
    matrix, mix = (
        np.delete(each, sums, axis=1)
        for each in (np.delete(dynamics.matrix, sums, axis=0), dynamics.mix)
    )
    columns = slice(n, n + dynamics.n_inputs)
    one = n + dynamics.n_inputs
    for each in matrix, mix:
        each[:, one] += each[:, columns] @ ((inputs.centre - x.centre) / x.scale)
        each[:, columns] *= inputs.scale / x.scale
    matrix[n:] *= (y.scale / outputs.scale)[:, None]
    matrix[n:, one] += (y.centre - outputs.centre) / outputs.scale * ~integrates
    target = Target(np.asarray(integrates), np.ones(len(matrix) - n))
    return target, replace(dynamics, n_states=n, matrix=matrix, mix=mix, n_sums=0)
