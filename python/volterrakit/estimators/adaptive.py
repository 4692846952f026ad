"""A Volterra model that learns from each sample as it comes."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

import numpy as np
from sklearn.exceptions import NotFittedError

from volterrakit import _core
from volterrakit.base.arguments import Fields, Floats, array_field, choice, integer, number
from volterrakit.base.files import check_writable
from volterrakit.base.work import BRIEF_WORK
from volterrakit.bases import Basis
from volterrakit.estimators.estimator import ResponseMixin
from volterrakit.estimators.regressor import VolterraRegressor
from volterrakit.estimators.stored import (
    Stored,
    file_header,
    read_settings,
    same_settings,
    write_settings,
)
from volterrakit.signals.arrays import Signal, as_columns, as_signal, check_channels, check_paired
from volterrakit.signals.scan import Units, check_values
from volterrakit.system.archive import write_archive
from volterrakit.system.feed_forward import FeedForwardSystem
from volterrakit.system.filters import InputFilters, check_bases, check_delays
from volterrakit.system.given import system_of_coefficients
from volterrakit.system.real import About
from volterrakit.system.terms import TermLayout

MAX_RLS_TERMS, MAX_NLMS_TERMS = 2000, 100_000
# No product of inputs, and no output, may pass this size.
LARGEST = 1e140
SETTINGS = ["order", "n_lags", "basis", "delay", "algorithm", "forgetting", "step"]


@dataclass(frozen=True, eq=False)
class _Running:
    settings: Fields
    filters: InputFilters
    layout: TermLayout
    input_names: tuple[str, ...] | None
    core: _core.Adaptive
    # The multiply-adds of one sample, and the size that an input must stay under.
    cost: int
    largest: float


@dataclass(eq=False, repr=False)
class AdaptiveVolterraFilter(ResponseMixin, Stored):
    """A Volterra model that follows a changing system, sample by sample.

    It starts from rest, has a constant, and does not depend on the units of its signals.

    Parameters
    ----------
    order : int
        The highest order of kernel.
    n_lags, basis, delay
        As for every `Model`, but poles must be explicit and delays must not be negative.
    algorithm : "rls" or "nlms"
        Recursive least squares learns in few samples, and takes up to 2,000 terms. Normalised
        least mean squares learns slowly from a coloured input, but its cost is linear in the terms.
    forgetting : float
        For "rls", the factor by which a sample's weight falls in each step. The filter remembers
        about `1 / (1 - forgetting)` samples, which should be several times its terms.
    step : float
        For "nlms", the share of each error that is removed, between 0 and 2.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=500)
    >>> adaptive = AdaptiveVolterraFilter(order=2, n_lags=2)
    >>> predicted = adaptive.process(x, x + 0.5 * x**2)
    >>> abs(adaptive.kernel(2)).round(3).tolist()
    [[0.5, 0.0], [0.0, 0.0]]
    """

    order: int = 2
    _: KW_ONLY
    n_lags: int | list[int] | None = None
    basis: Basis | list[Basis] | None = None
    delay: int | list[int] = 0
    algorithm: str = "rls"
    forgetting: float = 0.999
    step: float = 0.5

    kind = "adaptive"
    _running = cast(_Running | None, None)
    _position = 0
    _fit_attributes = ("_running", "_position")

    def process(self, x: Any, y: Any = None) -> Floats:
        """The prediction of each sample, made before the filter learns from it.

        Without `y` it only predicts, as an echo canceller must while the near end talks. A block
        that is refused leaves the filter as it was.
        """
        inputs = as_signal("x", [x] if np.isscalar(x) else x)
        running = self._running or self._started(inputs.n_channels, inputs.channel_names)
        if self._running and not same_settings(self._settings(), running.settings):
            raise ValueError("The filter's settings have changed. Set them back, or call reset().")
        if inputs.lengths == [0] and (y is None or not np.size(y)):
            return np.empty(0)
        try:
            values, outputs = self._checked(running, inputs, y)
        except ValueError as error:
            raise ValueError(f"The block at sample {self._position} is refused. {error}") from None
        step = max(1, int(BRIEF_WORK / 4) // running.cost)
        if len(values) <= step:
            predictions = running.core.process(values, outputs)
        else:
            # Ctrl-C can come between parts, so they are learned by a copy.
            running = replace(running, core=running.core.copy())
            parts = (slice(start, start + step) for start in range(0, len(values), step))
            predictions = np.concatenate(
                [running.core.process(values[s], outputs[s]) for s in parts]
            )
        self._running = running
        self._position = self._position + len(values)
        return predictions

    def freeze(self) -> VolterraRegressor:
        """The model as it is now, which later samples do not change. It starts from rest."""
        system = self.system_
        settings = read_settings(self._state.settings)
        shared = {name: settings[name] for name in ("order", "n_lags", "basis", "delay")}
        model = VolterraRegressor(**shared, penalty=None, initial="zero")
        model.system_ = system
        return model

    def kernel(self, q: int, n_lags: int | None = None, about: About = None) -> Any:
        """The kernel of order q as it is now. See `Model.kernel`."""
        return self.system_.kernel(q, n_lags, about)

    def reset(self) -> None:
        """Forgets all that it has learned, and starts from rest."""
        self._running = None
        self._position = 0

    def save(self, path: str | os.PathLike[str], resumable: bool = False) -> None:
        """As `Model.save`. The loaded filter goes on learning, with its input at rest.

        With `resumable`, the file also keeps the latest inputs, so the record can go on.
        """
        check_writable(path)
        fields = file_header(self) | self._state_fields(self._state)
        keeps_inputs = choice("resumable", resumable, [True, False])
        write_archive(path, fields | ({} if keeps_inputs else {"recent": None}))

    @property
    def system_(self) -> FeedForwardSystem:
        """The `System` as it is now."""
        running = self._state
        system = system_of_coefficients(
            running.filters, running.layout, running.core.coefficients()
        )
        return replace(system, input_names=running.input_names)

    def _write_fit(self) -> Fields:
        return self._state_fields(self._running) if self._running else {}

    def _read_fit(self, fields: Fields) -> None:
        if "learned" in fields:
            names = tuple(map(str, fields["input_names"] or ())) or None
            began = type(self)(**read_settings(fields["started_with"]))
            running = began._started(  # noqa: SLF001
                integer("n_inputs", fields["n_inputs"], 1, MAX_NLMS_TERMS), names
            )
            recent = None if fields["recent"] is None else array_field(fields, "recent", None)
            running.core.restore(array_field(fields, "learned", None), recent)
            self._running = running
            self._position = integer("position", fields["position"])

    def _state_fields(self, running: _Running) -> Fields:
        learned, recent = running.core.state()
        return {
            "started_with": running.settings,
            "n_inputs": len(running.filters.bases),
            "input_names": running.input_names,
            "position": self._position,
            "learned": learned,
            "recent": recent,
        }

    @property
    def _state(self) -> _Running:
        if self._running is None:
            raise NotFittedError("This filter has learned nothing yet. Call process first.")
        return self._running

    def _settings(self) -> Fields:
        return write_settings({name: getattr(self, name) for name in SETTINGS})

    def _started(self, n_inputs: int, names: tuple[str, ...] | None) -> _Running:
        # Checks the settings, and gives the state before any sample.
        bases = check_bases(self.n_lags, self.basis, n_inputs)
        delays = check_delays(self.delay, n_inputs)
        if any(basis.is_automatic for basis in bases):
            raise ValueError(
                "An adaptive filter needs n_lags, or a basis with explicit poles such as "
                "Laguerre(8, pole=0.7). To choose one, fit a first stretch and pass its basis_."
            )
        if min(delays) < 0:
            raise ValueError(
                "A live filter cannot look ahead. Delay y in place of a negative delay."
            )
        layout = TermLayout.of(bases, self.order)
        is_rls = choice("algorithm", self.algorithm, ["rls", "nlms"]) == "rls"
        if is_rls:
            layout.check_size(bases, MAX_RLS_TERMS, "with algorithm='rls'", "algorithm='nlms', ")
        layout.check_size(bases, MAX_NLMS_TERMS, "in an adaptive filter")
        forgetting = number("forgetting", self.forgetting, 0.5, 1)
        step = number("step", self.step)
        if not 0 < step < 2:
            raise ValueError(f"step must lie strictly between 0 and 2, but is {step}.")
        filters = InputFilters(bases, delays, Units.unchanged(n_inputs), np.zeros(n_inputs))
        largest = LARGEST ** (1 / layout.degrees[-1])
        size = 1 + layout.n_terms
        core = _core.Adaptive(
            filters.compiled, layout.compile(), forgetting if is_rls else None, step, 1 / largest
        )
        cost = 4 * size * (size if is_rls else 4)
        return _Running(self._settings(), filters, layout, names, core, cost, largest)

    def _checked(self, running: _Running, x: Signal, y: Any) -> tuple[Floats, Floats]:
        check_channels(x, len(running.filters.bases), running.input_names, self)
        signals = [x] if y is None else [x, as_signal("y", [y] if np.isscalar(y) else y)]
        check_paired(x, signals[-1])
        if x.is_list or (y is not None and signals[1].n_channels != 1):
            raise ValueError("A block is one array of inputs, and one output.")
        blocks = [as_columns(signal.records[0][:]) for signal in signals]
        for signal, block, largest in zip(
            signals, blocks, [running.largest, LARGEST], strict=False
        ):
            if not max(block.max(), -block.min()) <= largest:
                if np.isnan(block).any():
                    raise ValueError(
                        f"{signal.name} holds NaN at index {np.argwhere(np.isnan(block))[0, 0]}."
                    )
                check_values(signal, False)
                raise ValueError(
                    f"{signal.name} is too large for float64 at this order. Rescale it."
                )
        return blocks[0], np.full(len(blocks[0]), np.nan) if y is None else blocks[1][:, 0]

    def __sklearn_is_fitted__(self) -> bool:
        return self._running is not None
