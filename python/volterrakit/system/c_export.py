"""A system's step as one C99 header. In the code here, `$` stands for the model's name and `_`."""

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from textwrap import fill, indent

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import choice
from volterrakit.base.files import replacing
from volterrakit.system.operations import Step, Value

# In the tables and the state together.
MAX_NUMBERS = 1_000_000

ENTRYWISE = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "minimum": "fmin({}, {})",
    "maximum": "fmax({}, {})",
    "hypot": "hypot({}, {})",
    "exp": "exp({})",
    "tanh": "tanh({})",
    "arctan": "atan({})",
}

FUNCTIONS = {
    "state": """
/* Silence would decay a state to denormal numbers, on which many processors are very slow. */
static inline double $flush(double value) { return fabs(value) < 1e-60 ? 0 : value; }
""",
    "past": """
/* Returns the last n samples, newest first. Each is kept twice, so that they lie in one run. */
static inline const double *$push(double *line, int *head, int n, double sample) {
    *head = (*head ? *head : n) - 1;
    line[*head] = line[*head + n] = sample;
    return line + *head;
}
""",
    "product": """
static inline double $dot(const double *a, const double *b, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

/* A matrix, stored column by column so that the inner loop runs on vectors, times b. */
static inline void $times(const double *a, const double *b, int n_rows, int n,
                          double *out) {
    for (int i = 0; i < n_rows; i++) out[i] = 0;
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n_rows; i++) out[i] += a[j * n_rows + i] * b[j];
}
""",
    "form": """
/* All products of q of the n values v, each times the next coefficient from *c. */
static inline double $products(const double **c, const double *v, int n, int q) {
    double sum = 0;
    if (q == 1)
        for (int i = 0; i < n; i++) sum += v[i] * *(*c)++;
    else
        for (int i = 0; i < n; i++) sum += v[i] * $products(c, v + i, n - i, q - 1);
    return sum;
}

static inline double $form(const double *c, const double *v, int n, int q) {
    return $products(&c, v, n, q);
}
""",
    "spline": """
static inline double $clip(double z, double limit) {
    const double below = z < limit ? z : limit;
    return below > -limit ? below : -limit;
}

/* A uniform cubic B-spline of n coefficients on [-1, 1], its tangent out to 2, and flat beyond. */
static inline double $spline(const double *c, int n, double z) {
    const double half = (double)(n - 3) / 2, inside = $clip(z, 1), place = (inside + 1) * half;
    const double past = ($clip(z, 2) - inside) * half;
    const int i = (int)place < n - 4 ? (int)place : n - 4;
    const double t = place - (double)i, u = 1 - t, sixth = 1.0 / 6;
    return c[i] * (u * u * u * sixth - past * u * u / 2)
        + c[i + 1] * (t * t * (t / 2 - 1) + 2.0 / 3 + past * t * (1.5 * t - 2))
        + c[i + 2] * (u * u * (u / 2 - 1) + 2.0 / 3 - past * u * (1.5 * u - 2))
        + c[i + 3] * (t * t * t * sixth + past * t * t / 2);
}
""",
}

FRAME = """\
#ifndef VOLTERRAKIT_$H
#define VOLTERRAKIT_$H

#include <math.h>

{constants}

typedef struct {{
{fields}
}} $state;

{definitions}

/* Starts a record. */
static inline void $reset($state *s) {{
{reset}
}}

/* Takes one sample of each input, and gives one of each output. */
static inline void $step($state *s, const double *x, double *y) {{
{step}
}}

#endif
"""

USAGE = """\
A model fitted with volterrakit, in C99. Its signals are in the units of the fit.

    {name}_state state;
    {name}_reset(&state);        before a record, and after a gap
    {name}_step(&state, x, y);   for each sample, with a finite x
"""


def write_header(
    step: Step, path: str | os.PathLike[str], name: str, summary: str, dtype: str
) -> None:
    choice("dtype", dtype, ["float64", "float32"])
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII)):
        raise ValueError(
            "name must be a C identifier of up to 40 letters, digits and underscores that "
            f"starts with a letter, but is {name!r}."
        )
    notes = USAGE.format(name=name).split("\n") + step.notes
    if step.latency:
        notes.append(f"The model looks ahead, so y comes {step.latency} sample(s) late.")
    code = _Translation(step).code()
    code = (_in_float(code) if dtype == "float32" else code).replace("$", f"{name}_")
    with replacing(path) as file:
        file.write((_comment(notes + summary.split("\n")) + code).encode())


def _in_float(code: str) -> str:
    """With the types, the functions and the numbers of single precision."""

    def number(match: re.Match[str]) -> str:
        if not abs(float(match[0])) <= float(np.finfo(np.float32).max):
            raise ValueError(
                f"The model holds the number {match[0]}, which is too large for float32. Fit it in "
                "other units, or use dtype='float64'."
            )
        return f"{np.float32(match[0])!s}f"

    # The size below which a state is flushed must be one that a float has.
    code = code.replace("< 1e-60 ?", "< 1e-25 ?")
    code = re.sub(r"(?<![\w.])\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)", number, code)
    code = re.sub(r"\b(fmin|fmax|fabs|hypot|exp|tanh|atan)\(", r"\1f(", code)
    return re.sub(r"\bdouble\b", "float", code).replace("HUGE_VAL", "HUGE_VALF")


class _Translation:
    """The declarations and the statements of one step."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.values = step.values()
        self.tables: dict[str, NDArray[np.number]] = {}
        # The arrays in the state: their type and their length.
        self.fields: dict[str, tuple[str, int]] = {}
        self.reset: list[str] = []
        self.body: list[str] = []
        self.arrays = {step.x: "x"}
        self.scalars: dict[Value, str] = {}

        inlined = _inlined(self.values)
        for value in self.values:
            if value not in inlined:
                self._compute(value)
        self._assign("y", step.y)
        for value in self.values:
            if value.following:
                self._assign(self.arrays[value], value.following, "$flush({})")

    def code(self) -> str:
        in_tables = sum(map(len, self.tables.values()))
        in_state = sum(length for _, length in self.fields.values())
        if in_tables + in_state > MAX_NUMBERS:
            raise ValueError(
                f"In C this model would have {in_tables:,} numbers in its tables and {in_state:,} "
                f"in its state, over the limit of {MAX_NUMBERS:,} together. Use a Laguerre or "
                "Kautz basis, a network, or a shorter delay."
            )
        step = self.step
        sizes = {"N_INPUTS": step.x.size, "N_OUTPUTS": step.y.size, "LATENCY": step.latency}
        constants = sizes | step.constants
        operations = {value.operation for value in self.values}
        definitions = [_table(name, values) for name, values in self.tables.items()]
        definitions += [text.strip() for key, text in FUNCTIONS.items() if key in operations]
        return FRAME.format(
            constants="\n".join(f"#define ${k} {_literal(v)}" for k, v in constants.items()),
            fields=_body(f"{kind} {name}[{n}];" for name, (kind, n) in self.fields.items()),
            definitions="\n\n".join(definitions),
            reset=_body(self.reset),
            step=_body(self.body),
        )

    def _compute(self, value: Value) -> None:
        """Gives the value a variable of its own."""
        name = self._name(value)
        match value.operation:
            case "state":
                start = self._table(value)
                self.arrays[value] = self._field(name, value.size, f"{start}[i]")
            case "past":
                line = self._field(f"{name}_line", 2 * value.size, _literal(value.table))
                head = self._field(f"{name}_head", 1, "0", "int")
                sample = self._entry(value.arguments[0], 0)
                pushed = f"$push({line}, {head}, {value.size}, {sample})"
                self.body.append(f"const double *{name} = {pushed};")
                self.arrays[value] = name
            case "sum" | "max":
                (vector,) = value.arguments
                fold = ENTRYWISE["add" if value.operation == "sum" else "maximum"]
                folded = fold.format(name, self._entry(vector, "i"))
                self.body.append(f"double {name} = {self._entry(vector, 0)};")
                self.body.append(f"for (int i = 1; i < {vector.size}; i++) {name} = {folded};")
                self.scalars[value] = name
            case "product" if value.size > 1:
                (vector,) = value.arguments
                operands = f"{self._table(value)}, {self._address(vector)}"
                self.arrays[value] = out = self._field(name, value.size)
                self.body.append(f"$times({operands}, {value.size}, {vector.size}, {out});")
            case _ if value.size == 1:
                self.body.append(f"const double {name} = {self._entry(value, 0)};")
                self.scalars[value] = name
            case _:
                self._store(value)

    def _store(self, value: Value) -> None:
        """Vectors lie in the state, since a stack may be small."""
        array = self._field(self._name(value), value.size)
        self._assign(array, value)
        self.arrays[value] = array

    def _assign(self, array: str, value: Value, wrapper: str = "{}", start: int = 0) -> None:
        if value.operation == "join" and value not in self.arrays and value not in self.scalars:
            for part in value.arguments:
                self._assign(array, part, wrapper, start)
                start += part.size
            return
        index: int | str = 0 if value.size == 1 else "i"
        loop = "" if value.size == 1 else f"for (int i = 0; i < {value.size}; i++) "
        entry = wrapper.format(self._entry(value, index))
        self.body.append(f"{loop}{array}[{_shifted(index, start)}] = {entry};")

    def _entry(self, value: Value, index: int | str) -> str:
        """The expression for one entry."""
        index = 0 if value.size == 1 else index
        if value in self.scalars:
            return self.scalars[value]
        if value in self.arrays:
            return f"{self.arrays[value]}[{index}]"
        if value.operation == "constant":
            is_known = isinstance(index, int)
            return _literal(value.table[index]) if is_known else f"{self._table(value)}[{index}]"
        first = value.arguments[0]
        match value.operation:
            case "take" if _is_slice(value):
                return self._entry(first, _shifted(index, int(value.table[0])))
            case "take":
                return self._entry(first, f"{self._table(value)}[{index}]")
            case "join":
                return self._entry(first, index)
            case "product":
                return f"$dot({self._table(value)}, {self._address(first)}, {first.size})"
            case "form":
                sizes = f"{first.size}, {value.degree}"
                return f"$form({self._table(value)}, {self._address(first)}, {sizes})"
            case "spline":
                return f"$spline({self._table(value)}, {len(value.table)}, {self._entry(first, 0)})"
        entries = (self._entry(argument, index) for argument in value.arguments)
        return ENTRYWISE[value.operation].format(*entries)

    def _address(self, value: Value) -> str:
        if value in self.scalars:
            return f"&{self.scalars[value]}"
        if value not in self.arrays:
            if _is_slice(value):
                start = int(value.table[0])
                return self._address(value.arguments[0]) + (f" + {start}" if start else "")
            self._store(value)
        return self.arrays[value]

    def _name(self, value: Value) -> str:
        """Numbered from the step's start, so that a model always gives the same text."""
        return value.name or f"t{bisect_left(self.values, value.serial, key=attrgetter('serial'))}"

    def _table(self, value: Value) -> str:
        name = f"${self._name(value)}_table"
        self.tables[name] = np.ravel(value.table, "F")
        return name

    def _field(self, name: str, size: int, start: str | None = None, kind: str = "double") -> str:
        self.fields[name] = kind, size
        if start is not None:
            self.reset.append(f"for (int i = 0; i < {size}; i++) s->{name}[i] = {start};")
        return f"s->{name}"


def _inlined(values: list[Value]) -> set[Value]:
    """Those that need no variable: what is only read, and formulas that one loop can take in."""
    readers = Counter(argument for value in values for argument in value.arguments)
    inlined = {value for value in values if value.operation in ("input", "constant", "take")}
    for value in values:
        for argument in value.arguments:
            is_in_step = value.operation in ENTRYWISE and argument.size == value.size
            is_single = argument.operation in ENTRYWISE and readers[argument] == 1
            if is_single and not argument.name and (is_in_step or value.operation == "join"):
                inlined.add(argument)
    # States are replaced one by one, so what they become must be known before that.
    return inlined - {value.following for value in values}


def _is_slice(value: Value) -> bool:
    return value.operation == "take" and bool(np.all(np.diff(value.table) == 1))


def _shifted(index: int | str, start: int) -> int | str:
    if isinstance(index, int):
        return start + index
    return f"{start} + {index}" if start else index


def _literal(value: float) -> str:
    """The shortest digits that give the same number back."""
    return repr(np.asarray(value).item()).replace("inf", "HUGE_VAL").replace("nan", "NAN")


def _table(name: str, values: NDArray[np.number]) -> str:
    kind = "double" if values.dtype.kind == "f" else "int"
    entries = fill(", ".join(map(_literal, values.tolist())), 96, break_on_hyphens=False)
    return f"static const {kind} {name}[{len(values)}] = {{\n{_body([entries])}\n}};"


def _body(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "    ").strip("\n")


def _comment(lines: Iterable[str]) -> str:
    def as_text(line: str) -> str:
        line = "".join(c if c.isprintable() else " " for c in line)
        # A space breaks up */, /* and trigraphs. A last backslash would splice two lines.
        line = re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", f" * {line}".rstrip())
        return line + " ." * line.endswith("\\")

    return "\n".join(["/*", *map(as_text, lines), " */\n"])
