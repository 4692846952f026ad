"""Orthonormal bases that span a long memory with few functions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from itertools import cycle
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base.arguments import MAX_ENTRIES, MAX_LAGS, Floats, integer, is_auto, number
from volterrakit.bases.basis import Orthonormal, Sizes, apply_bank, check_sizes
from volterrakit.bases.realisation import Realisation

MAX_FUNCTIONS = 2000
# The share of a function's energy that lies past its reach, and past its tail.
REACH_ENERGY = 1e-6
TAIL_ENERGY = 1e-34


class Recursive(Orthonormal, ABC):
    """A chain of all-pass sections, whose poles are used in turn."""

    is_finite = False
    # Whether an automatic pole is complex.
    rings: ClassVar[bool] = False
    n_functions: Sizes

    @abstractmethod
    def _poles(self) -> tuple[complex, ...] | None:
        """The checked poles, or None if they are automatic."""

    @abstractmethod
    def with_pole(self, pole: complex) -> Self:
        """A basis of the same kind and sizes with this one pole."""

    @property
    def sizes(self) -> int | list[int]:
        return check_sizes("n_functions", self.n_functions, MAX_FUNCTIONS)

    @property
    def is_automatic(self) -> bool:
        return self._poles() is None

    @property
    def reach(self) -> int:
        return self._dead_time + _extent(self.known_poles(), self.size)[0]

    @property
    def _dead_time(self) -> int:
        return integer("dead_time", self.dead_time, 0, MAX_LAGS)

    @property
    def _dead_time_words(self) -> str:
        return f", dead_time={self.dead_time}" if self.dead_time else ""

    def compile(self) -> _core.Bank:
        poles = self.known_poles()
        _ = self._dead_time
        return _core.Bank.cascade(poles, self.size, _extent(poles, self.size)[1])

    def transfer(self, freqs: Floats) -> NDArray[np.complex128]:
        lag = np.exp(-2j * np.pi * freqs)
        passed = np.exp(-2j * np.pi * self._dead_time * freqs)
        functions: list[NDArray[np.complex128]] = []
        poles = cycle(self.known_poles())
        size = self.size
        while len(functions) < size:
            pole = next(poles)
            if pole.imag == 0:
                w = passed / (1 - pole.real * lag)
                functions.append(np.sqrt(1 - pole.real**2) * w)
                passed = (pole.real - lag) * w
            else:
                b = 2 * pole.real
                c = abs(pole) ** 2
                w = passed / (1 - b * lag + c * lag**2)
                for sign in (1, -1):
                    gain = np.sqrt((1 - c) * (1 + c + sign * b) / 2)
                    functions.append(gain * (1 - sign * lag) * w)
                passed = (c - b * lag + lag**2) * w
        return np.array(functions[:size])

    @property
    def n_states(self) -> int:
        return sum(1 + (second > 0) for *_, second in self.compile().sections)

    def realisation(self) -> Realisation:
        # Each signal is a row of weights on the states and the input. A state is a past value of w.
        *states, passed = np.eye(self.n_states + 1)
        updates: list[Floats] = []
        functions = []
        for b, c, first, second in self.compile().sections:
            w1 = states[len(updates)]
            if second > 0:
                w2 = states[len(updates) + 1]
                w = passed + b * w1 - c * w2
                updates += [w, w1]
                functions += [first * (w - w1), second * (w + w1)]
                passed = c * w - b * w1 + w2
            else:
                w = passed + b * w1
                updates.append(w)
                functions.append(first * w)
                passed = b * w - w1
        return Realisation.of_matrix(np.array(updates + functions[: self.size]), len(states))

    def known_poles(self) -> tuple[complex, ...]:
        poles = self._poles()
        if poles is None:
            raise ValueError(
                f"{self!r} has an automatic pole, which fit(x, y) chooses. Give the pole, or use "
                "a fitted model's basis_."
            )
        return poles


class Laguerre(Recursive):
    """Discrete Laguerre functions, for responses that decay without ringing.

    With `a = pole`, `B0 = sqrt(1 - a²) / (1 - a z⁻¹)` and `Bj = Bj-1 (a - z⁻¹) / (1 - a z⁻¹)`.

    Parameters
    ----------
    n_functions : int or list of int
        A list gives each order its own number; 0 leaves an order out.
    pole : float or "auto"
        Between -1 and 1; nearer 1 gives a longer memory. The α of the physiology literature is
        `pole ** 2`. "auto" is chosen by cross-validation in `fit`.
    dead_time : int
        The functions start this many lags late. Unlike a model's `delay`, these lags stay part of
        its kernels, as zeros.

    Examples
    --------
    >>> Laguerre(1, pole=0.6).impulse_responses(3).round(3).tolist()
    [[0.8, 0.48, 0.288]]
    """

    def __init__(self, n_functions: Sizes, pole: float | str = "auto", dead_time: int = 0) -> None:
        self.n_functions = n_functions
        self.dead_time = dead_time
        self.pole = pole

    def _poles(self) -> tuple[complex, ...] | None:
        return None if is_auto(self.pole) else _stable("pole", [number("pole", self.pole)])

    def with_pole(self, pole: complex) -> Self:
        return type(self)(self.n_functions, float(pole.real), self.dead_time)

    def describe(self) -> str:
        return f"Laguerre({self.sizes}, pole={self.pole:.4g}{self._dead_time_words})"


class Kautz(Recursive):
    """Real orthonormal functions from any stable poles, for responses that ring.

    Parameters
    ----------
    n_functions : int or list of int
        A list gives each order its own number; 0 leaves an order out.
    poles : list of complex or "auto"
        Used in turn and repeated. A real pole gives one function and a complex pole two; do not
        list its conjugate. "auto" is one complex pole, chosen by cross-validation in `fit`.
    dead_time : int
        As for `Laguerre`.

    Examples
    --------
    >>> functions = Kautz(4, poles=[0.7 + 0.5j]).impulse_responses(500)
    >>> bool(np.allclose(functions @ functions.T, np.eye(4)))
    True
    """

    rings = True

    def __init__(
        self, n_functions: Sizes, poles: Sequence[complex] | str = "auto", dead_time: int = 0
    ) -> None:
        self.n_functions = n_functions
        self.dead_time = dead_time
        self.poles = poles

    def _poles(self) -> tuple[complex, ...] | None:
        if is_auto(self.poles):
            return None
        poles = np.atleast_1d(self.poles)
        if poles.dtype.kind not in "iufc" or poles.ndim != 1 or not len(poles):
            raise TypeError(f"poles must be 'auto' or a list of numbers, but is {self.poles!r}.")
        return _stable("poles", poles)

    def with_pole(self, pole: complex) -> Self:
        return type(self)(self.n_functions, [complex(pole)], self.dead_time)

    def describe(self) -> str:
        poles = ", ".join(f"{pole if pole.imag else pole.real:.4g}" for pole in self.known_poles())
        return f"Kautz({self.sizes}, poles=[{poles}]{self._dead_time_words})"


class Unchosen(Laguerre):
    """Stands for the default basis, until a fit has chosen it from the data."""

    def __init__(self, n_functions: Sizes = 2) -> None:
        super().__init__(n_functions)


def _stable(name: str, poles: Any) -> tuple[complex, ...]:
    for pole in poles:
        if not abs(pole) < 1:
            raise ValueError(f"{name} must lie inside the unit circle, but {pole} does not.")
    return tuple(map(complex, poles))


@lru_cache(maxsize=256)
def _extent(poles: tuple[complex, ...], size: int) -> tuple[int, int]:
    """The reach and the tail, from the responses: the time constant understates both."""
    slowest = max(map(abs, poles))
    length = int((60 + 3 * size) / (1 - slowest))
    while length * size <= MAX_ENTRIES:
        energy = apply_bank(_core.Bank.cascade(poles, size, length), np.eye(length, 1)) ** 2
        left = np.cumsum(energy[::-1], axis=0)[::-1].max(axis=1)
        reach, tail = (int(np.count_nonzero(left >= e)) for e in (REACH_ENERGY, TAIL_ENERGY))
        if tail < 0.9 * length:
            return reach, tail
        length *= 2
    raise ValueError(
        f"A pole of size {slowest} is too near 1 for {size} functions: their memory would be "
        f"over {MAX_ENTRIES // size:,} samples. Use a smaller pole, or a lower sampling rate."
    )
