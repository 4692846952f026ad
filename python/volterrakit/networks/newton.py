"""Logistic regression with a quadratic penalty, by Newton's method.

It minimises the deviance of the log-odds `Xθ + offset`, plus `θᵀΛθ`. The weights of a Newton step
break shift invariance, so X is formed, a block at a time.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from volterrakit.arguments import Floats
from volterrakit.polynomial.statistics import N_FOLDS, fold_slices
from volterrakit.work import Work

MAX_STEPS = 100
# A step is quartered up to this often. Far from the optimum the curvature can be all but zero.
MAX_CUTS = 50


def deviances(log_odds: Floats, y: Floats) -> Floats:
    return 2 * (np.maximum(log_odds, 0) - y * log_odds + np.log1p(np.exp(-abs(log_odds))))


def _curvature(columns: Floats, variances: Floats) -> Floats:
    """XᵀWX. The floor keeps its products clear of denormal numbers."""
    weighted = columns * np.sqrt(variances + 1e-30)[:, None]
    return weighted.T @ weighted


@dataclass(frozen=True, eq=False)
class Slopes:
    """The deviance over some rows, with half its gradient and half its Hessian."""

    deviance: float
    gradient: Floats
    hessian: Floats

    @classmethod
    def of(cls, columns: Floats, y: Floats, theta: Floats, offset: float) -> Self:
        log_odds = columns @ theta + offset
        p = expit(log_odds)
        hessian = _curvature(columns, p * expit(-log_odds))
        return cls(float(deviances(log_odds, y).sum()), (p - y) @ columns, hessian)

    def __add__(self, other: Self) -> Self:
        sums = self.gradient + other.gradient, self.hessian + other.hessian
        return type(self)(self.deviance + other.deviance, *sums)


def minimise(
    measure: Callable[[Floats], Slopes], penalty: Floats, theta: Floats, work: Work
) -> tuple[Floats, Slopes]:
    """The best θ from this start, and the slopes there."""
    slopes = measure(theta)
    for _ in range(MAX_STEPS):
        gradient, cost = (
            slopes.gradient + penalty @ theta,
            slopes.deviance + theta @ penalty @ theta,
        )
        system = stiffened(slopes.hessian + penalty)
        step = work.run(len(theta) ** 3 / 3, np.linalg.solve, system, -gradient)
        if -gradient @ step < 1e-9 + 1e-12 * cost:
            return theta, slopes
        for length in 0.25 ** np.arange(MAX_CUTS):
            moved = theta + length * step
            if -length * (gradient @ step) < 1e-12 * cost:
                # Any gain would be lost in rounding.
                return theta, slopes
            trial = measure(moved)
            if trial.deviance + moved @ penalty @ moved < cost:
                break
        else:
            break
        theta, slopes = moved, trial
    warnings.warn(
        "Newton's method did not reach the least log loss. Use penalty='auto', or fewer terms.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return theta, slopes


def stiffened(matrices: Floats) -> Floats:
    """Adds just enough to the diagonal, in place, to outweigh rounding errors."""
    diagonal = np.einsum("...ii->...i", matrices)
    diagonal += 1e-12 * diagonal + 1e-30
    return matrices


class Folds:
    """Blocked cross-validation on rows in memory. All folds are fitted at once, one to a column."""

    def __init__(
        self, columns: Floats, y: Floats, offset: float, start: Floats, work: Work
    ) -> None:
        self.columns, self.y, self.offset, self.work = columns, y[:, None], offset, work
        self.slices = fold_slices(len(y))
        self.held = np.repeat(np.eye(N_FOLDS), [s.stop - s.start for s in self.slices], axis=0)
        # Each fit starts from the last.
        self.thetas = np.tile(start[:, None], N_FOLDS)

    def validate(self, penalty: Floats) -> tuple[Floats, Floats]:
        """Each fold's held-out deviance, and the gradient of their sum in the diagonal of Λ.

        Both are only as accurate as a search needs: each fit stops within 0.02 of its least cost.
        """
        columns, y, fitted, thetas = self.columns, self.y, 1 - self.held, self.thetas

        def costs(thetas: Floats, log_odds: Floats) -> Floats:
            return np.sum(fitted * deviances(log_odds, y), 0) + np.sum(penalty @ thetas * thetas, 0)

        def solve(vectors: Floats) -> Floats:
            return (inverses @ vectors.T[..., None])[..., 0].T

        log_odds = columns @ thetas + self.offset
        cost = costs(thetas, log_odds)
        for count in range(MAX_STEPS):
            p = expit(log_odds)
            # A Hessian costs as much as many steps, so one serves several.
            if count % 3 == 0:
                work = len(penalty) ** 2 * (len(y) / 2 + N_FOLDS * len(penalty))
                inverses = self.work.run(work, self._inverses, p, penalty)
            gradients = columns.T @ (fitted * (p - y)) + penalty @ thetas
            steps = -solve(gradients)
            moves, lengths = columns @ steps, np.ones(N_FOLDS)
            for _ in range(MAX_CUTS):
                reached = costs(thetas + lengths * steps, log_odds + lengths * moves)
                if not (worse := ~(reached <= cost * (1 + 1e-12))).any():
                    break
                lengths[worse] /= 4
            thetas, log_odds, cost = thetas + lengths * steps, log_odds + lengths * moves, reached
            if np.sum(-gradients * steps, axis=0).max() < 0.02:
                break
        self.thetas = thetas
        # By implicit differentiation, dθ = -(XᵀWX + Λ)⁻¹ dΛ θ.
        adjoints = solve(columns.T @ (self.held * (expit(log_odds) - y)))
        return np.sum(self.held * deviances(log_odds, y), 0), -2 * np.sum(adjoints * thetas, 1)

    def _inverses(self, p: Floats, penalty: Floats) -> Floats:
        variances = np.mean(p * (1 - p), axis=1)
        own = np.array([_curvature(self.columns[fold], variances[fold]) for fold in self.slices])
        others = np.tensordot(1 - np.eye(N_FOLDS), own, 1)
        return np.asarray(np.linalg.inv(stiffened(others + penalty)))
