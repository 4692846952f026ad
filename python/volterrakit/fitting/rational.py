"""The poles of a small linear model with feedback, which are candidates for a Kautz basis.

It is Steiglitz and McBride's iteration in orthonormal form. Fit the output from the inputs and from
its own past, all through Kautz functions on the present poles; the zeros of what is then left of
the output are the next poles.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from volterrakit import _core
from volterrakit.base import linalg
from volterrakit.bases.basis import apply_bank, linear_terms
from volterrakit.signals.samples import Excerpt
from volterrakit.system.filters import InputFilters

N_ITERATIONS = 6


def linear_poles(
    excerpt: Excerpt, filters: InputFilters, counts: Sequence[int], start: float, slowest: float
) -> Iterator[list[complex]]:
    """For each count of states, poles that all inputs share, without their conjugates.

    The excerpt has one output, in inner units and without gaps. `filters` give units and delays.
    """
    x = np.column_stack([excerpt.x, excerpt.y])
    poles: list[complex] = []
    for count in counts:
        poles = poles + [complex(start)] * (count - len(_with_conjugates(poles)))
        for _ in range(N_ITERATIONS):
            poles = _relocated(poles, replace(excerpt, x=x), filters, slowest)
        yield poles


def _with_conjugates(poles: list[complex]) -> list[complex]:
    return poles + [pole.conjugate() for pole in poles if pole.imag]


def _relocated(
    poles: list[complex], excerpt: Excerpt, filters: InputFilters, slowest: float
) -> list[complex]:
    n = len(_with_conjugates(poles))
    # By this lag even n sections at the slowest pole have died away.
    tail = int(min(len(excerpt.x), (30 + 3 * n) / (1 - max(map(abs, poles)))))
    # Three more functions let the response start up to three lags late.
    bank, feedback = (_core.Bank.cascade([*poles, 0, 0, 0], size, tail) for size in (n + 3, n))
    inputs = zip(filters.without_dead_time().delays, filters.units.pairs(), strict=True)
    compiled = _core.Filters(
        [*((bank, d, *units, 0.0) for d, units in inputs), (feedback, 1, 0.0, 1.0, 0.0)]
    )
    block = _core.Block(compiled, excerpt.x, excerpt.y, [(0.0, 1.0)], excerpt.runs)
    matrix = _core.Moments(linear_terms(compiled.width), 1).gram(block, excerpt.threads)
    gram = linalg.add_to_diagonal(matrix[:-1, :-1], 1e-10 * matrix.diagonal()[:-1] + 1e-30)
    weights = np.linalg.solve(gram, matrix[-1, :-1])[-n:]
    # Each function is a polynomial of n coefficients over the common denominator.
    denominator = np.poly(_with_conjugates(poles)).real
    numerator = np.convolve(apply_bank(feedback, np.eye(n, 1)) @ weights, denominator)[:n]
    roots = np.roots(denominator - np.r_[0, numerator])
    # An unstable pole is reflected, which keeps its gain at every frequency.
    sizes = np.minimum(np.minimum(abs(roots), 1 / np.maximum(abs(roots), 1e-9)), slowest)
    stable = (sizes * np.exp(1j * np.angle(roots)))[roots.imag >= 0].round(5)
    pairs = zip(stable, roots[roots.imag >= 0], strict=True)
    moved = [complex(p.real, max(p.imag, 1e-5) if root.imag else 0) for p, root in pairs]
    return sorted(moved, key=abs, reverse=True)
