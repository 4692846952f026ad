"""Choosing automatic poles, by blocked cross-validation of a ridge fit on a bounded sample.

Training error will not do: on short records it favours poles near 1, which predict badly.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import count, takewhile

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from volterrakit.bases.recursive import Recursive
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.routes import Route
from volterrakit.fitting.statistics import MomentJob, Statistics, total_of
from volterrakit.fitting.training import Training, room
from volterrakit.signals import runs as rows
from volterrakit.signals.scan import usable_rows
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

N_ROWS = 20_000
N_STRETCHES = 10
MAX_REACH = 10_000
TRIAL_TERMS = 350
# Relative to the energy of each order's terms.
RIDGES = np.logspace(-11, 1, 13)
# Speeds are on a scale where k stands for a pole of size 1 - 2^(-k/2).
SPEED_TOLERANCE = 0.05
ANGLES = np.pi * np.r_[2.0 ** np.arange(-7, -2), np.arange(2, 8) / 8]


def choose_poles(training: Training, layout: TermLayout) -> Training:
    """`training` with a pole for each automatic basis, chosen for a polynomial of this layout."""
    filters = training.filters
    automatic = {
        index: basis
        for index, basis in enumerate(filters.bases)
        if isinstance(basis, Recursive) and basis.is_automatic
    }
    if not automatic:
        return training
    slowest = {}
    for index, basis in automatic.items():
        most = min(room(training.warmup_cap, filters.delays[index]), MAX_REACH)
        slowest[index] = _slowest_speed(basis, most)
        filters = filters.with_basis(index, basis.with_pole(_pole(slowest[index], basis)))

    # The slowest candidates set the rows, so that all candidates are scored on the same ones.
    widest = training.with_filters(filters)
    runs = rows.spread(
        usable_rows(training.samples, training.scan, widest.warmup), N_ROWS, N_STRETCHES
    )
    depth = max(b.reach + delay for b, delay in zip(filters.bases, filters.delays, strict=True))
    excerpt = training.samples.excerpt(runs, depth, training.work)
    folds = [replace(excerpt, runs=fold) for fold in rows.split(excerpt.runs, N_FOLDS)]
    layout = layout.trimmed(TRIAL_TERMS)
    for index, basis in automatic.items():
        filters = filters.with_basis(index, basis.with_pole(_pole(min(3, slowest[index]), basis)))

    with training.work.stage("choosing poles") as advance:

        def search(filters: InputFilters, index: int, basis: Recursive) -> InputFilters:
            @cache
            def loss(pole: complex) -> float:
                trial = filters.with_basis(index, basis.with_pole(pole))
                job = MomentJob(trial, training.output_units, layout, Route())
                advance(1)
                return _validation_loss([job(fold) for fold in folds], layout)

            best = _best_complex if basis.rings else _best_real
            return filters.with_basis(index, basis.with_pole(best(loss, slowest[index])))

        # The first inputs' poles are chosen again once the others have theirs.
        order = list(automatic.items())
        for index, basis in order + order[: min(len(order) - 1, 3)]:
            filters = search(filters, index, basis)
    return training.with_filters(filters)


def _size(speed: float) -> float:
    # Rounding keeps the choice the same when the sums differ in their last digits.
    return 1 - 2 ** (-round(speed, 3) / 2)


def _pole(speed: float, basis: Recursive) -> complex:
    return _size(speed) * (np.exp(1j * ANGLES[0]) if basis.rings else 1)


def _slowest_speed(basis: Recursive, most: int) -> int:
    """The largest whole speed whose reach is at most `most`."""
    fitting = takewhile(lambda k: basis.with_pole(_pole(k, basis)).reach <= most, count(1))
    return max(fitting, default=0)


def _best_real(loss: Callable[[complex], float], slowest: int) -> complex:
    best: float = min(range(slowest + 1), key=lambda speed: loss(_size(speed)))
    if slowest > 0:
        refined = minimize_scalar(
            lambda speed: loss(_size(speed)),
            bounds=(max(best - 1, 0), min(best + 1, slowest)),
            options={"xatol": SPEED_TOLERANCE},
        )
        best = min(best, refined.x, key=lambda speed: loss(_size(speed)))
    return _size(best)


def _best_complex(loss: Callable[[complex], float], slowest: int) -> complex:
    def pole(point: np.ndarray) -> complex:
        return complex(_size(point[0]) * np.exp(1j * np.exp(round(point[1], 4))))

    bounds = np.array([(0.1, max(slowest, 0.2)), (np.log(1e-4), np.log(np.pi - 1e-3))])
    speeds = np.linspace(bounds[0, 0], bounds[0, 1], max(2, slowest // 3) + 1)[1:]
    grid = [np.array([speed, np.log(angle)]) for speed in speeds for angle in ANGLES]
    start = min(grid, key=lambda point: loss(pole(point)))
    steps = np.array([[0, 0], [min(1, start[0] / 2), 0], [0, 0.2]])
    options = {"initial_simplex": start - steps, "maxfev": 60, "xatol": 0.005, "fatol": 1e-3}
    found = minimize(
        lambda p: loss(pole(p)), start, method="Nelder-Mead", bounds=bounds, options=options
    )
    return pole(found.x)


def _validation_loss(folds: list[Statistics], layout: TermLayout) -> float:
    """The log of the held-out error, summed over outputs, each at its best ridge and order.

    The lowest order is also tried alone, since the higher ones may be dropped in the fit.
    """
    total = total_of(folds)
    energy = np.ones(total.size)
    for order in layout.orders:
        energy[order.span] = total.gram.diagonal()[order.span].mean() or 1
    scales = np.r_[energy, np.ones(total.n_outputs)] ** -0.5
    matrices = np.array([fold.matrix for fold in folds]) * np.outer(scales, scales)
    ends = {layout.orders[0].span.stop, total.size}
    errors = np.concatenate([_ridge_errors(matrices, end, total.size) for end in ends])
    return float(np.log(np.maximum(errors.min(axis=0), 1e-13 * total.squares + 1e-300)).sum())


def _ridge_errors(held: np.ndarray, end: int, size: int) -> np.ndarray:
    """The held-out squared error `(ridge, output)` of the terms before `end`, over all folds."""
    fitted = held.sum(axis=0) - held
    means = fitted[:, :1] / np.maximum(fitted[:, :1, :1], 1)
    centred = fitted - fitted[:, :, :1] * means
    values, vectors = np.linalg.eigh(centred[:, 1:end, 1:end])
    rotated = vectors.mT @ centred[:, 1:end, size:]
    coefs = vectors @ (rotated / (abs(values)[..., None] + RIDGES[:, None, None, None]))
    coefs = np.concatenate([means[..., size:] - means[..., 1:end] @ coefs, coefs], axis=2)
    explained = coefs * (2 * held[:, :end, size:] - held[:, :end, :end] @ coefs)
    return held[:, size:, size:].sum(axis=0).diagonal() - explained.sum(axis=(1, 2))
