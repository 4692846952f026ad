"""A system as `next_state, y = step(state, x)`, for controllers and observers."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volterrakit.base.arguments import Floats, finite_array
from volterrakit.bases.realisation import Realisation
from volterrakit.system.evaluation import NUMPY, Function, casadi_algebra, state_layout, translate
from volterrakit.system.filters import MAX_LINEAR_STATES
from volterrakit.system.fixed_point import fixed_point
from volterrakit.system.operations import Step, Value, ancestors

MAX_SYMBOLIC_SIZE = 100_000
# A power of two, so that scaling by it is exact. Its square is lost beside any real part.
COMPLEX_STEP = 2.0**-300
# The columns of a Jacobian that are found in one pass.
N_DIRECTIONS = 128
AFFINE = {"input", "constant", "state", "past", "take", "join", "product", "add", "subtract"}


class Plant:
    """What `dynamics()` returns: a model as `next_state, y = step(state, x)`.

    `x` and `y` are one sample of each channel, in your units. The state is in the model's own
    coordinates: those of its filters or its network, and the past inputs that it still needs.
    A plant keeps no state itself, and does not change when its model is fitted again.

    Attributes
    ----------
    n_states, n_inputs, n_outputs : int
        The lengths of `state`, `x` and `y`.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._places = state_layout(step)
        self._run = translate(step, NUMPY)
        self.n_states = sum(place.stop - place.start for place in self._places.values())
        self.n_inputs = step.x.size
        self.n_outputs = step.y.size

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._step,)

    def __repr__(self) -> str:
        channels = f"{self.n_inputs} input(s) and {self.n_outputs} output(s)"
        return f"Plant of {self.n_states:,} state(s), {channels}"

    def step(self, state: ArrayLike, x: ArrayLike) -> tuple[Floats, Floats]:
        """The state at the next sample, and the output at this one."""
        result = self._run(self._joined(state, x)[:, None])[:, 0]
        return result[: self.n_states], result[self.n_states :]

    def jacobians(self, state: ArrayLike, x: ArrayLike) -> tuple[Floats, Floats, Floats, Floats]:
        """The derivatives of `step`, exact to rounding, for up to 4,000 states.

        Returns
        -------
        A, B, C, D : arrays
            Those of the next state in `state` and in `x`, and then those of `y`.
        """
        if self.n_states > MAX_LINEAR_STATES:
            raise ValueError(
                f"This model has {self.n_states:,} states, over the limit of {MAX_LINEAR_STATES:,} "
                "for Jacobians. Use a Laguerre or Kautz basis, or a lower sampling rate."
            )
        joined = self._joined(state, x)
        whole = _jacobian(self._run, joined, np.arange(len(joined)))
        a, b, c, d = Realisation.of_matrix(whole, self.n_states)
        return a, b, c, d

    def steady_state(self, x: ArrayLike) -> Floats:
        """The state that `step` leaves as it is, while the input holds `x`.

        It is the one that the model settles to from rest, or else an unstable one. An integrator
        keeps its value at rest. If no such state is found, this warns and gives the nearest.
        """
        n = self.n_states
        joined = self._joined(np.zeros(n), x)
        is_solved = np.zeros(n, bool)
        for value, place in self._places.items():
            joined[place] = value.table
            is_solved[place] = value.operation == "state"
        unknowns = _without_integrators(self._run_held, joined, np.flatnonzero(is_solved))

        def filled(values: Floats) -> Floats:
            point = joined.copy()
            point[unknowns] = values
            return point

        def advance(values: Floats) -> Floats:
            return self._run_held(filled(values)[:, None])[unknowns, 0]

        def slopes(values: Floats) -> Floats:
            return _jacobian(self._run_held, filled(values), unknowns)[unknowns]

        is_affine = all(map(_is_affine, ancestors(self._places)))
        steady = filled(fixed_point(advance, slopes, joined[unknowns], is_affine))
        return np.where(is_solved, steady[:n], self._run_held(steady[:, None])[:n, 0])

    def to_casadi(self) -> Any:
        """`step` as a `casadi.Function` of SX, from `state` and `x` to `next_state` and `y`.

        It takes numbers or symbols, and has exact derivatives of any order. It needs the `control`
        extra. A model may have up to 100,000 coefficients and states.
        """
        size = self.n_states + sum(
            np.count_nonzero(value.table)
            for value in self._step.values()
            if value.operation in ("product", "form")
        )
        if size > MAX_SYMBOLIC_SIZE:
            raise ValueError(
                f"This model has {size:,} coefficients and states, over the limit of "
                f"{MAX_SYMBOLIC_SIZE:,} for CasADi. Use fewer terms, or a network."
            )
        try:
            import casadi
        except ImportError as error:
            raise ImportError(
                "to_casadi needs the control extra. In volterrakit's source folder: "
                "pip install '.[control]'"
            ) from error
        state = casadi.SX.sym("state", self.n_states)
        x = casadi.SX.sym("x", self.n_inputs)
        result = translate(self._step, casadi_algebra(casadi))(casadi.vertcat(state, x))
        outputs = casadi.vertsplit(casadi.densify(result), [0, self.n_states, result.numel()])
        return casadi.Function("step", [state, x], outputs, ["state", "x"], ["next_state", "y"])

    @cached_property
    def _run_held(self) -> Function:
        return translate(self._step, NUMPY, holds_input=True)

    def _joined(self, state: ArrayLike, x: ArrayLike) -> Floats:
        parts = _vector("state", state, self.n_states), _vector("x", x, self.n_inputs)
        return np.concatenate(parts)


def _vector(name: str, values: ArrayLike, size: int) -> Floats:
    """A column will do, since CasADi gives those."""
    array = np.asarray(values)
    if array.size != size or array.squeeze().ndim > 1:
        raise ValueError(f"{name} must hold {size:,} number(s), but has shape {array.shape}.")
    return finite_array(name, array).ravel() if size else np.empty(0)


def _jacobian(run: Function, point: Floats, columns: NDArray[np.intp]) -> Floats:
    """Complex-step differentiation, which takes no difference and so loses no digits."""
    parts = []
    for part in np.split(columns, range(N_DIRECTIONS, len(columns), N_DIRECTIONS)):
        moved = point[:, None].repeat(len(part), 1).astype(complex)
        moved.imag[part, np.arange(len(part))] = COMPLEX_STEP
        parts.append(run(moved).imag / COMPLEX_STEP)
    return np.hstack(parts)


def _without_integrators(
    run: Function, point: Floats, states: NDArray[np.intp]
) -> NDArray[np.intp]:
    """An integrator adds to its own value, and lies in no other loop: its pole is exactly 1."""
    from scipy.sparse.csgraph import connected_components

    if not len(states):
        return states
    a = _jacobian(run, point, states)[states]
    _, loops = connected_components(a != 0, connection="strong")
    return states[(a.diagonal() != 1) | (np.bincount(loops)[loops] > 1)]


def _is_affine(value: Value) -> bool:
    if value.operation == "multiply":
        return any(argument.operation == "constant" for argument in value.arguments)
    return value.operation in AFFINE
