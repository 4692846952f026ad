"""The separable Volterra network: a filter and a polynomial for each unit."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from volterrakit.arguments import Floats, finite_array, integer
from volterrakit.bases import Basis, Taps
from volterrakit.bases.front import Front, Units
from volterrakit.model.fitted import Fitted, Setting
from volterrakit.model.summary import Row
from volterrakit.model.training import Options, usable_rows
from volterrakit.networks import distribution, series
from volterrakit.networks.estimator import Design, Network, NetworkOutput, count
from volterrakit.networks.objective import GradientJob, Kind, Objective, PieceJob, Point
from volterrakit.networks.readouts import Separable
from volterrakit.networks.search import Run, Search
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples
from volterrakit.signals.survey import survey
from volterrakit.work import Work, blas_threads


class SeparableVolterraNetwork(Network):
    """A sum of polynomials, each of one filter's output: Marmarelis and Zhao's eqs. 24 and 25.

    With `u = basis.filter(x) @ weights_.T`, the output is `Σ_j Σ_q polynomials_[j, q] u_j^q`. Its
    size grows only linearly with the degree, so it reaches orders whose kernels could not be
    estimated entry by entry.

    Parameters
    ----------
    n_units : int or "auto"
        "auto" adds units, up to 16, while both the Bayesian information criterion and the
        cross-validated error fall.
    degree : int or "auto"
        Of every unit's polynomial, and so the model's order. "auto" chooses from 1 to 9.
    n_init, max_iter, solver, random_state
        As for every `Network`. Here "auto" is 7 starts and 100 steps.
    n_lags, basis, delay, warmup, initial, missing, n_jobs, progress
        As for every `Model`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=500)
    >>> u = 0.6 * x + 0.8 * np.roll(x, 1)
    >>> network = SeparableVolterraNetwork(degree="auto", n_lags=2).fit(x, u + u**4)
    >>> network.weights_.round(3).tolist()
    [[0.6, 0.8]]
    >>> abs(network.polynomials_).round(3).tolist()
    [[0.0, 1.0, 0.0, 0.0, 1.0]]
    """

    _auto_starts = 7
    _auto_steps = 100

    def __init__(
        self,
        n_units: int | str = "auto",
        degree: int | str = 3,
        *,
        n_lags: int | None = None,
        basis: Basis | list[Basis] | None = None,
        n_init: int | str = "auto",
        max_iter: int | str = "auto",
        solver: str = "auto",
        random_state: Any = 0,
        delay: int | list[int] = 0,
        warmup: int | str = "auto",
        initial: str = "mean",
        missing: str = "raise",
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.n_units = n_units
        self.degree = degree
        self.n_lags = n_lags
        self.basis = basis
        self.n_init = n_init
        self.max_iter = max_iter
        self.solver = solver
        self.random_state = random_state
        self.delay = delay
        self.warmup = warmup
        self.initial = initial
        self.missing = missing
        self.n_jobs = n_jobs
        self.progress = progress

    @classmethod
    def from_parameters(cls, weights: ArrayLike, polynomials: ArrayLike) -> Self:
        """A ready network on taps, which starts from rest and keeps its parameters as given.

        Parameters
        ----------
        weights : array of shape (n_units, n_lags)
        polynomials : array of shape (n_units, degree + 1)
            Ascending powers.
        """
        filters = finite_array("weights", weights, ndim=2)
        powers = finite_array("polynomials", polynomials, ndim=2)
        (n_units, n_lags), degree = filters.shape, powers.shape[1] - 1
        if len(powers) != n_units or degree < 1:
            raise ValueError(
                f"polynomials must have a row for each of the {n_units} unit(s), holding a "
                f"constant and at least one power, but has shape {powers.shape}."
            )
        zero, units = np.zeros(1), Units.unchanged(1)
        front = Front((Taps(n_lags),), (0,), units, zero)
        setting = Setting(front, units, n_lags - 1, 0, zero, np.ones(1), flat_output=True)
        readout = Separable(filters, np.zeros(n_units), None, powers)
        network = cls(n_units, degree, n_lags=n_lags, warmup=n_lags - 1, initial="zero")
        network._fitted = Fitted(setting, (NetworkOutput(readout, None, {}, np.ones(n_units)),))
        return network

    def prune(self, x: Any, y: Any, n_units: int) -> Self:
        """A new network with only `n_units`, refitted on `x` and `y`. This one is left as it is.

        Units go one at a time, each time the one that the others can best stand in for.
        """
        fitted = self._state
        layers = [output.readout for output in self._outputs]
        n_units = integer("n_units", n_units, 1, min(len(layer.weights) for layer in layers))
        samples = self._paired(x, y)
        pruned = clone(self).set_params(n_units=n_units)
        options = replace(Options.of(self, samples.n_inputs), bases=fitted.setting.front.bases)

        def strategy(search: Search, front: Front, output: int) -> Run:
            layer = layers[output]
            assert isinstance(layer, Separable)
            weights = layer.weights * front.scales / fitted.setting.front.scales
            coefs = np.zeros_like(layer.polynomials[:, 1:])
            start = Point(0.0, coefs, search.objective.directions.coordinates(weights))
            return search.prune(start, n_units)

        with blas_threads(1):
            design = pruned._design(logistic=False)
            training = pruned._prepare(samples, options, self._work(), design)
            pruned._fitted = pruned._train_on(training, design, strategy)
        return pruned

    def loss_and_gradient(self, x: Any, y: Any) -> Any:
        """The mean squared error past the warm-up, and its gradients, in one pass.

        Returns
        -------
        loss : float
        (d_weights, d_polynomials) : arrays shaped as `weights_` and `polynomials_`
            The weights are not held to unit norm. With a 2-D `y`, the result is a list of one
            such pair for each output.
        """
        setting, samples, work = self._setting, self._paired(x, y), self._work()
        runs = rows.as_runs(samples.known + np.array([setting.warmup, 0]))
        if len(runs) and not self._skips_missing:
            # A bad value in these rows spoils the loss, so they need no pass of their own.
            if len(warmups := rows.subtract(samples.known, runs)):
                survey(samples, False, work, warmups)
            results = self._differentiate(samples, runs, work)
            if all(np.isfinite(loss) for loss, _ in results):
                return self._per_output(results)
        runs = usable_rows(samples, survey(samples, self._skips_missing, work), setting.warmup)
        return self._per_output(self._differentiate(samples, runs, work))

    def _differentiate(self, samples: Samples, runs: Runs, work: Work) -> list[Any]:
        setting = self._setting
        front = replace(setting.front, units=Units.unchanged(setting.n_inputs))
        results = []
        for index, output in enumerate(self._outputs):
            weights, polynomials = self._weights(output), self._polynomials(index)
            (n_units, width), degree = weights.shape, polynomials.shape[1] - 1
            affine = np.column_stack([np.zeros(n_units), weights])
            network = affine, None, polynomials[:, 0].sum(), polynomials[:, 1:], None
            units = Units.unchanged(setting.n_outputs)
            job = PieceJob(GradientJob(network, logistic=False), front, units, index)
            cost, depth = 2 * n_units * (width + 2 * degree), front.filters.depth
            (sums,) = samples.gather(job, [runs], work, "differentiating", depth=depth, cost=cost)
            loss, by_constant, by_powers, by_affine = np.split(
                sums / rows.count(runs), [1, 2, 2 + n_units * degree]
            )
            d_polynomials = np.insert(by_powers.reshape(n_units, -1), 0, by_constant[0], axis=1)
            results.append((float(loss[0]), (by_affine.reshape(n_units, -1)[:, 1:], d_polynomials)))
        return results

    @property
    def polynomials_(self) -> Any:
        """`(n_units, degree + 1)`, in ascending powers of u. The units share the constant."""
        return self._per_output([self._polynomials(i) for i in range(self._setting.n_outputs)])

    def _polynomials(self, index: int) -> Floats:
        output, (centre, scale) = self._outputs[index], self._total_units(index)
        assert isinstance(output.readout, Separable)
        at_zero = self._sums_at_zero(output)
        powers = scale * series.shifted(output.readout.polynomials, at_zero, output.stretches)
        if self._setting.n_rows:
            powers[:, 0] = (centre + powers[:, 0].sum()) / len(powers)
        return powers

    def _design(self, logistic: bool) -> Design:
        degree = count("degree", self.degree, series.MAX_DEGREE)
        return Design(Kind(logistic=logistic), count("n_units", self.n_units), degree)

    def _output(self, point: Point, objective: Objective, v: Floats, front: Front) -> NetworkOutput:
        affine, polynomials = objective.affine(point), point.polynomials
        polynomials[:, 0] += point.constant / len(point)
        # A unit is the same with its sum negated. The largest weight is made positive.
        weights = affine[:, 1:] / front.scales
        signs = np.sign(np.take_along_axis(weights, abs(weights).argmax(axis=1)[:, None], axis=1))
        affine, polynomials = affine * signs, series.shifted(polynomials, 0, signs[:, 0])
        quantiles = distribution.summarise(affine[:, 0] + v @ affine[:, 1:].T)
        readout = Separable(affine[:, 1:], affine[:, 0], quantiles, polynomials)
        return NetworkOutput(readout, None, {}, np.linalg.norm(weights, axis=1))

    def _describe(self, output: Any) -> list[Row]:
        n_units, size = output.readout.polynomials.shape
        return [("units", f"{n_units} of degree {size - 1}"), *super()._describe(output)]
