"""One sample's step of a system, as a graph of a few operations on vectors.

A system emits it, and an export target only has to translate these operations:

| Operation | Its value |
| --- | --- |
| `input` | the sample |
| `constant` | `table` |
| `state` | what `following` was in the step before; at first, `table` |
| `past` | the latest values of a scalar, newest first; before a record, `table` |
| `take` | the entries at the indexes in `table` |
| `join` | the arguments end to end |
| `product` | the matrix `table` times the argument |
| `form` | `table` times each product of `degree` entries, in the order of ascending tuples |
| `spline` | the curve of a state-space unit, with the coefficients `table` |
| `sum`, `max` | of all the entries |
| any other | NumPy's function of that name, entry by entry. One entry stands for any number |
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats

_SERIALS = itertools.count()


@dataclass(eq=False)
class Value:
    """A vector, which depends only on those with a lower `serial`."""

    operation: str
    size: int
    arguments: tuple["Value", ...] = ()
    table: Any = None
    degree: int = 0
    following: "Value | None" = None
    # What exported code calls it.
    name: str = ""
    serial: int = field(default_factory=lambda: next(_SERIALS))

    # An array on the left then leaves the operator to this class.
    __array_ufunc__ = None

    def named(self, name: str) -> Self:
        self.name = name
        return self

    def past(self, n_lags: int, rest: float = 0.0) -> "Value":
        return Value("past", n_lags, (self,), rest)

    def form(self, degree: int, coefs: Floats) -> "Value":
        return Value("form", 1, (self,), coefs, degree)

    def spline(self, coefs: Floats) -> "Value":
        return Value("spline", 1, (self,), coefs)

    def sum(self) -> "Value":
        return Value("sum", 1, (self,))

    def max(self) -> "Value":
        return Value("max", 1, (self,))

    def __getitem__(self, key: int | slice | NDArray[np.intp]) -> "Value":
        if isinstance(key, int):
            key = slice(key, key + 1)
        indexes = np.arange(*key.indices(self.size)) if isinstance(key, slice) else key
        return Value("take", len(indexes), (self,), indexes)

    def __rmatmul__(self, matrix: Floats) -> "Value":
        matrix = np.atleast_2d(matrix)
        return Value("product", len(matrix), (self,), matrix)

    def __add__(self, other: "Operand") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return apply("subtract", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return apply("divide", self, other)


Operand = Value | float | Floats


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    table = np.ravel(operand).astype(np.float64)
    return Value("constant", len(table), table=table)


def apply(function: str, *operands: Operand) -> Value:
    arguments = tuple(map(as_value, operands))
    return Value(function, max(argument.size for argument in arguments), arguments)


def join(operands: Iterable[Operand]) -> Value:
    parts = tuple(part for part in map(as_value, operands) if part.size)
    return Value("join", sum(part.size for part in parts), parts)


def state_from(start: Floats) -> Value:
    return Value("state", len(start), table=start)


def horner(polynomials: Floats, z: Value) -> Value:
    """Each row of ascending powers, at its own entry of z."""
    total = as_value(polynomials[:, -1])
    for coefs in polynomials.T[-2::-1]:
        total = total * z + coefs
    return total


@dataclass(frozen=True, eq=False)
class Step:
    """`y` from `x`, and what a user needs to know of both."""

    x: Value
    y: Value
    # The samples by which y comes late.
    latency: int
    # Sentences on what the entries of x and y are.
    notes: list[str]
    constants: dict[str, float] = field(default_factory=dict)

    def values(self) -> list[Value]:
        return ancestors([self.y])


def ancestors(targets: Iterable[Value]) -> list[Value]:
    """These, and all that they depend on now or through a state. Each comes after its arguments."""
    found = set(targets)
    waiting = list(found)
    while waiting:
        value = waiting.pop()
        new = {*value.arguments, value.following or value} - found
        found |= new
        waiting += new
    return sorted(found, key=lambda value: value.serial)
