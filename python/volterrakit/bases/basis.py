"""What every basis provides."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from volterrakit import _core
from volterrakit.base.arguments import MAX_ENTRIES, Floats, finite_array, integer, is_list
from volterrakit.base.work import count_threads
from volterrakit.bases.realisation import Realisation
from volterrakit.signals.arrays import as_columns, as_signal
from volterrakit.signals.runs import as_runs
from volterrakit.signals.scan import check_values

Sizes = int | Sequence[int]


class Basis(BaseEstimator):
    """A bank of linear filters for one input.

    To define your own, subclass it, store the arguments of `__init__` under their own names, and
    write `functions`. It then works with every model and plot, and with `pickle`.

    Examples
    --------
    >>> class Boxes(Basis):
    ...     def __init__(self, width):
    ...         self.width = width
    ...
    ...     def functions(self):
    ...         return np.kron(np.eye(2), np.ones(self.width))
    >>> Boxes(2).filter([1.0, 2.0, 3.0]).tolist()
    [[1.0, 0.0], [3.0, 0.0], [5.0, 1.0]]
    """

    # Whether the responses end, so that a warm-up can cover them whole.
    is_finite: ClassVar[bool] = True
    # Whether function i is the input at lag i, which makes sums over samples shift invariant.
    is_taps: ClassVar[bool] = False
    # Whether the first functions are the ones that a smooth response needs most.
    is_ordered: ClassVar[bool] = False

    # The leading lags at which every function is zero, and that `compile` leaves out.
    dead_time: int = 0

    def functions(self) -> ArrayLike:
        """The impulse responses that define the basis, `(n_functions, n_lags)`."""
        raise NotImplementedError(f"{type(self).__name__} must define functions().")

    def _checked(self) -> Floats:
        return finite_array("impulse_responses", self.functions(), ndim=2)

    @property
    def sizes(self) -> int | list[int]:
        """The number of functions, or the number for each order."""
        return len(self._checked())

    @property
    def reach(self) -> int:
        """The lags that the functions span: all of them, or all but 1e-6 of their energy."""
        return self._checked().shape[1]

    def compile(self) -> _core.Bank:
        return _core.Bank.finite(self._checked())

    def transfer(self, freqs: Floats) -> NDArray[np.complex128]:
        """The functions' frequency responses, `(n_functions, len(freqs))`, in cycles per sample."""
        return self._checked() @ lag_phases(self.reach, freqs)

    @property
    def n_states(self) -> int:
        """The states of `realisation`."""
        return self.reach - 1

    def realisation(self) -> Realisation:
        """The matrices A, B, C and D that give the functions, after their dead time."""
        return Realisation.of_responses(self._checked())

    def describe(self) -> str:
        return f"{type(self).__name__} of {self.size} functions over {self.reach} lags"

    @property
    def size(self) -> int:
        """The number of functions."""
        sizes = self.sizes
        return sizes if isinstance(sizes, int) else max(sizes)

    @property
    def is_automatic(self) -> bool:
        """Whether a pole is still to be chosen."""
        return False

    def inner_products(self) -> Floats:
        """The sum over all lags of each pair of functions."""
        functions = self._checked()
        return functions @ functions.T

    def filter(self, x: ArrayLike) -> Floats:
        """The functions' outputs from rest, `(n, n_functions)`.

        For `(n, n_inputs)` input, the columns go input by input.
        """
        signal = as_signal("x", x)
        if signal.is_list:
            raise TypeError("x must be one array. Filter each record by itself.")
        check_values(signal, skip_missing=False)
        return apply_bank(self.compile(), as_columns(signal.records[0][:]), self.dead_time)

    def impulse_responses(self, n_lags: int | None = None) -> Floats:
        """The functions themselves, `(n_functions, n_lags)`. By default, over their reach."""
        n_lags = self.reach if n_lags is None else n_lags
        n_lags = integer("n_lags", n_lags, 1, MAX_ENTRIES // self.size)
        return apply_bank(self.compile(), np.eye(n_lags, 1), self.dead_time).T


class Orthonormal(Basis):
    """A basis with a formula, whose functions are orthonormal and come in a natural order."""

    is_ordered = True

    def functions(self) -> Floats:
        return self.impulse_responses()

    def inner_products(self) -> Floats:
        return np.eye(self.size)


def apply_bank(bank: _core.Bank, x: Floats, delay: int = 0) -> Floats:
    filters = _core.Filters([(bank, delay, 0.0, 1.0, 0.0)] * x.shape[1])
    block = _core.Block(filters, x, x[:, :0], [], as_runs([0, len(x)]))
    return linear_terms(filters.width).regressors(block, count_threads(None))


def lag_phases(n_lags: int, freqs: Floats) -> NDArray[np.complex128]:
    return np.exp(-2j * np.pi * np.outer(np.arange(n_lags), freqs))


def linear_terms(width: int) -> _core.Terms:
    """The terms that are the basis outputs themselves."""
    return _core.Terms(width, [np.arange(width, dtype=np.uint32)[:, None]])


def check_sizes(name: str, sizes: Any, most: int) -> int | list[int]:
    if not is_list(sizes):
        return integer(name, sizes, 1, most)
    checked = [integer(f"each size in {name}", size, 0, most) for size in sizes]
    if not any(checked):
        raise ValueError(f"{name} is {sizes!r}, but at least one order needs a size above 0.")
    return checked
