"""Which terms a polynomial has, and in what order."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base import packed
from volterrakit.base.arguments import MAX_ORDER, integer
from volterrakit.bases import Basis


@dataclass(frozen=True)
class Order:
    """All products of `degree` of some basis outputs."""

    degree: int
    variables: NDArray[np.intp]
    # Where its coefficients lie among all of them. The constant is at 0.
    span: slice

    @property
    def n_terms(self) -> int:
        return self.span.stop - self.span.start

    @property
    def multiplicities(self) -> NDArray[np.float64]:
        return _core.multiplicities(len(self.variables), self.degree)

    @property
    def factors(self) -> NDArray[np.uint32]:
        """The basis outputs in each term, `(n_terms, degree)`."""
        return self.variables.astype(np.uint32)[packed.tuples(len(self.variables), self.degree)]


@dataclass(frozen=True)
class TermLayout:
    """Order q uses the first `sizes[q - 1][i]` of the `widths[i]` functions of input i."""

    widths: tuple[int, ...]
    sizes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, bases: Sequence[Basis], order: Any) -> Self:
        order = integer("order", order, 1, MAX_ORDER)
        by_input = [basis.sizes for basis in bases]
        for sizes in by_input:
            if isinstance(sizes, list) and len(sizes) != order:
                raise ValueError(
                    f"The sizes {sizes} are for {len(sizes)} order(s), but order is {order}. "
                    "Give one size for each order, with 0 to leave an order out."
                    + " For a size for each input, list one basis for each."
                    * (len(bases) > 1)
                )
        lists = [sizes if isinstance(sizes, list) else [sizes] * order for sizes in by_input]
        return cls(tuple(map(max, lists)), tuple(zip(*lists, strict=True)))

    @classmethod
    def separate(cls, widths: Sequence[int]) -> Self:
        """Order q has the next `widths[q - 1]` variables to itself."""
        return cls(tuple(widths), tuple(map(tuple, np.diag(widths).tolist())))

    @property
    def width(self) -> int:
        return sum(self.widths)

    @cached_property
    def n_terms(self) -> int:
        """The number of terms, without the constant."""
        return sum(packed.n_tuples(sum(sizes), q) for q, sizes in enumerate(self.sizes, 1))

    @cached_property
    def orders(self) -> tuple[Order, ...]:
        """The orders that have terms."""
        return _orders(self.widths, self.sizes)

    @property
    def degrees(self) -> list[int]:
        return [order.degree for order in self.orders]

    @property
    def term_degrees(self) -> NDArray[np.intp]:
        """The order of each term."""
        return np.array(self.degrees).repeat([order.n_terms for order in self.orders])

    @property
    def can_be_centred(self) -> bool:
        """Whether shifting an input gives only terms that are here: no order outgrows the last."""
        return all(a >= b for pair in pairwise(self.sizes) for a, b in zip(*pair, strict=True))

    def keep(self, degrees: Collection[int]) -> Self:
        """This layout with only the given orders."""
        sizes = [s if q in degrees else (0,) * len(s) for q, s in enumerate(self.sizes, 1)]
        return type(self)(self.widths, tuple(sizes))

    def positions(self, degrees: Collection[int]) -> NDArray[np.intp]:
        """Where the constant and the terms of the given orders lie."""
        spans = [order.span for order in self.orders if order.degree in degrees]
        return np.r_[(0, *spans)]

    def capped(self, most: int) -> Self:
        """This layout with at most `most` functions of each input."""
        sizes = tuple(tuple(min(size, most) for size in sizes) for sizes in self.sizes)
        return type(self)(self.widths, sizes)

    def trimmed(self, n_terms: int) -> Self:
        """This layout within `n_terms`, by shrinking whichever order has the most terms."""
        sizes = list(map(list, self.sizes))
        counts = [packed.n_tuples(sum(row), q) for q, row in enumerate(sizes, 1)]
        while sum(counts) > n_terms:
            index = counts.index(max(counts))
            row = sizes[index]
            row[row.index(max(row))] -= max(1, max(row) // 16)
            counts[index] = packed.n_tuples(sum(row), index + 1)
        return type(self)(self.widths, tuple(map(tuple, sizes)))

    def compile(self) -> _core.Terms:
        return _core.Terms(self.width, [order.factors for order in self.orders])

    def names(self, functions: Sequence[str]) -> Iterator[str]:
        for order in self.orders:
            for term in order.factors.tolist():
                powers = {variable: term.count(variable) for variable in term}
                yield " ".join(functions[v] + (f"^{n}" if n > 1 else "") for v, n in powers.items())

    def check_size(self, bases: Sequence[Basis], limit: int, what: str, other: str = "") -> None:
        """Refuses more than `limit` terms, and suggests a size that fits."""
        if self.n_terms <= limit:
            return
        low = 0
        high = max(self.widths)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.capped(middle).n_terms <= limit else (low, middle)
        unit = "lags" if all(basis.is_taps for basis in bases) else "functions"
        fits = f"at most {low} {unit}" if low else "fewer inputs (time runs along axis 0)"
        raise ValueError(
            f"This model has {self.n_terms:,} terms, over the limit of {limit:,} {what}. At order "
            f"{len(self.sizes)}, use {fits}. Or use a lower order, {other}fewer functions for the "
            "higher orders, or a SeparableVolterraNetwork."
        )

    def check_width(self, bases: Sequence[Basis], limit: int, what: str) -> None:
        """Refuses more than `limit` lags or functions over all inputs."""
        if self.width > limit:
            raise ValueError(
                f"This model has {self.width:,} lags or functions over its {len(bases)} input(s), "
                f"and the limit {what} is {limit:,}. For a long memory, use a Laguerre or Kautz "
                "basis."
            )


@lru_cache(256)
def _orders(widths: tuple[int, ...], by_order: tuple[tuple[int, ...], ...]) -> tuple[Order, ...]:
    orders = []
    start = 1
    for degree, sizes in enumerate(by_order, 1):
        if any(sizes):
            used = [np.arange(width) < size for width, size in zip(widths, sizes, strict=True)]
            end = start + packed.n_tuples(sum(sizes), degree)
            orders.append(Order(degree, np.concatenate(used).nonzero()[0], slice(start, end)))
            start = end
    return tuple(orders)
