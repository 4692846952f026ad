"""Which terms a memory polynomial has, and in what order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import integer
from volterrakit.base.limits import MAX_LAGS, MAX_ORDER

MAX_BASEBAND_TERMS = 3000
RANGES = {
    "order": (1, MAX_ORDER),
    "n_lags": (1, MAX_BASEBAND_TERMS),
    "cross": (0, MAX_BASEBAND_TERMS),
    "cross_lags": (0, MAX_BASEBAND_TERMS),
    "delay": (-MAX_LAGS, MAX_LAGS),
}


@dataclass(frozen=True)
class BasebandSizes:
    """The term (k, m, d) is `x(n - delay - m) |x(n - delay - m - d)|^k`."""

    order: int
    n_lags: int
    cross: int
    cross_lags: int
    delay: int

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        sizes = cls(**{name: integer(name, values[name], *ends) for name, ends in RANGES.items()})
        if sizes.n_terms > MAX_BASEBAND_TERMS:
            raise ValueError(
                f"This model has {sizes.n_terms:,} complex terms, over the limit of "
                f"{MAX_BASEBAND_TERMS:,}. Use a lower order, or fewer lags or cross terms."
            )
        return sizes if sizes.most_shift else cls(sizes.order, sizes.n_lags, 0, 0, sizes.delay)

    @classmethod
    def if_fixed(cls, given: dict[str, int]) -> Self | None:
        """The sizes, if the settings leave nothing to choose."""
        if given.get("order") == 1 or 0 in (given.get("cross"), given.get("cross_lags")):
            given = given | {"cross": 0, "cross_lags": 0}
        return cls.checked(given) if given.keys() == RANGES.keys() else None

    @property
    def n_terms(self) -> int:
        return self.order * self.n_lags + 2 * self.cross * self.cross_lags * (self.order - 1)

    @property
    def most_shift(self) -> int:
        """The largest d of any term."""
        return self.cross if self.order > 1 and self.cross_lags else 0

    @cached_property
    def sequences(self) -> dict[tuple[int, int], int]:
        """For each (k, d), the number of lags."""
        shifts = [d for d in range(-self.most_shift, self.most_shift + 1) if d]
        crossed = {(k, d): self.cross_lags for k in range(1, self.order) for d in shifts}
        return {(k, 0): self.n_lags for k in range(self.order)} | crossed

    @property
    def most_lags(self) -> int:
        return max(self.sequences.values())

    @cached_property
    def terms(self) -> list[tuple[int, int, int]]:
        return [(k, m, d) for (k, d), count in self.sequences.items() for m in range(count)]

    @property
    def powers(self) -> NDArray[np.intp]:
        """The k of each term."""
        return np.array(self.terms)[:, 0]

    @property
    def first(self) -> int:
        """The least lag of x that any term reads."""
        return self.delay - self.most_shift

    @property
    def last(self) -> int:
        return (
            self.delay - 1 + max(self.n_lags, self.most_shift and self.cross_lags + self.most_shift)
        )

    @property
    def span(self) -> int:
        """The lags from the first to the last."""
        return self.last - self.first + 1

    @property
    def lookahead(self) -> int:
        return max(0, -self.first)

    @property
    def warmup(self) -> int:
        return max(0, self.last)

    @property
    def memory(self) -> int:
        """The past samples that decide an output, when that comes `lookahead` samples late."""
        return self.warmup + self.lookahead
