"""A model made from kernels that the user already has."""

from typing import Any

import numpy as np

from volterrakit.arguments import Floats, finite_array
from volterrakit.bases import Taps
from volterrakit.bases.front import Front, Units, choose_delays
from volterrakit.model.fitted import Setting
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.results import PolynomialFit, PolynomialOutput
from volterrakit.symmetry import pack


def fit_of_kernels(kernels: Any, delay: Any) -> PolynomialFit:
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
    layout, zeros = Layout.of(bases, len(kernels) - 1), np.zeros(n_inputs)
    flat = [kernel.reshape((n_inputs * shapes[q][1],) * q) for q, kernel in given.items()]
    readout = Polynomial(layout, np.concatenate([[constant], *map(pack, flat)]))
    front = Front(bases, choose_delays(delay, n_inputs), Units.unchanged(n_inputs), zeros)
    setting = Setting(front, Units.unchanged(1), 0, 0, zeros, np.ones(n_inputs), flat_output=True)
    output = PolynomialOutput(readout, None, {}, "none", float(readout.n_parameters))
    return PolynomialFit(setting, (output,), layout)


def _inputs_and_lags(q: int, kernel: Floats) -> tuple[int, int]:
    if kernel.ndim == q and kernel.shape == kernel.shape[:1] * q:
        return 1, kernel.shape[0]
    if kernel.ndim == 2 * q and kernel.shape == kernel.shape[:2] * q:
        return kernel.shape[0], kernel.shape[1]
    raise ValueError(
        f"kernels[{q}] must have shape (m,) * {q}, or (n_inputs, m) * {q} for several inputs, "
        f"but has {kernel.shape}."
    )
