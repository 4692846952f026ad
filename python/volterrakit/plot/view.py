"""Parts of one output's kernels, at a cost that does not depend on how large they are whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve, firwin

from volterrakit.base.arguments import Floats, integer
from volterrakit.plot.style import as_text
from volterrakit.system.filters import InputFilters
from volterrakit.system.output import HasKernels
from volterrakit.system.real import About, RealSystem, system_of

# Kernels are evaluated in blocks of at most this many entries.
BLOCK_ENTRIES = 200_000
MAX_SMOOTHING = 10_000

Array = NDArray[Any]


def input_name(system: RealSystem, index: int) -> str:
    if system.input_names:
        return as_text(system.input_names[index])
    return "x" if system.n_inputs == 1 else f"x{index}"


@dataclass(frozen=True)
class View:
    """*Columns* are the basis's responses to one input, at some lags or frequencies."""

    system: RealSystem
    output: int
    level: Floats
    # In cycles per sample. Columns over lags are low-passed at it.
    cutoff: float | None = None

    @classmethod
    def of(cls, model: Any, output: int, about: About = None, cutoff: float | None = None) -> Self:
        system = system_of(model)
        output = integer("output", output, 0, system.n_outputs - 1)
        # A long dead time would otherwise fill the figure.
        system = system.without_dead_time()
        return cls(system, output, system.expansion_point(about), cutoff)

    @cached_property
    def filters(self) -> InputFilters:
        """Those that the kernels are over."""
        return self.system.series().filters

    @cached_property
    def _readout(self) -> HasKernels:
        return self.system.series().readouts[self.output]

    @property
    def fit(self) -> Any:
        """What a feed-forward system keeps for this output, or else None."""
        outputs = getattr(self.system, "outputs", None)
        return outputs and outputs[self.output]

    @property
    def orders(self) -> list[int]:
        """The first three."""
        return self.system.orders[self.output][:3]

    def own(self, values: Any) -> Any:
        """This output's part of a result that has outputs first."""
        return values if self.system.flat_output else values[self.output]

    def check_input(self, index: int) -> int:
        return integer("an input", index, 0, self.system.n_inputs - 1)

    @property
    def about(self) -> str:
        """The operating point, in words."""
        name = input_name(self.system, 0) if len(self.level) == 1 else "inputs"
        return f"about {name} = " + ", ".join(f"{level:.4g}" for level in self.level)

    def title(self, subject: str) -> str:
        output = f" of output {self.output}" if self.system.n_outputs > 1 else ""
        return f"{subject}{output}\n{self.about}"

    def has_own_length(self, index: int) -> bool:
        """Whether the user set an input's lags. Those of a state-space network are its memory."""
        return self.filters.bases[index].is_finite and self.system.kind != "state space"

    def at_lags(self, index: int, n_lags: int) -> Floats:
        responses = self.filters.bases[index].impulse_responses(n_lags + self._spread)
        return self._placed(index, self.smoothed(responses)[:, :n_lags])

    def smoothed(self, functions: Floats) -> Floats:
        """Each row through a centred, symmetric low-pass, which moves no feature along the lags."""
        if not (half := self._spread):
            return functions
        lowpass = firwin(2 * half + 1, self.cutoff, fs=1)
        return fftconvolve(functions, lowpass[None], axes=1)[:, half:-half]

    @property
    def _spread(self) -> int:
        """The lags on each side that the low-pass mixes in."""
        if self.cutoff is None or self.cutoff >= 0.5:
            return 0
        return int(min(4 / self.cutoff, MAX_SMOOTHING))

    def at_frequencies(self, index: int, freqs: Floats) -> Array:
        filters = self.filters
        delay = np.exp(-2j * np.pi * filters.delays[index] * freqs)
        return self._placed(index, filters.bases[index].transfer(freqs) * delay)

    def _placed(self, index: int, responses: Array) -> Array:
        filters = self.filters
        before = sum(filters.widths[:index])
        after = sum(filters.widths[index + 1 :])
        return np.pad(responses / filters.units.scale[index], [(before, after), (0, 0)])

    def whole(self, q: int, columns: Array) -> Array:
        """The kernel of order q with these columns on every axis."""
        return self._scale * self._readout.kernel(q, columns, self._offset)

    def diagonal(self, q: int, columns: Array) -> Array:
        """`k(c, …, c)` for each column c."""
        return self._scale * self._readout.diagonal(q, columns, self._offset)

    @property
    def _scale(self) -> float:
        return self.system.output_units.scale[self.output]

    @property
    def _offset(self) -> Floats:
        return self.filters.steady(self.level)

    def plane(self, q: int, first: Array, second: Array, held: Array) -> Array:
        """`k(a, b, held, …, held)` for each column a of `first` and b of `second`."""

        def block(a: Array, b: Array) -> Array:
            kernel = self.whole(q, np.column_stack([a, b, held]))
            return kernel[(-1,) * (q - 2)][: a.shape[1], a.shape[1] : -1]

        side = block_side(q)
        return np.block([[block(a, b) for b in _split(second, side)] for a in _split(first, side)])


def block_side(q: int) -> int:
    """The columns on each side of a block of a plane, which is evaluated on both and one more."""
    return max(1, int(BLOCK_ENTRIES ** (1 / q) - 1) // 2)


def _split(columns: Array, size: int) -> list[Array]:
    return np.array_split(columns, -(-columns.shape[1] // size), axis=1)
