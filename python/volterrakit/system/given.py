"""Systems made from kernels or weights that the user already has."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from volterrakit.base.arguments import Floats, finite_array
from volterrakit.bases import Taps
from volterrakit.signals.scan import Units
from volterrakit.symmetry import pack
from volterrakit.system.feed_forward import FeedForwardSystem
from volterrakit.system.filters import InputFilters, check_delays
from volterrakit.system.layers import Separable
from volterrakit.system.network_outputs import SeparableOutput
from volterrakit.system.output import Output
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.polynomial_output import PolynomialOutput
from volterrakit.system.terms import TermLayout


def system_of_kernels(kernels: Any, delay: Any) -> FeedForwardSystem:
    if not isinstance(kernels, list | tuple) or len(kernels) < 2:
        raise ValueError("kernels must be a list [k0, k1, ...] with at least those two.")
    constant = finite_array("kernels[0]", 0 if kernels[0] is None else kernels[0], ndim=0)
    given = {
        q: finite_array(f"kernels[{q}]", kernel)
        for q, kernel in enumerate(kernels[1:], 1)
        if kernel is not None and not (np.ndim(kernel) == 0 and kernel == 0)
    }
    shapes = {q: _inputs_and_lags(q, kernel) for q, kernel in given.items()}
    counts = {n_inputs for n_inputs, _ in shapes.values()}
    if len(counts) != 1:
        raise ValueError("kernels needs an order above 0, and the same inputs in every order.")
    n_inputs = counts.pop()
    bases = (Taps([shapes.get(q, (0, 0))[1] for q in range(1, len(kernels))]),) * n_inputs
    layout = TermLayout.of(bases, len(kernels) - 1)
    zeros = np.zeros(n_inputs)
    flat = [kernel.reshape((n_inputs * shapes[q][1],) * q) for q, kernel in given.items()]
    filters = InputFilters(bases, check_delays(delay, n_inputs), Units.unchanged(n_inputs), zeros)
    return system_of_coefficients(filters, layout, np.concatenate([[constant], *map(pack, flat)]))


def system_of_coefficients(
    filters: InputFilters, layout: TermLayout, coefs: Floats
) -> FeedForwardSystem:
    readout = Polynomial(layout, coefs)
    output = PolynomialOutput(readout, None, {}, layout, "none", float(readout.n_parameters))
    return _untrained(filters, output, 0)


def system_of_units(weights: ArrayLike, polynomials: ArrayLike) -> FeedForwardSystem:
    """A separable network on taps."""
    taps = finite_array("weights", weights, ndim=2)
    powers = finite_array("polynomials", polynomials, ndim=2)
    n_units, n_lags = taps.shape
    if len(powers) != n_units or powers.shape[1] < 2:
        raise ValueError(
            f"polynomials must have a row for each of the {n_units} unit(s), holding a "
            f"constant and at least one power, but has shape {powers.shape}."
        )
    readout = Separable(taps, np.zeros(n_units), None, powers)
    output = SeparableOutput(readout, None, {}, np.ones(n_units))
    filters = InputFilters((Taps(n_lags),), (0,), Units.unchanged(1), np.zeros(1))
    return _untrained(filters, output, n_lags - 1)


def _untrained(filters: InputFilters, output: Output, warmup: int) -> FeedForwardSystem:
    return FeedForwardSystem(
        filters=filters,
        outputs=(output,),
        output_units=Units.unchanged(1),
        input_mean=np.zeros(len(filters.bases)),
        input_std=np.ones(len(filters.bases)),
        operating_point=np.zeros(len(filters.bases)),
        warmup=warmup,
    )


def _inputs_and_lags(q: int, kernel: Floats) -> tuple[int, int]:
    if kernel.ndim == q and kernel.shape == kernel.shape[:1] * q:
        return 1, kernel.shape[0]
    if kernel.ndim == 2 * q and kernel.shape == kernel.shape[:2] * q:
        return kernel.shape[0], kernel.shape[1]
    raise ValueError(
        f"kernels[{q}] must have shape (m,) * {q}, or (n_inputs, m) * {q} for several inputs, "
        f"but has {kernel.shape}."
    )
