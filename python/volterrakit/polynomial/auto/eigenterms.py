"""Unknowns that the prior makes independent: products of its eigenfunctions.

With `K^½ R K^½ = Q Λ Qᵀ`, the outputs `z = Qᵀ K^½ v` are uncorrelated with powers Λ, and an order's
prior is the identity on tensors over z. The products of z with the most power are the part of a
large model that data can inform, so a fit may keep only those.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.training import inner_outputs
from volterrakit.polynomial import linalg, packed
from volterrakit.polynomial.auto.prior import Family, Prior
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.posterior import summed_squares
from volterrakit.polynomial.statistics import Statistics
from volterrakit.signals.samples import Piece
from volterrakit.work import Work

# Random draws that estimate the prior variance of the products that were not kept.
N_DRAWS = 48


@dataclass(frozen=True, eq=False)
class Products:
    """One order's kept products, as ascending rows of indices into `z = v[variables] @ mix`."""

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
        return np.sqrt(_core.multiplicities(self.n_used, self.degree)[self.places])

    def coefficients(self, unknowns: Floats) -> Floats:
        """The order's coefficients over v, for unknowns along the last axis."""
        entries = np.zeros((*unknowns.shape[:-1], packed.count(self.n_used, self.degree)))
        entries[..., self.places] = unknowns / self.gains
        over_v = packed.substitute(entries, self.mix[:, : self.n_used].T, self.degree)
        return over_v * _core.multiplicities(len(self.mix), self.degree)


@dataclass(frozen=True, eq=False)
class Eigenterms:
    """The unknowns of all orders. Under the prior each is standard normal."""

    orders: tuple[Products, ...]

    @classmethod
    def of(cls, family: Family, prior: Prior, most: int, work: Work) -> Self:
        """The `most` products with the largest prior power."""
        factors, mixes, powers = family.factors(prior), [], []
        orders = family.orders(prior)
        for order in orders:
            values, vectors = linalg.eigh(factors[order.degree], work)
            root = vectors * np.sqrt(values.clip(0))
            moments = family.moments[np.ix_(order.variables, order.variables)]
            values, vectors = linalg.eigh(root.T @ moments @ root, work)
            mixes.append(root @ vectors[:, ::-1])
            powers.append(
                packed.products(values[::-1].clip(0), order.degree) * order.multiplicities
            )
        every = np.concatenate(powers)
        kept = np.zeros(len(every), dtype=bool)
        kept[np.argpartition(-every, min(most, len(every)) - 1)[:most]] = True
        masks = np.split(kept, np.cumsum([len(power) for power in powers])[:-1])
        return cls(
            tuple(
                Products(order.variables, mix, packed.tuples(len(mix), order.degree)[mask])
                for order, mix, mask in zip(orders, mixes, masks, strict=True)
            )
        )

    @property
    def degrees(self) -> NDArray[np.intp]:
        """The order of each unknown."""
        return np.concatenate([np.full(len(order.tuples), order.degree) for order in self.orders])

    def rescaled(self, ratios: dict[int, float]) -> Self:
        """The given orders only, for a prior whose variances are larger by `ratios`."""
        kept = [order for order in self.orders if order.degree in ratios]
        mixes = [order.mix * ratios[order.degree] ** (0.5 / order.degree) for order in kept]
        return type(self)(tuple(replace(o, mix=m) for o, m in zip(kept, mixes, strict=True)))

    def split(self, values: Floats) -> list[Floats]:
        """Values over the unknowns, order by order."""
        return np.split(values, np.cumsum([len(order.tuples) for order in self.orders])[:-1], -1)

    def coefficients(self, unknowns: Floats) -> Floats:
        pairs = zip(self.orders, self.split(unknowns), strict=True)
        return np.concatenate([order.coefficients(own) for order, own in pairs])

    def project(self, statistics: Statistics, work: Work) -> Statistics:
        """The unknowns' statistics, from those of these orders' own terms."""
        blocks = [np.eye(1), *map(_map_of, self.orders), np.eye(statistics.n_outputs)]
        ends = np.cumsum([block.shape[1] for block in blocks])
        matrix = statistics.matrix
        for _ in range(2):
            strips = zip(blocks, np.split(matrix, ends[:-1]), strict=True)
            matrix = np.concatenate([linalg.multiply(block, s, work) for block, s in strips]).T
        return Statistics(matrix, statistics.n_outputs)

    def measure(self, v: Floats, y: Floats, threads: int) -> Statistics:
        """The unknowns' statistics, from basis outputs and outputs."""
        z = np.hstack([v[:, o.variables] @ o.mix[:, : o.n_used] for o in self.orders])
        piece = Piece.whole(z, y, threads)
        block = Front.unchanged(z.shape[1]).block(piece, Units.unchanged(y.shape[1]))
        starts = np.cumsum([0, *(order.n_used for order in self.orders)], dtype=np.uint32)
        terms = _core.Terms(
            z.shape[1], [o.tuples + s for o, s in zip(self.orders, starts, strict=False)]
        )
        gains = np.concatenate([[1], *(order.gains for order in self.orders), np.ones(y.shape[1])])
        gram = _core.Moments(terms, y.shape[1]).gram(block, threads)
        return Statistics(linalg.scaled(gram, gains), y.shape[1])

    def squares(self, directions: Floats, q: int, responses: Floats, offset: Floats) -> Floats:
        layout, *at = self._over_z([order.n_used for order in self.orders], responses, offset)
        pairs = zip(layout.orders, self.orders, strict=True)
        places = np.concatenate([[0], *(each.span.start + own.places for each, own in pairs)])
        gains = np.concatenate([[1], *(order.gains for order in self.orders)])
        return summed_squares(layout, places, directions * gains, q, *at)

    def left_out(self, q: int, responses: Floats, offset: Floats) -> Floats | float:
        layout, *at = self._over_z([len(order.mix) for order in self.orders], responses, offset)
        gains = np.zeros(1 + layout.n_terms)
        for each, own in zip(layout.orders, self.orders, strict=True):
            gains[each.span] = np.sqrt(each.multiplicities)
            gains[each.span][packed.locate(len(own.mix), own.tuples)] = 0
        places, rng = np.flatnonzero(gains), np.random.default_rng(0)
        batches = np.array_split(range(N_DRAWS), min(N_DRAWS, 1 + N_DRAWS * len(places) // 2**22))
        draws = (rng.choice([-1, 1], (len(b), len(places))) * gains[places] for b in batches)
        squares = (summed_squares(layout, places, draw, q, *at) for draw in draws)
        return sum(squares) / N_DRAWS if len(places) else 0.0

    def _over_z(
        self, widths: list[int], responses: Floats, offset: Floats
    ) -> tuple[Layout, Floats, Floats]:
        """A layout in which each order has its own first `widths` of z, and the map to that z."""
        pairs = list(zip(self.orders, widths, strict=True))
        degrees = range(1, self.orders[-1].degree + 1)
        sizes = tuple(tuple(width * (order.degree == q) for order, width in pairs) for q in degrees)
        mapped_responses, mapped_offset = (
            np.concatenate(
                [order.mix[:, :width].T @ values[order.variables] for order, width in pairs]
            )
            for values in (responses, offset)
        )
        return Layout(tuple(widths), sizes), mapped_responses, mapped_offset


def _map_of(order: Products) -> Floats:
    """The order's coefficients for each unknown, `(n_unknowns, n_terms)`."""
    size, unknowns = packed.count(len(order.mix), order.degree), np.eye(len(order.tuples))
    batches = np.array_split(unknowns, 1 + len(unknowns) * size // 2**17)
    return np.concatenate([order.coefficients(batch) for batch in batches])


@dataclass(frozen=True)
class EigentermJob:
    """Gives the unknowns' statistics on one piece, for one output."""

    front: Front
    output_units: Units
    terms: Eigenterms
    output: int

    def __call__(self, piece: Piece) -> Statistics:
        y = inner_outputs(piece, self.output_units)[:, [self.output]]
        return self.terms.measure(self.front.collect(piece), y, piece.threads)
