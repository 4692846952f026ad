"""Fits to many overlapping windows of one recording, which share a penalty and their sums."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.noise import Noise
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import NormalEquations, Statistics
from volterrakit.fitting.sums import UnknownSums
from volterrakit.fitting.training import Training
from volterrakit.linear.model import Choice, LinearModel
from volterrakit.linear.solution import (
    EXACT,
    SandwichTerms,
    Solution,
    build_output,
    inverse_root,
    sandwich_terms,
    solve_by_root,
)
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.system.disturbance import Autoregression
from volterrakit.system.polynomial_output import PolynomialOutput

# The windows that the penalty and the noise model are chosen on.
N_TRIALS = 5
# Each window keeps a matrix over its unknowns. All of them may hold this many values.
MAX_VALUES = 2 * 10**8
# A window widens the shared prior on an order that is this many times as strong as that expects.
CONTRADICTED, N_WIDENINGS = 4.0, 8


class WindowSolver(Protocol):
    """Fits one output to any rows, under a penalty that is settled."""

    # The side of a fit's matrix, and the rows that it needs.
    size: int
    least_rows: int

    def summed(self, runs: Runs) -> Statistics: ...

    def solved(self, total: Statistics) -> Any: ...


def trial_windows(training: Training) -> list[Training]:
    trials = training.windows(N_TRIALS)
    fewest = min(trial.n_rows for trial in trials)
    if fewest < 2 * N_FOLDS:
        raise ValueError(f"A window needs {2 * N_FOLDS} rows after the warm-up, but has {fewest}.")
    return trials


def fit_windows(
    solver: WindowSolver, training: Training, spans: Runs
) -> list[tuple[Any, int] | None]:
    """Each window's fit and its rows, or None where gaps leave too few.

    `spans` are the windows' rows of the timeline. Both their starts and their ends ascend.
    """
    most = MAX_VALUES // solver.size**2 // training.samples.n_outputs
    if most < len(spans):
        raise ValueError(
            f"{len(spans):,} windows are over the limit of {most:,} for a model of this size. "
            "Use a longer step, or a smaller model."
        )

    def summed(start: int, end: int) -> Statistics | None:
        runs = rows.clip(training.runs, start, end)
        return solver.summed(runs) if len(runs) else None

    results: list[tuple[Any, int] | None] = []
    with training.work.stage("tracking", len(spans)) as advance:
        for total in _sliding_sums(spans, summed):
            if total and total.n_rows >= solver.least_rows:
                results.append((solver.solved(total), total.n_rows))
            else:
                results.append(None)
            advance(1)
    return results


class _Trial(NamedTuple):
    """What the fit to one window leaves of its output."""

    sample: Sample
    errors: Floats
    noise: Noise


@dataclass(eq=False)
class ChosenWindows:
    """The `WindowSolver` of a polynomial."""

    model: LinearModel
    training: Training
    trials: Sequence[Training]
    choice: Choice
    output: int

    def __post_init__(self) -> None:
        self.size = 1 + len(self.choice.matrix)
        self.least_rows = 2 if self.choice.matrix.any() else self.size + 1
        self._sums = UnknownSums(self.choice.unknowns)

    def summed(self, runs: Runs) -> Statistics:
        sums = self._sums
        cost = self.size**2 / 2
        return sums.over_rows(sums.statistics, self.training, self.output, [runs], cost)[0]

    def solved(self, total: Statistics) -> PolynomialOutput:
        """The windows share the colour of their noise, and each has its own variance."""
        fit = self._solved(total, self._sandwich_terms)
        power = (fit.nmse or 0) * total.variation(0) / total.weight
        return replace(fit, disturbance=self._autoregression.scaled(max(power, 0)))

    def _solved(self, total: Statistics, noise: SandwichTerms | None) -> PolynomialOutput:
        model = self.model
        choice = self.choice
        equations = NormalEquations.of(total, model.has_constant)
        # A window in which the input rests determines nothing, and its error bars then say so.
        ridge = 1e-15 * equations.energies + 1e-14 * total.weight
        matrix = choice.matrix
        for _ in range(N_WIDENINGS):
            root, dof = inverse_root(equations, matrix, ridge, self.training.work)
            solution = solve_by_root(
                choice.layout, choice.unknowns, total, equations, 0, root, dof, matrix
            )
            if not choice.is_tuned:
                break
            ratios = _prior_ratios(solution, equations, noise)
            if ratios.max() < CONTRADICTED:
                break
            matrix = matrix / np.where(ratios < CONTRADICTED, 1, ratios)
        solution = replace(solution, is_tuned=choice.is_tuned and matrix is choice.matrix)
        return build_output(model, equations, solution, noise, 0, choice.words, choice.strength)

    @cached_property
    def _median_trial(self) -> _Trial | None:
        """The one whose noise is of middling colour, unless all fits are exact."""
        noisy = []
        for trial in self.trials:
            fit = self._solved(self.summed(trial.runs), None)
            if (fit.nmse or 0) > EXACT:
                sample = trial.noise_sample()()
                predicted = fit.readout.evaluate(sample.v)
                errors = sample.y[:, self.output] - predicted
                noisy.append(_Trial(sample, errors, sample.noise(predicted, self.output)))
        noisy.sort(key=lambda trial: trial.noise.autocorrelation_time)
        return noisy[len(noisy) // 2] if noisy else None

    @cached_property
    def _sandwich_terms(self) -> SandwichTerms | None:
        trial = self._median_trial
        return sandwich_terms(trial.noise, trial.sample, self.choice.unknowns) if trial else None

    @cached_property
    def _autoregression(self) -> Autoregression:
        """For errors of unit variance."""
        trial = self._median_trial
        if trial is None or not trial.errors.any():
            return Autoregression(np.ones(1), 1.0)
        power = np.average(trial.errors**2, weights=trial.sample.weights)
        return Noise.of(trial.errors, trial.sample.times).scaled(1 / float(power))


def _prior_ratios(
    solution: Solution, equations: NormalEquations, noise: SandwichTerms | None
) -> Floats:
    """For each unknown, MacKay's factor on the prior variance of its order."""
    assert solution.penalty is not None
    root = solution.matrix
    precisions = solution.penalty.diagonal()
    dofs = np.maximum(1 - precisions * np.sum(root**2, axis=0), 1e-12)
    variance = max(solution.loss, EXACT * solution.variation, 1e-300) / equations.n_rows
    variance *= noise.noise.autocorrelation_time if noise else 1
    squares = precisions * (root @ equations.cross[0] @ root) ** 2 / variance
    _, orders = np.unique(solution.unknowns.degrees, return_inverse=True)
    return np.asarray(np.bincount(orders, squares) / np.bincount(orders, dofs))[orders]


def _sliding_sums(
    spans: Runs, summed: Callable[[int, int], Statistics | None]
) -> Iterator[Statistics | None]:
    """Each span's sum, from one sum for each piece between the spans' edges.

    Subtracting a loud piece would leave its rounding errors in a quiet window. So a piece is
    dropped by no longer adding it: for each older piece, `leaving` holds the sum of those from it
    on.
    """
    edges = np.unique(spans).tolist()
    pieces = iter(pairwise(edges))
    leaving: list[tuple[int, Statistics | None]] = []
    arrived: list[tuple[int, Statistics | None]] = []
    recent = None
    reached = edges[0]
    for start, end in spans.tolist():
        while reached < end:
            first, reached = next(pieces)
            if first >= start:
                piece = summed(first, reached)
                arrived.append((first, piece))
                recent = _add(recent, piece)
        while leaving and leaving[-1][0] < start:
            leaving.pop()
        if not leaving:
            firsts, parts = zip(*(pair for pair in arrived[::-1] if pair[0] >= start), strict=True)
            leaving = list(zip(firsts, accumulate(parts, _add), strict=True))
            arrived = []
            recent = None
        yield _add(leaving[-1][1], recent)


def _add(a: Statistics | None, b: Statistics | None) -> Statistics | None:
    return a + b if a and b else a or b
