"""Predicting live, one block at a time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volterrakit.base.arguments import Floats
from volterrakit.signals.arrays import as_columns
from volterrakit.signals.scan import check_values
from volterrakit.system.links import Conversion
from volterrakit.system.stages import Stages

_FLOAT = np.dtype(np.float64)


class Stream:
    """A fitted model with the state of its filters. Get one from `model.stream()`.

    The blocks that `process` returns, joined, equal `predict` of the joined input. The stream
    keeps the model as it was: fitting the model again does not change it.
    """

    def __init__(
        self, system: Stages, skip_missing: bool, convert: Conversion | None = None
    ) -> None:
        self._system, self._skip_missing, self._convert = system, skip_missing, convert
        self._state = system.predictor.stream(skip_missing)
        self._n_outputs = None if system.flat_output else system.n_outputs
        self._position = 0

    def process(self, block: ArrayLike) -> NDArray[Any]:
        """The predictions for the next samples: `(n,)`, `(n, n_inputs)`, or one number.

        A block that is refused leaves the stream as it was.
        """
        values = None
        if type(block) is np.ndarray and block.dtype is _FLOAT:
            values = self._state.process(block)
        if values is None:
            values = self._state.process(self._checked(block))
            assert values is not None
        if self._n_outputs is not None:
            values = values.reshape(-1, self._n_outputs)
        self._position += len(values)
        return self._convert(values) if self._convert else values

    def reset(self) -> None:
        """Starts a new record."""
        self._state.reset()
        self._position = 0

    def _checked(self, block: Any) -> Floats:
        block = [block] if np.isscalar(block) else block
        if np.shape(block) == (0,):
            return np.empty((0, self._system.n_inputs))
        try:
            signal = self._system.check_input(block, self)
        except ValueError as error:
            raise ValueError(f"The block at sample {self._position} is refused. {error}") from None
        if signal.is_list:
            raise TypeError("A block must be one array, not a list of records.")
        check_values(signal, self._skip_missing, self._position)
        return as_columns(signal.records[0][:])
