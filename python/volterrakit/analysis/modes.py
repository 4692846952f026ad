"""Principal dynamic modes: the few filters that a fitted model's kernels are made of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from volterrakit.base.arguments import Floats, integer
from volterrakit.base.work import Work
from volterrakit.bases import FilterBank
from volterrakit.system.system import system_of

# A mode matters if its value is above this share of the largest, and this many times the value
# that the kernels' standard errors would give by themselves.
LEAST_SHARE = 0.02
NOISE_MARGIN = 3.0


@dataclass(frozen=True, eq=False)
class Modes:
    """The principal modes of one input."""

    # (n_modes, n_lags), orthonormal. Index i is lag `delay + i`, as in the model's kernels.
    functions: Floats
    # Their singular values, largest first.
    values: Floats

    @property
    def basis(self) -> FilterBank:
        """The modes as a basis. A model refitted on it is the paper's modified Volterra model."""
        return FilterBank(self.functions)


def principal_modes(model: Any, n_modes: int | None = None) -> Any:
    """The leading left singular vectors of `[k1, σ k2]`, with σ the input's standard deviation.

    The kernels are taken about the training mean. A filter that acts only through orders above
    the second does not show in them. Several outputs share their modes, each scaled to count alike.

    Parameters
    ----------
    model : a fitted model or ThresholdClassifier
    n_modes : int, optional
        By default, those above 2% of the largest that also stand out from the kernels' standard
        errors, if the model has any; and at least one.

    Returns
    -------
    Modes, or with several inputs a list of one for each
        It has `functions`, `values` and `basis`.

    Examples
    --------
    >>> from volterrakit import VolterraRegressor
    >>> w = np.array([0.6, 0.8, 0.0])
    >>> model = VolterraRegressor.from_kernels([0, w, np.outer(w, w)])
    >>> abs(principal_modes(model).functions).round(3).tolist()
    [[0.6, 0.8, 0.0]]
    """
    system, work = system_of(model), Work()
    filters, offset = system.filters, system.filters.steady(system.input_mean)
    # Kernels are formed on an orthonormal span of each basis, which is far shorter than its lags.
    spans, blocks = [], []
    for basis, scale, std in zip(filters.bases, filters.units.scale, system.input_std, strict=True):
        span, triangle = np.linalg.qr(basis.impulse_responses().T)
        spans.append(span)
        blocks.append(triangle.T * std / scale)
    responses = block_diag(*blocks)
    size = responses.shape[1]

    kernels, variances = [], np.zeros(size)
    for output in system.outputs:
        for q in (1, 2):
            kernels.append(output.readout.kernel(q, responses, offset).reshape(size, -1))
            if (
                n_modes is None
                and (own := output.variances(q, responses, offset, work)) is not None
            ):
                variances += own.reshape(size, -1).sum(axis=1)

    bounds = np.cumsum([span.shape[1] for span in spans])[:-1]
    parts = zip(np.split(np.hstack(kernels), bounds), np.split(variances, bounds), strict=True)
    gains = (system.output_units.scale[0] if system.n_outputs == 1 else 1) / system.input_std
    modes = [
        _leading(span, gain * matrix, gain * np.sqrt(own.mean()), n_modes)
        for span, gain, (matrix, own) in zip(spans, gains, parts, strict=True)
    ]
    return modes[0] if len(modes) == 1 else modes


def _leading(span: Floats, matrix: Floats, noise: float, n_modes: int | None) -> Modes:
    vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    if n_modes is None:
        n_modes = max(1, int(np.sum(values > max(LEAST_SHARE * values[0], NOISE_MARGIN * noise))))
    n_modes = integer("n_modes", n_modes, 1, len(values))
    functions = (span @ vectors[:, :n_modes]).T
    peaks = functions[np.arange(n_modes), abs(functions).argmax(axis=1)]
    return Modes(functions * np.sign(peaks)[:, None], values[:n_modes])
