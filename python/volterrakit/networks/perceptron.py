"""The three-layer perceptron: a filter and a sigmoid for each unit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from volterrakit.arguments import Floats, choice, integer, number
from volterrakit.bases import Basis
from volterrakit.bases.front import Front, Units
from volterrakit.model import kernels
from volterrakit.model.kernels import About
from volterrakit.model.summary import Row
from volterrakit.model.training import Training
from volterrakit.networks import distribution, series
from volterrakit.networks.estimator import Design, Network, NetworkOutput, count
from volterrakit.networks.objective import Kind, Objective, Point
from volterrakit.networks.readouts import FIT_DEGREE, Perceptron


@dataclass(frozen=True)
class Activation:
    """`S(z) = centre + scale · sigmoid(scale · z)`, whose values lie within `reach` of `centre`."""

    sigmoid: str
    centre: float
    scale: float
    reach: float


ACTIVATIONS = {
    "logistic": Activation("tanh", 0.5, 0.5, 0.5),
    "tanh": Activation("tanh", 0.0, 1.0, 1.0),
    "arctan": Activation("arctan", 0.0, 1.0, np.pi / 2),
}


@dataclass(frozen=True, eq=False)
class PerceptronOutput(NetworkOutput):
    readout: Perceptron
    # The names that the user's attributes are worked out for.
    activation: str = "logistic"
    output_activation: str = "linear"


class ThreeLayerPerceptron(Network):
    """A weighted sum of sigmoids, each of one filter's output: Marmarelis and Zhao's eqs. 1 to 5.

    With `u = basis.filter(x) @ weights_.T`, the output is
    `intercept_ + S(slope * (u - offsets_)) @ output_weights_`, or `output_activation` of that.
    It suits systems that saturate, and stays bounded on any input.

    Parameters
    ----------
    n_units : int or "auto"
        "auto" adds units, up to 16, while both the Bayesian information criterion and the
        cross-validated error fall.
    activation : "logistic", "tanh" or "arctan"
        S.
    slope : float
        The paper's λ. It rescales `weights_` and `offsets_`, and does not change the fit.
    output_activation : "linear", "logistic", "tanh" or "arctan"
        With a sigmoid, `y` must lie in its range, noise aside. "sigmoid" is "logistic".
    n_init, max_iter, solver, random_state
        As for every `Network`. Here "auto" is 3 starts and 150 steps.
    n_lags, basis, delay, warmup, initial, missing, n_jobs, progress
        As for every `Model`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=500)
    >>> y = np.tanh(2 * x + np.roll(x, 1))
    >>> network = ThreeLayerPerceptron(1, "tanh", n_lags=2).fit(x, y)
    >>> network.weights_.round(3).tolist()
    [[2.0, 1.0]]
    """

    _auto_starts = 3
    _auto_steps = 150

    def __init__(
        self,
        n_units: int | str = 8,
        activation: str = "logistic",
        slope: float = 1.0,
        output_activation: str = "linear",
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
        self.activation = activation
        self.slope = slope
        self.output_activation = output_activation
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

    def kernel(
        self,
        q: int,
        n_lags: int | None = None,
        about: About = None,
        *,
        method: str = "fit",
        degree: int = FIT_DEGREE,
    ) -> Any:
        """The symmetric Volterra kernel of order q. See `Model.kernel` for its shape.

        Parameters
        ----------
        method : "fit" or "taylor"
            "fit" replaces each sigmoid by the polynomial nearest to it over its training values,
            so that the kernels up to `degree` predict as the network does. "taylor" is eq. 16:
            exact for small inputs, but its series diverges over the range of most trained units.
            With a sigmoid output, "fit" fits one polynomial to the whole network, taking the
            units' training values to be Gaussian.
        degree : int
            Of the fitted polynomials.
        """
        fits = choice("method", method, ["fit", "taylor"]) == "fit"
        degree = integer("degree", degree, 1, series.MAX_DEGREE)

        def evaluate(output: PerceptronOutput, *at: Floats) -> Any:
            responses, offset = at
            if fits:
                return output.readout.fitted_kernel(q, responses, offset, degree)
            return output.readout.taylor_kernel(q, responses, offset)

        return kernels.over_lags(self._state, q, n_lags, about, evaluate)

    @property
    def offsets_(self) -> Any:
        """The paper's θ: the value of u at the middle of each sigmoid."""
        return self._per_output([-self._sums_at_zero(out) / out.stretches for out in self._outputs])

    @property
    def output_weights_(self) -> Any:
        """The paper's r: each unit's weight in the output."""
        return self._per_output([self._sum(i)[1] for i in range(self._setting.n_outputs)])

    @property
    def intercept_(self) -> Any:
        """The constant in the output unit's sum."""
        return self._per_output([self._sum(i)[0] for i in range(self._setting.n_outputs)])

    def _sum(self, index: int) -> tuple[float, Floats]:
        """The intercept and the output weights, for the user's S in place of the inner sigmoid."""
        output, (centre, scale) = self._outputs[index], self._total_units(index)
        hidden = ACTIVATIONS[output.activation]
        weights = scale * output.readout.gains / hidden.scale
        intercept = centre + scale * output.readout.constant - hidden.centre * weights.sum()
        return float(intercept), weights

    def _total_units(self, index: int) -> tuple[float, float]:
        name = self._outputs[index].output_activation
        if name == "linear":
            return super()._total_units(index)
        return 0.0, 1 / ACTIVATIONS[name].scale

    def _output_name(self, logistic: bool) -> str:
        names = ["linear", *ACTIVATIONS, "sigmoid"]
        name = choice("output_activation", self.output_activation, names)
        # A classifier brings its own output unit, and the network gives that its log-odds.
        return "linear" if logistic else "logistic" if name == "sigmoid" else name

    def _design(self, logistic: bool) -> Design:
        number("slope", self.slope, 1e-100, 1e100)
        hidden = ACTIVATIONS[choice("activation", self.activation, ACTIVATIONS)]
        outer = ACTIVATIONS.get(self._output_name(logistic))
        kind = Kind(hidden.sigmoid, outer.sigmoid if outer else None, logistic)
        return Design(kind, count("n_units", self.n_units), 1)

    def _output_units(self, training: Training, design: Design) -> Units:
        outer, y = ACTIVATIONS.get(self._output_name(design.kind.logistic)), training.survey.y
        if outer is None:
            return training.output_units
        # Noise may carry single samples outside the range, but not far, and not the bulk of them.
        farthest = np.maximum(y.high - outer.centre, outer.centre - y.low)
        bulk = np.hypot(y.mean - outer.centre, y.std)
        if np.any(farthest > 2 * outer.reach) or np.any(bulk > 1.1 * outer.reach):
            raise ValueError(
                f"y runs from {y.low.min():g} to {y.high.max():g}, but output_activation="
                f"{self.output_activation!r} gives only {outer.centre - outer.reach:.3g} to "
                f"{outer.centre + outer.reach:.3g}. Rescale y, or use 'linear'."
            )
        return Units(np.full_like(y.mean, outer.centre), np.full_like(y.mean, outer.scale))

    def _output(
        self, point: Point, objective: Objective, v: Floats, front: Front
    ) -> PerceptronOutput:
        kind, hidden = objective.kind, ACTIVATIONS[self.activation]
        # Both inner sigmoids are odd, so every output weight can be made positive.
        affine = objective.affine(point) * np.where(point.coefs < 0, -1, 1)
        sums, gains = affine[:, 0] + v @ affine[:, 1:].T, abs(point.coefs[:, 0])
        deviations = sums - sums.mean(axis=0)
        readout = Perceptron(
            affine[:, 1:],
            affine[:, 0],
            distribution.summarise(sums),
            hidden.sigmoid,
            gains,
            float(point.constant),
            kind.output_sigmoid,
            sums.mean(axis=0),
            deviations.T @ deviations / len(sums),
        )
        return PerceptronOutput(
            readout,
            None,
            {},
            np.full(len(point), self.slope * hidden.scale),
            activation=self.activation,
            output_activation=self._output_name(kind.logistic),
        )

    def _describe(self, output: Any) -> list[Row]:
        units = f"{len(output.stretches)} {output.activation}, {output.output_activation} output"
        return [("units", units), *super()._describe(output)]
