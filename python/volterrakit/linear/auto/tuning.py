"""What a prior is tuned on: the statistics of each fold, rows in memory, or both."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.folds import N_FOLDS, cut_folds
from volterrakit.fitting.statistics import Statistics
from volterrakit.linear.auto.dual import Dual
from volterrakit.linear.auto.primal import Primal
from volterrakit.linear.auto.prior import Prior, PriorFamily
from volterrakit.linear.auto.search import PriorSearch, starting_shapes
from volterrakit.signals.runs import as_runs
from volterrakit.signals.samples import block_of_columns


@dataclass(frozen=True, eq=False)
class TuningData:
    family: PriorFamily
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
        search = PriorSearch(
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
                self._validators[degrees] = Dual(self.family, *self.rows, *shared)
            else:
                rows = self.rows and [(self.rows[0][s], self.rows[1][s]) for s in self.slices]
                folds = self.statistics(degrees)
                self._validators[degrees] = Primal(self.family, folds, rows, *shared)
        return self._validators[degrees]

    @property
    def slices(self) -> list[slice]:
        return [slice(*held[0]) for held in cut_folds(as_runs([0, self.n_rows])).held]

    def statistics(self, degrees: Collection[int]) -> list[Statistics]:
        """Each fold's statistics for these orders."""
        layout = self.family.layout
        if self.folds is not None:
            return [
                fold.take(layout.positions(degrees), range(fold.n_outputs)) for fold in self.folds
            ]
        assert self.rows is not None
        v, y = self.rows
        plan, threads = _core.Moments(layout.keep(degrees).compile(), y.shape[1]), self.work.threads
        blocks = (block_of_columns(v[fold], y[fold]) for fold in self.slices)
        return [Statistics(plan.gram(block, threads), y.shape[1], block.n_rows) for block in blocks]
