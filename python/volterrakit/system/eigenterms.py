"""Unknowns that the prior makes independent: products of its eigenfunctions.

With `K^½ R K^½ = Q Λ Qᵀ`, the outputs `z = Qᵀ K^½ v` are uncorrelated with powers Λ, and an order's
prior is the identity on tensors over z. The products of z with the most power are the part of a
large model that data can inform, so a fit may keep only those.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base import packed
from volterrakit.base.arguments import Fields, Floats, array_field, index_field
from volterrakit.system.polynomial import LowRank
from volterrakit.system.terms import Order, TermLayout
from volterrakit.system.unknowns import Unknowns, summed_squares

# Random draws that estimate the prior variance of the products that were not kept.
N_DRAWS = 48


@dataclass(frozen=True, eq=False)
class Products:
    """One order's kept products, as rows of ascending indices into `z = v[variables] @ mix`."""

    variables: NDArray[np.intp]
    mix: Floats
    tuples: NDArray[np.uint32]

    @property
    def degree(self) -> int:
        return self.tuples.shape[1]

    @cached_property
    def n_used(self) -> int:
        """The leading columns of `mix` that the kept products use."""
        return int(self.tuples.max(initial=0)) + 1

    @cached_property
    def places(self) -> NDArray[np.uint32]:
        """The kept products' positions among all products of those columns."""
        return packed.locate(self.n_used, self.tuples)

    @cached_property
    def gains(self) -> Floats:
        """The prior standard deviation of each product's coefficient."""
        return np.sqrt(packed.orderings(self.tuples))

    def used_mix(self, width: int) -> Floats:
        """The z that are used, each as a row of weights on all of v."""
        mix = np.zeros((self.n_used, width))
        mix[:, self.variables] = self.mix[:, : self.n_used].T
        return mix

    def coefficients(self, unknowns: Floats) -> Floats:
        """The order's coefficients over v, for unknowns along the last axis."""
        entries = np.zeros((*unknowns.shape[:-1], packed.n_tuples(self.n_used, self.degree)))
        entries[..., self.places] = unknowns / self.gains
        over_v = packed.substitute(entries, self.mix[:, : self.n_used].T, self.degree)
        return over_v * _core.multiplicities(len(self.mix), self.degree)

    def project(self, sums: Floats, threads: int) -> Floats:
        """Each column of sums over the order's terms becomes a row of sums over its unknowns."""
        if self.degree == 1:
            return sums.T @ self.mix[:, self.tuples[:, 0]]
        return _core.at_columns(sums, self.mix, self.tuples, threads) * self.gains


@dataclass(frozen=True, eq=False)
class Eigenterms(Unknowns):
    """The unknowns of all orders. Under the prior each is standard normal."""

    orders: tuple[Products, ...]

    @cached_property
    def degrees(self) -> NDArray[np.intp]:
        """The order of each unknown."""
        return np.concatenate([np.full(len(order.tuples), order.degree) for order in self.orders])

    def split(self, values: Floats) -> list[Floats]:
        """Values over the unknowns, order by order."""
        ends = accumulate([0, *(len(order.tuples) for order in self.orders)])
        return [values[..., start:end] for start, end in pairwise(ends)]

    def coefficients(self, values: Floats) -> Floats:
        pairs = zip(self.orders, self.split(values), strict=True)
        return np.concatenate([order.coefficients(unknowns) for order, unknowns in pairs])

    @cached_property
    def gains(self) -> Floats:  # type: ignore[override]
        return np.concatenate([order.gains for order in self.orders])

    def variables(self, v: Floats) -> Floats:
        return (np.vstack([order.used_mix(v.shape[1]) for order in self.orders]) @ v.T).T

    def products(self) -> tuple[int, list[NDArray[np.uint32]]]:
        starts = np.cumsum([0, *(order.n_used for order in self.orders)], dtype=np.uint32)
        groups = [order.tuples + start for order, start in zip(self.orders, starts, strict=False)]
        return int(starts[-1]), groups

    def to_fields(self) -> Fields:
        return {"products": [{"mix": order.mix, "tuples": order.tuples} for order in self.orders]}

    @classmethod
    def from_fields(cls, fields: Fields, layout: TermLayout) -> Self:
        def products(stored: Fields, order: Order) -> Products:
            size = len(order.variables)
            tuples = index_field(stored, "tuples", size, None, order.degree).astype(np.uint32)
            return Products(order.variables, array_field(stored, "mix", size, size), tuples)

        return cls(
            tuple(products(*pair) for pair in zip(fields["products"], layout.orders, strict=True))
        )

    def squares(self, directions: Floats, q: int, responses: Floats, offset: Floats) -> Floats:
        layout, *at = self._over_z([order.n_used for order in self.orders], responses, offset)
        pairs = zip(layout.orders, self.orders, strict=True)
        places = np.concatenate([[0], *(order.span.start + kept.places for order, kept in pairs)])
        return summed_squares(layout, places, directions * np.r_[1, self.gains], q, *at)

    def left_out(self, q: int, responses: Floats, offset: Floats) -> Floats | float:
        layout, *at = self._over_z([len(order.mix) for order in self.orders], responses, offset)
        gains = np.zeros(1 + layout.n_terms)
        for order, kept in zip(layout.orders, self.orders, strict=True):
            gains[order.span] = np.sqrt(order.multiplicities)
            gains[order.span][packed.locate(len(kept.mix), kept.tuples)] = 0
        places = np.flatnonzero(gains)
        rng = np.random.default_rng(0)
        batches = np.array_split(range(N_DRAWS), min(N_DRAWS, 1 + N_DRAWS * len(places) // 2**22))
        draws = (rng.choice([-1, 1], (len(b), len(places))) * gains[places] for b in batches)
        squares = (summed_squares(layout, places, draw, q, *at) for draw in draws)
        return sum(squares) / N_DRAWS if len(places) else 0.0

    def left_out_at(self, v: Floats, columns: Floats) -> Floats | float:
        """The squares of all the columns of order q would add up to `|z|^2q`."""
        total = np.zeros(len(v))
        for order, kept in zip(self.orders, self.split(columns), strict=True):
            if len(order.tuples) < packed.n_tuples(len(order.mix), order.degree):
                whole = np.sum((v[:, order.variables] @ order.mix) ** 2, axis=1) ** order.degree
                total += np.maximum(whole - np.sum(kept**2, axis=1), 0)
        return total

    def low_rank(self, constant: float, values: Floats, layout: TermLayout) -> LowRank | None:
        """Their polynomial, if it then takes far less work than its terms in v."""
        mixes = []
        coefs = [np.array([constant])]
        width = layout.width
        for order, unknowns in zip(self.orders, self.split(values), strict=True):
            mix = order.used_mix(width)
            dense = np.zeros(packed.n_tuples(order.n_used, order.degree))
            dense[order.places] = unknowns * order.gains
            mixes.append(dense[None] @ mix if order.degree == 1 else mix)
            coefs.append(np.ones(1) if order.degree == 1 else dense)
        ranks = self._by_degree(list(map(len, mixes)))
        form = LowRank(np.vstack(mixes), ranks, np.concatenate(coefs))
        return form if 1.5 * (form.mix.size + form.coefs.size) < layout.n_terms else None

    def _by_degree(self, counts: list[int]) -> tuple[int, ...]:
        known = {order.degree: count for order, count in zip(self.orders, counts, strict=True)}
        return tuple(known.get(q, 0) for q in range(1, max(known) + 1))

    def _over_z(
        self, widths: list[int], responses: Floats, offset: Floats
    ) -> tuple[TermLayout, Floats, Floats]:
        """A layout in which each order has its own first `widths` of z, and the map to that z."""
        pairs = list(zip(self.orders, widths, strict=True))
        mapped_responses, mapped_offset = (
            np.concatenate(
                [order.mix[:, :width].T @ values[order.variables] for order, width in pairs]
            )
            for values in (responses, offset)
        )
        return TermLayout.separate(self._by_degree(widths)), mapped_responses, mapped_offset
