"""Choosing the eigenterms that a fit keeps, and finding their statistics."""

from dataclasses import replace

import numpy as np

from volterrakit.base import linalg, packed
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.statistics import Statistics
from volterrakit.linear.auto.prior import Prior, PriorFamily
from volterrakit.system.eigenterms import Eigenterms, Products


def strongest_terms(family: PriorFamily, prior: Prior, most: int, work: Work) -> Eigenterms:
    """The `most` products with the largest prior power."""
    factors, mixes, powers = family.factors(prior), [], []
    orders = family.orders(prior)
    for order in orders:
        values, vectors = linalg.eigh(factors[order.degree], work)
        root = vectors * np.sqrt(values.clip(0))
        moments = family.moments[np.ix_(order.variables, order.variables)]
        values, vectors = linalg.eigh(root.T @ moments @ root, work)
        mixes.append(root @ vectors[:, ::-1])
        powers.append(packed.products(values[::-1].clip(0), order.degree) * order.multiplicities)
    every = np.concatenate(powers)
    kept = np.zeros(len(every), dtype=bool)
    kept[np.argpartition(-every, min(most, len(every)) - 1)[:most]] = True
    masks = np.split(kept, np.cumsum([len(power) for power in powers])[:-1])
    return Eigenterms(
        tuple(
            Products(order.variables, mix, packed.tuples(len(mix), order.degree)[mask])
            for order, mix, mask in zip(orders, mixes, masks, strict=True)
        )
    )


def project(terms: Eigenterms, statistics: Statistics, work: Work) -> Statistics:
    """The unknowns' statistics, from those of these orders' own terms."""
    blocks = [np.eye(1), *map(_map_of, terms.orders), np.eye(statistics.n_outputs)]
    ends = np.cumsum([block.shape[1] for block in blocks])
    matrix = statistics.matrix
    for _ in range(2):
        strips = zip(blocks, np.split(matrix, ends[:-1]), strict=True)
        matrix = np.concatenate([linalg.multiply(block, s, work) for block, s in strips]).T
    return replace(statistics, matrix=matrix)


def _map_of(order: Products) -> Floats:
    """The order's coefficients for each unknown, `(n_unknowns, n_terms)`."""
    size, unknowns = packed.n_tuples(len(order.mix), order.degree), np.eye(len(order.tuples))
    batches = np.array_split(unknowns, 1 + len(unknowns) * size // 2**17)
    return np.concatenate([order.coefficients(batch) for batch in batches])
