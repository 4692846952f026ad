"""A `Step` as a function from `[state, x]` to `[next_state, y]`, in NumPy or in CasADi.

Each operation is written once, for any `Algebra`. Vectors are columns, and NumPy takes several side
by side. They may be complex, so that a complex step gives derivatives that are exact to rounding.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from volterrakit.base import packed
from volterrakit.base.arguments import Floats
from volterrakit.system.operations import Step, Value

Function = Callable[..., Any]
# From four neighbouring coefficients of a uniform cubic B-spline to the powers of one piece.
BLEND = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


@dataclass(frozen=True)
class Algebra:
    """What differs between libraries. Their matrices share indexing and the operators."""

    matrix: Callable[[Floats], Any]
    # By the name of the operation. `greater_equal` gives 0 or 1.
    functions: Mapping[str, Function]


def _stacked(*parts: Any) -> Any:
    """A constant has one column, however many the others have."""
    width = max(part.shape[1] for part in parts)
    return np.concatenate([p if p.shape[1] == width else p.repeat(width, 1) for p in parts])


NUMPY = Algebra(
    np.asarray,
    {
        "join": _stacked,
        "sum": lambda v: v.sum(axis=0, keepdims=True),
        "greater_equal": lambda a, b: a.real >= b,
        # Complex numbers are ordered by their real parts first.
        "minimum": np.minimum,
        "maximum": np.maximum,
        "exp": np.exp,
        "tanh": np.tanh,
        "arctan": np.arctan,
    },
)


def casadi_algebra(casadi: Any) -> Algebra:
    return Algebra(
        lambda table: casadi.sparsify(casadi.DM(table)),
        {
            "join": casadi.vertcat,
            "sum": casadi.sum1,
            "greater_equal": casadi.ge,
            "minimum": casadi.fmin,
            "maximum": casadi.fmax,
            "exp": casadi.exp,
            "tanh": casadi.tanh,
            "arctan": casadi.atan,
        },
    )


def state_layout(step: Step) -> dict[Value, slice]:
    """The place in the state vector of each `state`, and of each `past` without its newest."""
    places = {}
    end = 0
    for value in step.values():
        size = {"state": value.size, "past": value.size - 1}.get(value.operation)
        if size:
            places[value] = slice(end, end + size)
            end += size
    return places


def translate(step: Step, algebra: Algebra, holds_input: bool = False) -> Function:
    """With `holds_input`, each `past` is filled with its newest value, and ignores the state."""
    places = state_layout(step)
    join = algebra.functions["join"]
    values = step.values()
    # Slot 0 holds `[state, x]`.
    slots = {value: slot for slot, value in enumerate(values, 1)}
    constants: list[Any] = [None] * (1 + len(values))
    program = []
    for value, slot in slots.items():
        sources = [slots[argument] for argument in value.arguments]
        function: Function
        match value.operation:
            case "constant":
                constants[slot] = algebra.matrix(value.table[:, None])
                continue
            case "input":
                function = _rows(slice(-value.size, None))
                sources = [0]
            case "state":
                function = _rows(places[value])
                sources = [0]
            case "past" if holds_input or value.size == 1:
                function = _rows(np.zeros(value.size, np.intp))
            case "past":
                function = _past(places[value], join)
                sources.append(0)
            case _:
                function = _meaning(value, algebra)
        program.append((slot, function, sources))
    kept = [(slots[each.following or each], slice(p.stop - p.start)) for each, p in places.items()]

    def run(joined: Any) -> Any:
        known = [joined, *constants[1:]]
        for slot, function, sources in program:
            known[slot] = function(*[known[source] for source in sources])
        return join(*[known[slot][rows, :] for slot, rows in kept], known[slots[step.y]])

    return run


def _meaning(value: Value, algebra: Algebra) -> Function:
    """Of an operation that has no memory."""
    match value.operation:
        case "take":
            return _rows(value.table)
        case "product":
            matrix = algebra.matrix(value.table)
            return lambda v: matrix @ v
        case "form":
            return _form(value.table, value.arguments[0].size, value.degree, algebra)
        case "spline":
            return _spline(value.table, algebra)
    return ARITHMETIC.get(value.operation) or algebra.functions[value.operation]


def _rows(indexes: Any) -> Function:
    if not isinstance(indexes, slice) and len(indexes) and np.all(np.diff(indexes) == 1):
        indexes = slice(int(indexes[0]), int(indexes[-1]) + 1)
    return lambda v: v[indexes, :]


def _past(place: slice, join: Function) -> Function:
    return lambda newest, joined: join(newest, joined[place, :])


def _form(coefs: Floats, width: int, degree: int, algebra: Algebra) -> Function:
    """Horner's rule for the last factor, so that the products of full degree are never formed."""
    *lower, highest = (packed.parents(width, p) for p in range(1, degree + 1))
    table = np.zeros((packed.n_tuples(width, degree - 1), width))
    table[highest] = coefs
    matrix = algebra.matrix(table)
    factors = [(_rows(parent), _rows(last.astype(np.intp))) for parent, last in lower[1:]]
    total = algebra.functions["sum"]

    def form(v: Any) -> Any:
        products = v
        for parent, last in factors:
            products = parent(products) * last(v)
        return total(products * (matrix @ v)) if lower else matrix @ v

    return form


def _spline(coefs: Floats, algebra: Algebra) -> Function:
    """The piece is picked by comparisons alone, so derivatives are exact at the knots too."""
    count = len(coefs) - 3
    knots = np.linspace(-1, 1, count + 1)
    cubics = np.lib.stride_tricks.sliding_window_view(coefs, 4) @ BLEND.T
    ends = cubics[0, 0], cubics[-1].sum()
    slopes = cubics[0, 1] * count / 2, cubics[-1] @ np.arange(4) * count / 2
    # Each piece's origin, and its ascending powers of the distance from there.
    pieces = np.vstack(
        [
            [-2, ends[0] - slopes[0], 0, 0, 0],
            [-1, ends[0], slopes[0], 0, 0],
            np.column_stack([knots[:-1], cubics * (count / 2) ** np.arange(4)]),
            [1, ends[1], slopes[1], 0, 0],
            [2, ends[1] + slopes[1], 0, 0, 0],
        ]
    )
    table = algebra.matrix(pieces.T)
    edges = np.r_[-np.inf, -2, knots, 2, np.inf][:, None]
    starts = algebra.matrix(edges[:-1])
    stops = algebra.matrix(edges[1:])
    is_past = algebra.functions["greater_equal"]

    def spline(z: Any) -> Any:
        piece = table @ (1.0 * is_past(z, starts) - is_past(z, stops))
        origin, a, b, c, d = (piece[row : row + 1, :] for row in range(5))
        t = z - origin
        return a + t * (b + t * (c + t * d))

    return spline
