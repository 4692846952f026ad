"""The state of a fitted model. A fit builds one whole, and only then stores it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units


class Readout(Protocol):
    """A function f from the basis outputs v to one output, both in inner units."""

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""

    def compile(self) -> _core.Readout:
        """f for the Rust predictor."""

    def kernel(
        self, q: int, responses: NDArray[Any], offset: Floats, covariance: Floats | None = None
    ) -> NDArray[Any]:
        """The symmetric kernel of order q of `d -> f(offset + responses @ d)`.

        `responses` is `(width, m)` and may be complex; the result is `(m,) * q`. With a
        `covariance`, f is first averaged over Gaussian v around `offset`: the Wiener kernel.
        """


@dataclass(frozen=True, eq=False)
class Setting:
    """What a model knows of its signals, whatever its nonlinearity."""

    front: Front
    output_units: Units
    warmup: int
    n_rows: int
    input_mean: Floats
    input_std: Floats
    # Whether y was one-dimensional.
    flat_output: bool
    input_names: tuple[str, ...] | None = None

    @property
    def n_inputs(self) -> int:
        return len(self.front.bases)

    @property
    def n_outputs(self) -> int:
        return len(self.output_units.scale)

    @property
    def operating_point(self) -> Floats:
        return np.where(abs(self.input_mean) > 3 * self.input_std, self.input_mean, 0.0)


@dataclass(frozen=True, eq=False)
class Output:
    """The fit of one output. Each kind of model adds its own fields."""

    readout: Readout
    # The error on the training rows, and each order's share of the summed variances of the orders
    # about the centre. A model that was not trained has None and no shares.
    nmse: float | None
    shares: Mapping[int, float]


@dataclass(frozen=True, eq=False)
class Fitted:
    setting: Setting
    outputs: tuple[Output, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        # The compiled predictor is left out, and is built again when needed.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def predictor(self) -> _core.Predictor:
        pairs = zip(self.outputs, self.setting.output_units.pairs(), strict=True)
        outputs = [(output.readout.compile(), *units) for output, units in pairs]
        return _core.Predictor(self.setting.front.filters, outputs)
