"""What training minimises: a loss summed over rows, plus a ridge on the parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.training import Training
from volterrakit.networks import series
from volterrakit.networks.directions import Directions
from volterrakit.polynomial.statistics import N_FOLDS
from volterrakit.signals.runs import count, split, subtract
from volterrakit.signals.samples import Piece
from volterrakit.work import Work

# A mean squared error, in inner units, that counts as an exact fit.
NOISE_FLOOR = 1e-20


@dataclass(frozen=True, eq=False)
class Point:
    """A network's parameters as they are trained."""

    constant: float
    # (n_units, degree), of the Hermite polynomials from degree 1. A perceptron has degree 1.
    coefs: Floats
    # (n_units, n_directions), along the leading directions.
    weights: Floats

    @cached_property
    def flat(self) -> Floats:
        return np.concatenate([[self.constant], self.coefs.ravel(), self.weights.ravel()])

    @property
    def n_linear(self) -> int:
        """The parameters before the weights, in which the network is linear."""
        return 1 + self.coefs.size

    @property
    def polynomials(self) -> Floats:
        """`(n_units, degree + 1)` powers, without `constant`."""
        return self.coefs @ series.hermite(self.coefs.shape[1])[1:]

    def moved(self, step: Floats) -> Self:
        """A step may leave the weights out."""
        flat = self.flat.copy()
        flat[: len(step)] += step
        coefs, weights = flat[1 : self.n_linear], flat[self.n_linear :]
        return type(self)(flat[0], coefs.reshape(self.coefs.shape), weights.reshape(len(self), -1))

    def resized(self, degree: int | None = None, n_directions: int | None = None) -> Self:
        """Cuts the coefficients or the weights, or pads them with zeros."""

        def fitted(rows: Floats, length: int | None) -> Floats:
            return np.pad(rows, [(0, 0), (0, length or 0)])[:, :length]

        return type(self)(
            self.constant, fitted(self.coefs, degree), fitted(self.weights, n_directions)
        )

    def reordered(self, units: NDArray[np.intp]) -> Self:
        return type(self)(self.constant, self.coefs[units], self.weights[units])

    def __len__(self) -> int:
        return len(self.weights)


# Takes a block and a number of threads. Results must add up.
BlockJob = Callable[[_core.Block, int], Floats]


class Rows(Protocol):
    """The basis outputs and one output, over the rows of a training run."""

    @property
    def n_rows(self) -> int: ...

    def sum(self, job: BlockJob, cost: float) -> Floats: ...


class SampleRows:
    """Rows whose basis outputs are in memory, in the order of time."""

    def __init__(self, piece: Piece, work: Work) -> None:
        self.n_rows, self._piece, self._work = count(piece.runs), piece, work
        self._block = Front.unchanged(piece.x.shape[1]).block(piece, Units.unchanged(1))

    def sum(self, job: BlockJob, cost: float) -> Floats:
        return self._work.run(cost * self.n_rows, job, self._block, self._work.threads)

    def folds(self) -> Iterator[tuple["SampleRows", "SampleRows"]]:
        """For each contiguous fold, the other rows and its own."""
        piece, work = self._piece, self._work
        for held in split(piece.runs, min(N_FOLDS, self.n_rows)):
            others = replace(piece, runs=subtract(piece.runs, held))
            yield SampleRows(others, work), SampleRows(replace(piece, runs=held), work)


@dataclass(frozen=True)
class AllRows:
    """Every training row, read again on each pass."""

    training: Training
    output: int

    @property
    def n_rows(self) -> int:
        return self.training.n_rows

    def sum(self, job: BlockJob, cost: float) -> Floats:
        training = self.training
        on_piece = PieceJob(job, training.front, training.output_units, self.output)
        return training.gather(on_piece, [training.runs], "a pass over all rows", cost)[0]


@dataclass(frozen=True)
class PieceJob:
    """Runs a job on one output of a piece."""

    job: BlockJob
    front: Front
    units: Units
    output: int

    def __call__(self, piece: Piece) -> Floats:
        own = slice(self.output, self.output + 1)
        units = Units(self.units.centre[own], self.units.scale[own])
        return self.job(self.front.block(replace(piece, y=piece.y[:, own]), units), piece.threads)


@dataclass(frozen=True)
class GradientJob:
    # The arguments of `_core.Network`, which unlike it can be pickled.
    network: tuple[Any, ...]
    logistic: bool

    def __call__(self, block: _core.Block, threads: int) -> Floats:
        return _core.Network(*self.network).gradient(block, self.logistic, threads)


@dataclass(frozen=True)
class _EquationsJob(GradientJob):
    directions: Floats

    def __call__(self, block: _core.Block, threads: int) -> Floats:
        network = _core.Network(*self.network)
        loss, matrix = network.normal_equations(block, self.logistic, self.directions, threads)
        matrix[-1, -1] = loss
        return matrix


@dataclass(frozen=True)
class Kind:
    """The units and the loss. With no `sigmoid`, units are polynomials of weights of unit norm."""

    sigmoid: str | None = None
    output_sigmoid: str | None = None
    # The loss is the deviance of log-odds, and otherwise the squared error.
    logistic: bool = False

    @property
    def is_quadratic(self) -> bool:
        """Whether the loss is quadratic in the constant and the coefficients."""
        return not self.logistic and self.output_sigmoid is None


@dataclass(frozen=True, eq=False)
class Objective:
    kind: Kind
    directions: Directions
    rows: Rows
    work: Work
    # The mean loss of the best constant.
    baseline: float
    # From 0 to 1; it narrows the prior. See `Search.temper`.
    caution: float = 0.0

    @classmethod
    def of(cls, kind: Kind, directions: Directions, v: Floats, y: Floats, work: Work) -> Self:
        """The objective on a sample in memory."""
        baseline = 2 * (entr(y.mean()) + entr(1 - y.mean())) if kind.logistic else y.var()
        piece = Piece.whole(np.asfortranarray(v), y[:, None].copy(), 1)
        return cls(kind, directions, SampleRows(piece, work), work, float(baseline) or 1.0)

    def affine(self, point: Point) -> Floats:
        """Each unit's bias and weights on v."""
        return point.weights @ self.directions.rows[: point.weights.shape[1]]

    def gradient(self, point: Point) -> tuple[float, Floats]:
        """The summed loss, and half its gradient."""
        rows = self.directions.rows[: point.weights.shape[1]]
        cost = 3 * len(point) * (rows.shape[1] + point.coefs.shape[1] + 20)
        sums = self.rows.sum(GradientJob(self._network(point), self.kind.logistic), cost)
        by_powers = sums[2 : 1 + point.n_linear].reshape(point.coefs.shape)
        hermite = series.hermite(point.coefs.shape[1])[1:]
        by_coefs = by_powers @ hermite[:, 1:].T + sums[1] * hermite[:, 0]
        by_weights = sums[1 + point.n_linear :].reshape(len(point), -1) @ rows.T
        return sums[0], np.concatenate([sums[1:2], by_coefs.ravel(), by_weights.ravel()]) / 2

    def equations(self, point: Point, linear: bool = False) -> tuple[float, Floats, Floats]:
        """As `gradient`, then the Gauss–Newton matrix. `linear` leaves out the weights."""
        rows = self.directions.rows[: 0 if linear else point.weights.shape[1]]
        size = point.n_linear + len(point) * len(rows)
        cost = size * size / 2 + (len(point) + len(rows) + 12) * (rows.shape[1] + 20)
        matrix = self.rows.sum(_EquationsJob(self._network(point), self.kind.logistic, rows), cost)
        return matrix[-1, -1], matrix[-1, :-1], matrix[:-1, :-1]

    def ridge(self, point: Point, loss: float) -> Floats:
        """The factor on each parameter's square: the noise's variance over the prior's.

        For the squared error the noise is what `loss` leaves, so an exact fit is not biased.
        """
        noise = min(loss / self.rows.n_rows, self.baseline) + NOISE_FLOOR
        ridge, coefs, caution = np.zeros(len(point.flat)), slice(1, point.n_linear), self.caution
        if self.kind.sigmoid is None:
            scale = 1e-4 + 10 * caution**2 if self.kind.logistic else 10 * noise
            ridge[coefs] = np.tile(scale * 3.0 ** np.arange(point.coefs.shape[1]), len(point))
        else:
            # Output weights must be free to grow: that is how sigmoids follow a polynomial.
            scale = 0.01 + 0.3 * caution if self.kind.logistic else noise
            ridge[coefs] = scale * (0.01 + 3 * caution)
            ridge[coefs.stop :] = scale * (1 + 100 * caution)
        return ridge

    def constrained(self, point: Point) -> Point:
        if self.kind.sigmoid is not None:
            return point
        norms = np.sqrt(np.einsum("jk,jk->j", point.weights, point.weights))
        return Point(point.constant, point.coefs, point.weights / norms[:, None])

    def _network(self, point: Point) -> tuple[Any, ...]:
        polynomials = point.polynomials
        constant = point.constant + polynomials[:, 0].sum()
        units = self.affine(point), self.kind.sigmoid, constant, polynomials[:, 1:]
        return *units, self.kind.output_sigmoid
