"""What every basis provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from volterrakit import _core
from volterrakit.arguments import Floats, integer, is_list
from volterrakit.signals.arrays import as_columns, as_signal
from volterrakit.signals.runs import as_runs
from volterrakit.signals.survey import check_values
from volterrakit.work import count_threads

Sizes = int | Sequence[int]

MAX_LAGS = 10_000_000
MAX_ENTRIES = 100_000_000


class Basis(BaseEstimator, ABC):
    """A bank of linear filters for one input."""

    # Whether the responses end, so that a warm-up can cover them whole.
    is_finite: ClassVar[bool] = True

    @property
    @abstractmethod
    def sizes(self) -> int | list[int]:
        """The number of functions, or the number for each order."""

    @property
    @abstractmethod
    def reach(self) -> int:
        """The lags that the functions span: all of them, or all but 1e-6 of their energy."""

    @abstractmethod
    def compile(self) -> _core.Bank:
        """The bank for the Rust filters."""

    @abstractmethod
    def transfer(self, freqs: Floats) -> NDArray[np.complex128]:
        """The functions' frequency responses, `(n_functions, len(freqs))`, in cycles per sample."""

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
        return np.eye(self.size)

    def filter(self, x: ArrayLike) -> Floats:
        """The functions' outputs from rest, `(n, n_functions)`.

        For `(n, n_inputs)` input, the columns go input by input.
        """
        signal = as_signal("x", x)
        if signal.is_list:
            raise TypeError("x must be one array. Filter each record by itself.")
        check_values(signal, skip_missing=False)
        return apply_bank(self.compile(), as_columns(signal.records[0][:]))

    def impulse_responses(self, n_lags: int | None = None) -> Floats:
        """The functions themselves, `(n_functions, n_lags)`. By default, over their reach."""
        n_lags = self.reach if n_lags is None else n_lags
        n_lags = integer("n_lags", n_lags, 1, MAX_ENTRIES // self.size)
        return apply_bank(self.compile(), np.eye(n_lags, 1)).T


def apply_bank(bank: _core.Bank, x: Floats) -> Floats:
    filters = _core.Filters([(bank, 0, 0.0, 1.0, 0.0)] * x.shape[1])
    block = _core.Block(filters, x, x[:, :0], [], as_runs([0, len(x)]))
    return linear_terms(filters.width).regressors(block, count_threads(None))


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
