"""All that `partial_fit` keeps of the samples that have left its buffer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats, integer
from volterrakit.base.fields import Fields, array_field, index_field
from volterrakit.fitting.levels import LevelSums
from volterrakit.fitting.statistics import Statistics
from volterrakit.linear.model import LinearModel
from volterrakit.signals.scan import ChannelMoments
from volterrakit.signals.units import Units
from volterrakit.system.filters import InputFilters


@dataclass(frozen=True, eq=False)
class Summed:
    """Sums are in the units of `filters` and `output_units`."""

    folds: list[Statistics]
    # For each fold, each record's own sums of `[1, terms, outputs]`.
    records: list[LevelSums]
    x: ChannelMoments
    y: ChannelMoments
    filters: InputFilters
    output_units: Units
    # The record and the index of each sample that was left out.
    outliers: NDArray[np.int64]
    # As `LinearModel.limits`. For a polynomial they are those of a whole fit's bounds.
    limits: Floats

    @classmethod
    def empty(
        cls,
        size: int,
        n_folds: int,
        x: ChannelMoments,
        y: ChannelMoments,
        filters: InputFilters,
        units: Units,
    ) -> Self:
        n_outputs = len(units.scale)
        zeros = np.zeros(n_outputs)
        fold = Statistics(np.zeros((size, size)), np.zeros((n_outputs, size)), zeros, 0)
        sums = np.zeros((0, 1, size + n_outputs))
        records = LevelSums(np.zeros(0, np.intp), np.zeros((0, 1, 1)), sums)
        outliers = np.zeros((0, 2), np.int64)
        return cls([fold] * n_folds, [records] * n_folds, x, y, filters, units, outliers, zeros)

    def in_units(self, filters: InputFilters, output_units: Units, model: LinearModel) -> Self:
        if filters.units is self.filters.units:
            return replace(self, filters=filters)
        change = model.change_of_units(self.filters, filters)
        size = 1 + model.layout.n_terms
        ratios = self.output_units.scale / output_units.scale
        shifts = (self.output_units.centre - output_units.centre) / output_units.scale

        def fold(old: Statistics) -> Statistics:
            cross = ratios[:, None] * old.cross + np.outer(shifts, old.gram[0])
            squares = ratios**2 * old.squares + shifts * (
                2 * ratios * old.cross[:, 0] + shifts * old.weight
            )
            return Statistics(
                change @ (change @ old.gram).T, (change @ cross.T).T, squares, old.n_rows
            )

        def record(old: LevelSums) -> LevelSums:
            terms, outputs = np.hsplit(old.sums[:, 0], [size])
            sums = np.hstack([(change @ terms.T).T, ratios * outputs + shifts * terms[:, :1]])
            return replace(old, sums=sums[:, None])

        folds, records = list(map(fold, self.folds)), list(map(record, self.records))
        return replace(
            self, folds=folds, records=records, filters=filters, output_units=output_units
        )

    def to_fields(self) -> Fields:
        return {
            "folds": [
                {
                    "gram": f.gram,
                    "cross": f.cross,
                    "squares": f.squares,
                    "rows": f.n_rows,
                    "records": r.owners,
                    "sums": r.sums[:, 0],
                }
                for f, r in zip(self.folds, self.records, strict=True)
            ],
            "x": self.x.to_fields(),
            "y": self.y.to_fields(),
            "inputs": self.filters.to_fields(),
            "outputs": self.output_units.to_fields(),
            "outliers": self.outliers,
            "limits": self.limits,
        }

    @classmethod
    def from_fields(cls, fields: Fields, n_terms: int, n_records: int) -> Self:
        filters, units = (
            InputFilters.from_fields(fields["inputs"]),
            Units.from_fields(fields["outputs"]),
        )
        n_outputs, size, folds, records = len(units.scale), 1 + n_terms, [], []
        for own in fields["folds"]:
            shapes = {"gram": (size, size), "cross": (n_outputs, size), "squares": (n_outputs,)}
            gram, cross, squares = (array_field(own, key, *shape) for key, shape in shapes.items())
            folds.append(Statistics(gram, cross, squares, integer("rows", own["rows"])))
            owners = index_field(own, "records", n_records, None)
            sums = array_field(own, "sums", len(owners), size + n_outputs)[:, None]
            records.append(LevelSums(owners, sums[:, :, :1], sums))
        return cls(
            folds,
            records,
            ChannelMoments.from_fields(fields["x"], len(filters.bases)),
            ChannelMoments.from_fields(fields["y"], n_outputs),
            filters,
            units,
            index_field(fields, "outliers", 2**53, None, 2),
            array_field(fields, "limits", n_outputs, finite=False),
        )


def as_one_record(fold: Statistics, record: int) -> LevelSums:
    sums = np.concatenate([fold.gram[0], fold.cross[:, 0]])[None, None]
    return LevelSums(np.array([record]), sums[:, :, :1], sums)
