"""What a prior is tuned on: the statistics of each fold, rows in memory, or both."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.polynomial.auto.dual import Dual
from volterrakit.polynomial.auto.primal import Primal
from volterrakit.polynomial.auto.prior import Family, Prior
from volterrakit.polynomial.auto.search import Search, starting_shapes
from volterrakit.polynomial.routes import Route
from volterrakit.polynomial.statistics import N_FOLDS, MomentJob, Statistics, fold_slices
from volterrakit.signals.runs import as_runs
from volterrakit.signals.samples import Piece
from volterrakit.work import Work


@dataclass(frozen=True, eq=False)
class Evidence:
    family: Family
    has_constant: bool
    work: Work
    n_rows: int
    # Each output's summed squared deviation.
    energies: Floats
    folds: list[Statistics] | None = None
    # The basis outputs and the outputs.
    rows: tuple[Floats, Floats] | None = None
    # By the orders that they cover. Outputs share them.
    _validators: dict[tuple[int, ...], Primal | Dual] = field(default_factory=dict)

    def tune(self, output: int, advance: Callable[[float], None]) -> Prior:
        family = self.family
        search = Search(
            lambda prior: self.validator(tuple(prior.scales)).validate(prior, output),
            self.energies[output],
            self.n_rows,
            family.memory,
            starting_shapes(family.memory),
            advance,
        )
        return search.run(family.layout.degrees)

    def validator(self, degrees: tuple[int, ...]) -> Primal | Dual:
        """The primal or the dual, whichever has the smaller matrices."""
        if degrees not in self._validators:
            shared = self.has_constant, self.work
            n_fitted = self.n_rows - self.n_rows // N_FOLDS
            if self.rows is not None and self.family.layout.keep(degrees).n_terms > n_fitted:
                self._validators[degrees] = Dual(self.family, *self.rows, self.slices, *shared)
            else:
                rows = self.rows and [(self.rows[0][s], self.rows[1][s]) for s in self.slices]
                folds = self.statistics(degrees)
                self._validators[degrees] = Primal(self.family, folds, rows, *shared)
        return self._validators[degrees]

    @property
    def slices(self) -> list[slice]:
        return fold_slices(self.n_rows)

    def statistics(self, degrees: Collection[int]) -> list[Statistics]:
        """Each fold's statistics for these orders."""
        layout = self.family.layout
        if self.folds is not None:
            return [
                fold.take(layout.positions(degrees), range(fold.n_outputs)) for fold in self.folds
            ]
        assert self.rows is not None
        v, y = self.rows
        job = MomentJob(
            Front.unchanged(v.shape[1]), Units.unchanged(y.shape[1]), layout.keep(degrees), Route()
        )
        runs = [as_runs([fold.start, fold.stop]) for fold in self.slices]
        return [job(Piece(v, y, own, 0, self.work.threads)) for own in runs]
