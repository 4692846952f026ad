"""A plain ridge fit from each fold's sums, with its strength found by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.folds import folds_of_sums
from volterrakit.fitting.statistics import Statistics, total_of
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.terms import TermLayout

# Ridges are powers of 10, relative to the mean energy of each order's terms.
WEAKEST, FIRST, STRONGEST = -11, -3, 1


@dataclass(frozen=True, eq=False)
class RidgeFit:
    readouts: list[Polynomial]
    # The summed squared error on held-out rows, and that of the output's mean.
    errors: Floats
    variations: Floats

    @property
    def error(self) -> float:
        """The mean log of the share that is left unexplained."""
        return float(np.log(np.maximum(self.errors / (self.variations + 1e-300), 1e-13)).mean())


def ridge_fit(folds: Sequence[Statistics], layout: TermLayout, work: Work) -> RidgeFit:
    """The lowest order is also tried alone, since the higher ones may be dropped in the end."""
    total = NormalEquations.of(total_of(folds), True)
    energies = np.concatenate(
        [
            np.full(o.n_terms, total.energies[o.span.start - 1 : o.span.stop - 1].mean())
            for o in layout.orders
        ]
    )
    fitted = folds_of_sums(folds).each(lambda others, _: NormalEquations.of(others, True), work)

    def solve(equations: NormalEquations, size: int, power: int) -> Floats:
        ridge = 10.0**power * energies[:size] + 1e-100
        factor, _ = linalg.guarded_cholesky(equations.gram[:size, :size], ridge, work)
        coefs = np.zeros((len(equations.cross), 1 + layout.n_terms))
        coefs[:, 1 : 1 + size] = linalg.solve(factor, equations.cross[:, :size])
        coefs[:, 0] = equations.output_means - coefs[:, 1:] @ equations.means
        return coefs

    errors: dict[tuple[int, int], Floats] = {}

    def error(size: int, power: int) -> float:
        if (size, power) not in errors:
            fits = work.map(size**3 / 6, partial(solve, size=size, power=power), fitted)
            parts = (
                held.squares - np.sum(c * (2 * held.cross - c @ held.gram), 1)
                for held, c in zip(folds, fits, strict=True)
            )
            errors[size, power] = np.maximum(sum(parts), 1e-13 * total.squares + 1e-300)
        return float(np.log(errors[size, power]).sum())

    for size in {layout.orders[0].n_terms, layout.n_terms}:
        # Strong ridges differ more in their effect than weak ones, so steps up are shorter.
        for step in (1, -2):
            power = FIRST
            while (
                WEAKEST <= power + step <= STRONGEST
                and error(size, power + step) < error(size, power) - 1e-4
            ):
                power += step
            if power != FIRST:
                break
    tried, table = list(errors), np.array(list(errors.values()))
    solved = {best: solve(total, *tried[best]) for best in set(table.argmin(axis=0))}
    readouts = [Polynomial(layout, solved[best][o]) for o, best in enumerate(table.argmin(axis=0))]
    return RidgeFit(readouts, table.min(axis=0), total.squares)
