"""An input that repeats. Held-out repeats prove nothing, so models are validated within one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft

from volterrakit.analysis.identification.study import Study, held_stretches, standardised
from volterrakit.base.arguments import Floats
from volterrakit.signals import runs as rows

# Two repeats differ by less than this share of their power.
ALIKE = 0.01
# With fewer distinct samples than this, none can be spared for validation.
LEAST_PHASES = 40
# An averaged period is preceded by this many copies of its input.
N_BEFORE = 3


@dataclass(frozen=True, eq=False)
class Repeats:
    """Rows with the same phase have the same input, and the same input before them."""

    phases: NDArray[np.int64]
    # For each distinct record: its first phase, its number of phases, and whether those are a
    # period.
    cycles: list[tuple[int, int, bool]]

    @classmethod
    def of(cls, study: Study) -> Self | None:
        phases, cycles, count = np.full(len(study.x), -1), [], 0
        scaled = standardised(study.x)
        # Records with the same length and the same signs at a few places are compared in full.
        seen: dict[bytes, tuple[Floats, int]] = {}
        for start, end in study.records.tolist():
            x = np.nan_to_num(scaled[start:end])
            period, key = _period(x), np.r_[len(x), x[:: 1 + len(x) // 16].ravel() > 0].tobytes()
            other, first = seen.get(key, (None, count))
            if other is None or np.sum((x - other) ** 2) > ALIKE * np.sum(x**2 + other**2):
                seen[key], first = (x, count), count
                cycles.append((count, period or len(x), bool(period)))
                count += period or len(x)
            phases[start:end] = first + np.arange(len(x)) % (period or len(x))
        return cls(phases, cycles) if 1.9 * count <= rows.count(study.records) else None

    @property
    def n_phases(self) -> int:
        return int(self.phases.max()) + 1

    @property
    def period(self) -> int | None:
        return max((size for _, size, is_period in self.cycles if is_period), default=None)

    def within(self, study: Study, share: float, averages: bool) -> Study:
        """The study with the same phases held out of every repeat, or with the repeats averaged."""
        x = self._means(study.x, self.phases >= 0)
        is_held = held_stretches(x, np.isfinite(x.sum(axis=1)), share)
        if not averages:
            return replace(study, is_held=is_held[self.phases] & study.is_known)
        # The first period holds the transient.
        is_steady, sizes = (
            study.is_known.copy(),
            {first: size for first, size, is_period in self.cycles if is_period},
        )
        for start, end in study.records.tolist():
            is_steady[start : start + min(sizes.get(self.phases[start], 0), (end - start) // 2)] = (
                False
            )
        y, parts = self._means(study.y, is_steady), []
        for first, size, is_period in self.cycles:
            copies = np.tile(first + np.arange(size), 1 + N_BEFORE * is_period)
            parts += [
                np.column_stack([copies, np.arange(len(copies)) >= len(copies) - size]),
                np.array([[-1, 0]]),
            ]
        phases, is_last = np.concatenate(parts[:-1]).T
        return Study(
            np.where(phases[:, None] >= 0, x[phases], np.nan),
            np.where(is_last[:, None], y[phases], np.nan),
            rows.from_mask(phases >= 0),
            np.arange(len(phases)),
            is_held[phases] & (is_last > 0),
            study.source,
        )

    def _means(self, values: Floats, is_used: NDArray[np.bool_]) -> Floats:
        used = is_used & np.isfinite(values).all(axis=1)
        counts = np.bincount(self.phases[used], minlength=self.n_phases)
        sums = [np.bincount(self.phases[used], own, self.n_phases) for own in values[used].T]
        return np.transpose(sums / np.where(counts, counts, np.nan))


def _period(x: Floats) -> int:
    """The shortest lag at which the input is back to itself, having been far from it; or 0."""
    n, x = len(x), x - x.mean(axis=0)
    if n < 20:
        return 0
    length, lags = next_fast_len(2 * n, real=True), np.arange(n // 2 + 1)
    products = irfft(np.sum(abs(rfft(x, length, axis=0)) ** 2, axis=1), length)[lags]
    energies = np.r_[0, np.cumsum(np.sum(x**2, axis=1))]
    distances = 1 - 2 * products / (energies[n - lags] + energies[n] - energies[lags] + 1e-300)
    candidates = np.where(np.maximum.accumulate(distances) > 0.5, distances, np.inf)
    # A tone comes near itself long before its samples repeat.
    return int(np.argmax(candidates <= min(ALIKE, 2 * candidates.min() + 1e-9)))
