"""A filter that errors pass through before they are squared, to favour some frequencies."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from volterrakit.base.arguments import Floats, finite_array

MAX_LAGS = 256


@dataclass(frozen=True, eq=False)
class ErrorFilter:
    # b and a as two columns, with a first a of 1.
    taps: Floats

    @classmethod
    def of(cls, value: Any) -> Self | None:
        """From the user's `(b, a)`."""
        if value is None:
            return None
        if not hasattr(value, "__len__") or len(value) != 2 or not np.ndim(value[0]):
            raise ValueError(
                "error_filter must be (b, a) as for scipy.signal.lfilter, such as "
                f"([1, -0.95], [1]), but is {value!r}."
            )
        b, a = (np.atleast_1d(finite_array("error_filter", each)) for each in value)
        if not all(each.ndim == 1 and 0 < len(each) <= MAX_LAGS for each in (b, a)):
            raise ValueError(f"error_filter's b and a must each have 1 to {MAX_LAGS} numbers.")
        if not (b.any() and a[0] and np.all(abs(np.roots(a)) < 1)):
            raise ValueError("error_filter must be stable, and must let something through.")
        size = max(len(b), len(a))
        return cls(np.column_stack([np.pad(each, (0, size - len(each))) for each in (b, a)]) / a[0])

    def scaled(self, gain: float) -> Self:
        return type(self)(self.taps * [gain, 1])

    def apply(self, values: Floats, bounds: list[int] | None = None) -> Floats:
        """Down each column, from rest at each bound. NaN counts as zero, and stays NaN."""
        from scipy.signal import lfilter

        is_missing = np.isnan(values)
        filtered = np.where(is_missing, 0, values)
        for start, end in pairwise(bounds or [0, len(values)]):
            if end > start:
                filtered[start:end] = lfilter(*self.taps.T, filtered[start:end], axis=0)
        filtered[is_missing] = np.nan
        return filtered

    def transposed(self, values: Floats, bounds: list[int]) -> Floats:
        """The same, backwards in time."""
        mirrored = [len(values) - bound for bound in bounds[::-1]]
        return np.ascontiguousarray(self.apply(values[::-1], mirrored)[::-1])
