"""What the two networks share: settings, the course of a fit, and the units' attributes."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from volterrakit.arguments import Floats, choice, integer, is_auto
from volterrakit.bases import Basis
from volterrakit.bases.front import Front, Units
from volterrakit.model.estimator import Model
from volterrakit.model.fitted import Fitted, Output
from volterrakit.model.summary import Row
from volterrakit.model.training import Options, Training
from volterrakit.networks.directions import Directions
from volterrakit.networks.objective import AllRows, Kind, Objective, Point
from volterrakit.networks.readouts import Perceptron, Separable
from volterrakit.networks.search import MAX_PARAMETERS, Run, Search
from volterrakit.networks.solvers import backpropagation, levenberg_marquardt
from volterrakit.networks.spikes import as_spikes, balanced_sample
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.poles import choose_poles
from volterrakit.polynomial.statistics import as_shares
from volterrakit.signals.samples import Samples
from volterrakit.work import Work

# The search sees this many rows. Its winner then takes a share of `max_iter` steps on all of them.
SEARCH_ROWS = 10_000
FINAL_SHARE = 0.3
BACKPROP_STEPS = 5000

# Takes the search, the front that it sees the input through, and the number of the output.
Strategy = Callable[[Search, Front, int], Run]


@dataclass(frozen=True, eq=False)
class NetworkOutput(Output):
    readout: Separable | Perceptron
    # The user's u of unit j is its inner sum, less that at x = 0, over `stretches[j]`.
    stretches: Floats
    # Shares of the units' summed variances, largest first. Empty if not trained.
    importances: Floats = field(default_factory=lambda: np.empty(0))
    # The mean loss after each step, in the user's units.
    loss_curve: Floats = field(default_factory=lambda: np.empty(0))
    converged: bool = True


@dataclass(frozen=True)
class Design:
    """A network's own settings, checked. None is automatic."""

    kind: Kind
    n_units: int | None
    degree: int | None


class Network(Model):
    """A model with one hidden layer.

    Parameters
    ----------
    n_init : int or "auto"
        The number of random starts. The best are carried on, and one that diverges is dropped.
    max_iter : int or "auto"
        The most steps in one descent; a fit makes several.
    solver : "auto", "lm" or "backprop"
        Levenberg–Marquardt, which "auto" chooses, or the paper's gradient descent.
    random_state : int, numpy.random.Generator or None
        The same integer gives the same model, on any number of threads.
    """

    n_init: int | str
    max_iter: int | str
    solver: str
    random_state: Any

    _auto_starts: ClassVar[int]
    _auto_steps: ClassVar[int]

    @abstractmethod
    def _design(self, logistic: bool) -> Design:
        """Checks the network's own settings."""

    @abstractmethod
    def _output(self, point: Point, objective: Objective, v: Floats, front: Front) -> NetworkOutput:
        """The readout and the stretches of a trained point. `v` is the sample."""

    def _output_units(self, training: Training, design: Design) -> Units:
        return training.output_units

    def _train(self, samples: Samples, options: Options, work: Work) -> Fitted:
        design = self._design(logistic=False)
        return self._train_on(self._prepare(samples, options, work, design), design)

    def _train_log_odds(
        self, samples: Samples, options: Options, work: Work
    ) -> tuple[Fitted, Training]:
        """As `_train`, with the logistic loss on a two-valued output."""
        design = self._design(logistic=True)
        training = self._prepare(samples, options, work, design)
        fitted = self._train_on(training, design)
        setting = replace(fitted.setting, output_units=Units.unchanged(1))
        return Fitted(setting, fitted.outputs), training

    def _prepare(self, samples: Samples, options: Options, work: Work, design: Design) -> Training:
        _check_size(options.bases, design)
        training = Training.prepare(samples, options, work)
        training = as_spikes(training) if design.kind.logistic else training
        units = self._output_units(training, design)
        # Poles are chosen for a polynomial, which is quick to cross-validate.
        order = 3 if design.kind.sigmoid else min(design.degree or 3, 3)
        training = choose_poles(training, Layout.of(options.bases, order))
        return replace(training, output_units=units)

    def _train_on(
        self, training: Training, design: Design, strategy: Strategy | None = None
    ) -> Fitted:
        backprop = choice("solver", self.solver, ["auto", "lm", "backprop"]) == "backprop"
        solver = backpropagation if backprop else levenberg_marquardt
        max_iter = count("max_iter", self.max_iter)
        max_iter = max_iter or (BACKPROP_STEPS if backprop else self._auto_steps)
        n_starts = count("n_init", self.n_init) or self._auto_starts
        seed = _seed(self.random_state)

        front, kind = training.front, design.kind
        v, y = training.sample(SEARCH_ROWS)
        directions = Directions.of(v, front.bases, with_bias=kind.sigmoid is not None)
        outputs = []
        for index in range(y.shape[1]):
            seen, target, shift = (
                balanced_sample(training, SEARCH_ROWS) if kind.logistic else (v, y[:, index], 0.0)
            )
            objective = Objective.of(kind, directions, seen, target, training.work)
            with training.work.stage("training") as advance:
                rng = np.random.default_rng(seed)
                search = Search(objective, solver, max_iter, n_starts, rng, advance)
                if strategy is None:
                    run = search.find(design.n_units, design.degree)
                else:
                    run = strategy(search, front, index)
                search, run = search.temper(run)
                if len(v) < training.n_rows:
                    whole = replace(search.objective, rows=AllRows(training, index))
                    point = run.point.moved(np.array([-shift]))
                    run = run.at(point.resized(n_directions=len(directions.rows)))
                    run = replace(search, objective=whole).descend(run, FINAL_SHARE)
            _check_result(run, max_iter)
            unsorted = self._output(run.point, objective, v, front).readout
            order = np.argsort(-unsorted.activations(unsorted.sums(v)).var(axis=0), kind="stable")
            output = self._output(run.point.reordered(order), objective, v, front)
            outputs.append(_with_record(output, run, v, training, index, kind))
        return Fitted(training.setting, tuple(outputs))

    def _describe(self, output: NetworkOutput) -> list[Row]:
        if not len(output.loss_curve):
            return []
        state = "converged" if output.converged else "not converged"
        return [
            ("importances", ", ".join(f"{share:.1%}" for share in output.importances)),
            ("training", f"{len(output.loss_curve):,} steps, {state}"),
        ]

    def unit_curves(self, n_points: int = 200) -> Any:
        """Each unit's nonlinearity over the range that it saw in training.

        Returns
        -------
        u, contribution : arrays of shape (n_units, n_points)
            `u = basis.filter(x) @ weights_.T`, and what the unit adds there to the output, about
            its mean over the points. With a 2-D `y`, a list of one pair for each output.
        """
        n_points = integer("n_points", n_points, 2, 10**6)

        def curves(index: int, output: NetworkOutput) -> tuple[Floats, Floats]:
            quantiles = output.readout.quantiles
            if quantiles is None:
                raise ValueError("This network was not trained, so its units have no range.")
            sums = np.linspace(quantiles[:, 0], quantiles[:, -1], n_points)
            added = self._total_units(index)[1] * output.readout.activations(sums)
            u = (sums - self._sums_at_zero(output)) / output.stretches
            return u.T, (added - added.mean(axis=0)).T

        return self._per_output([curves(*pair) for pair in enumerate(self._outputs)])

    @property
    def weights_(self) -> Any:
        """`(n_units, n_functions)`, the most important unit first."""
        return self._per_output([self._weights(output) for output in self._outputs])

    @property
    def importances_(self) -> Any:
        """Each unit's share of the units' summed variances."""
        return self._per_output([output.importances.copy() for output in self._outputs])

    @property
    def loss_curve_(self) -> Any:
        """The mean loss after each step that led to this network, from its random start on."""
        return self._per_output([output.loss_curve.copy() for output in self._outputs])

    @property
    def n_iter_(self) -> Any:
        """The length of `loss_curve_`."""
        return self._per_output([len(output.loss_curve) for output in self._outputs])

    @property
    def converged_(self) -> Any:
        """Whether training had stopped gaining when it ended."""
        return self._per_output([output.converged for output in self._outputs])

    @property
    def _outputs(self) -> tuple[Any, ...]:
        return self._state.outputs

    def _total_units(self, index: int) -> tuple[float, float]:
        """The centre and scale that take the sum of one output's units to the user's."""
        return self._setting.output_units.pairs()[index]

    def _weights(self, output: NetworkOutput) -> Floats:
        return output.readout.weights / self._setting.front.scales / output.stretches[:, None]

    def _sums_at_zero(self, output: NetworkOutput) -> Floats:
        front = self._setting.front
        return output.readout.sums(front.steady(np.zeros(len(front.bases))))


def count(name: str, value: Any, most: int = 10**9) -> int | None:
    """A positive integer, or None for "auto"."""
    return None if is_auto(value) else integer(name, value, 1, most)


def _seed(random_state: Any) -> int:
    """One seed, so that each output is fitted as it would be alone."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**62))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return integer("random_state", random_state)


def _check_size(bases: Sequence[Basis], design: Design) -> None:
    for basis in bases:
        if isinstance(basis.sizes, list):
            raise ValueError(
                f"The sizes {basis.sizes} give each order its own, but all orders of a network "
                "share its weights. Give one number."
            )
    width = sum(basis.size for basis in bases)
    each = width + (2 if design.kind.sigmoid else design.degree or 9)
    n_units = design.n_units or 1
    if 1 + n_units * each > MAX_PARAMETERS:
        most = (MAX_PARAMETERS - 1) // each
        fewer_units = f"at most {most} unit(s), or " if most else ""
        raise ValueError(
            f"{n_units:,} unit(s) on {width:,} functions have {1 + n_units * each:,} parameters, "
            f"over the limit of {MAX_PARAMETERS:,}. Use {fewer_units}fewer functions: "
            "basis=Laguerre(12) spans a long memory."
        )


def _check_result(run: Run, max_iter: int) -> None:
    if not (np.isfinite(run.loss) and np.isfinite(run.point.flat).all()):
        raise ValueError(
            "Training overflowed from every start. Look for extreme outliers in x, or use a "
            "lower degree."
        )
    if not run.converged:
        warnings.warn(
            f"The loss was still falling when training reached max_iter={max_iter}. Raise "
            "max_iter for a closer fit.",
            ConvergenceWarning,
            stacklevel=5,
        )


def _with_record(
    output: NetworkOutput, run: Run, v: Floats, training: Training, index: int, kind: Kind
) -> NetworkOutput:
    """Adds how training went, and how the output divides among the units and the orders."""
    readout, scale = output.readout, training.output_units.scale[index]
    sums = readout.sums(v)
    importances = as_shares(dict(enumerate(readout.activations(sums).var(axis=0))))
    shares = {}
    if kind.output_sigmoid is None:
        powers, distances = readout.expansions(np.zeros(v.shape[1])), sums - readout.biases
        orders = range(1, powers.shape[1])
        shares = as_shares({q: float(np.var(distances**q @ powers[:, q])) for q in orders})
    # The curve of log-odds holds the log loss, which is half the deviance.
    curve = np.array(run.curve) * (0.5 if kind.logistic else scale**2)
    variance = training.survey.y.std[index] ** 2
    return replace(
        output,
        nmse=None if kind.logistic else float(curve[-1] / variance) if variance else 0.0,
        shares=shares,
        importances=np.array(list(importances.values())),
        loss_curve=curve,
        converged=run.converged,
    )
