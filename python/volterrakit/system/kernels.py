"""Kernels in the user's units and shapes, for any kind of readout."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volterrakit.base.arguments import Floats, finite_array, integer
from volterrakit.base.limits import MAX_ENTRIES, MAX_ORDER
from volterrakit.system.stages import Stages

About = ArrayLike | str | None
# Takes (output, responses, offset), and returns that output's array in inner units.
Evaluate = Callable[[Any, NDArray[Any], Floats], NDArray[Any]]


def over_lags(
    system: Stages,
    q: int,
    n_lags: int | None,
    about: About,
    evaluate: Evaluate,
    centre: bool = True,
) -> Any:
    """An array with q axes of lags for each output. `centre` adds the output's centre at q = 0."""
    filters = system.filters
    n_lags = filters.n_lags if n_lags is None else integer("n_lags", n_lags, 1)
    length = check_size(system, q, n_lags, "n_lags")
    return _assemble(system, q, filters.responses(length), about, evaluate, centre)


def over_frequencies(
    system: Stages, q: int, freqs: ArrayLike, about: About, evaluate: Evaluate
) -> Any:
    """An array with q axes of frequencies for each output."""
    grid = finite_array("freqs", np.atleast_1d(freqs), ndim=1)
    if abs(grid).max() > 1:
        raise ValueError(
            f"freqs are in cycles per sample, but reach {abs(grid).max():g}. "
            "Divide them by the sampling rate."
        )
    check_size(system, q, len(grid), "len(freqs)")
    return _assemble(system, q, system.filters.transfer(grid), about, evaluate, True)


def per_input(name: str, values: ArrayLike, n_inputs: int) -> Floats:
    """One number for all inputs, or one for each, as `(n_inputs,)`."""
    array = finite_array(name, values)
    if array.shape not in [(), (n_inputs,)]:
        raise ValueError(f"{name} must be a number, or {n_inputs} of them, not {array.shape}.")
    return np.broadcast_to(array, n_inputs)


def expansion_point(system: Stages, about: About) -> Floats:
    if about is None:
        return system.operating_point
    if not isinstance(about, str):
        return per_input("about", about, system.n_inputs)
    if about != "mean":
        raise ValueError(f"about must be None, 'mean' or a level of the input, but is {about!r}.")
    return system.input_mean


def _assemble(
    system: Stages, q: int, responses: NDArray[Any], about: About, evaluate: Evaluate, centre: bool
) -> Any:
    offset = system.filters.steady(expansion_point(system, about))
    axes = (system.n_inputs, responses.shape[1] // system.n_inputs)[system.n_inputs == 1 :]
    arrays = []
    for output, (mean, scale) in zip(system.outputs, system.output_units.pairs(), strict=True):
        array = scale * np.reshape(evaluate(output, responses, offset), axes * q)
        arrays.append(array + mean if q == 0 and centre else array)
    return arrays[0] if system.flat_output else np.stack(arrays)


def check_size(system: Stages, q: int, length: int, name: str) -> int:
    """The length of each axis, if the whole array is within the limit."""
    q = integer("q", q, 0, MAX_ORDER // min(2, system.n_inputs))
    entries = system.n_outputs * (system.n_inputs * length) ** q
    if entries > MAX_ENTRIES:
        most = int((MAX_ENTRIES / system.n_outputs) ** (1 / q) + 1e-9) // system.n_inputs
        raise ValueError(
            f"The kernel of order {q} would have {entries:,} entries, over the limit of "
            f"{MAX_ENTRIES:,}. At this order, {name} can be at most {most}."
        )
    return length if q else 1
