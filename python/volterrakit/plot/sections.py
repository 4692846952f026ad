"""The figures of a report, section by section, as HTML."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy.signal import welch

from volterrakit.analysis.identification.result import Identification
from volterrakit.base.arguments import Floats
from volterrakit.plot import (
    amplifier,
    filters,
    fit,
    harmonics,
    lags,
    residual_checks,
    spectra,
    style,
)
from volterrakit.signals import runs
from volterrakit.signals.baseband import to_complex
from volterrakit.system.real import RealSystem

WIDTH = 3 * style.PANEL[0]
# The page draws at most this many inputs and outputs, so that it stays quick and small.
MAX_INPUTS, MAX_OUTPUTS = 4, 3
N_CLOSE_UP = 400
# The share of an input's power that lies past its bandwidth.
FAINT = 1e-3


@dataclass(frozen=True)
class Subject:
    found: Identification
    rate: float | None
    output: int = 0

    @property
    def system(self) -> RealSystem:
        return self.found.model.system_

    @property
    def inputs(self) -> range:
        return range(min(self.system.n_inputs, MAX_INPUTS))

    @property
    def orders(self) -> list[int]:
        return self.system.orders[self.output][:3]

    @property
    def name(self) -> str:
        numbered = "output" + f" {self.output}" * (self.system.n_outputs > 1)
        return self.system.output_names[self.output] if self.system.output_names else numbered

    def plot(self, draw: Callable[..., Any], **more: Any) -> Callable[..., Any]:
        return partial(draw, self.system, rate=self.rate, output=self.output, **more)

    def scored(self) -> tuple[RealSystem, Floats, Floats, runs.Runs]:
        """The model as it was scored, the study less its levels, and the rows that scored it."""
        study, system = self.found.study, self.found.winner.model.system_
        is_scored = study.is_held if study.is_held.any() else study.settled([system])
        y_hat, levels = study.predicted(system)
        # A system with a state was scored from a measured start, but is drawn from rest.
        levels += np.nan_to_num(y_hat - study.simulated(system, from_rest=True))
        return system, study.x, study.y - levels, runs.from_mask(is_scored)

    def bandwidth(self, index: int) -> float | None:
        """The frequency past which an input has almost no power, in Hz if the rate is known."""
        x = self.found.study.x[:, index]
        x = np.nan_to_num(x - np.nanmean(x))
        freqs, power = welch(x, nperseg=min(len(x), 1024), detrend=False)
        last = freqs[max(1, np.searchsorted(np.cumsum(power), (1 - FAINT) * power.sum()))]
        return last * (self.rate or 1) if last < 0.4 else None


@dataclass(frozen=True)
class _Shifted:
    """Rows of a study, at the indexes that they have in the recording."""

    values: Floats
    offset: int
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values) + self.offset, self.values.shape[1]

    def __getitem__(self, key: slice) -> Floats:
        start, stop = key.start - self.offset, key.stop - self.offset
        unknown = np.full((max(0, -start), self.values.shape[1]), np.nan)
        return np.vstack([unknown, self.values[max(0, start) : stop]])


def figures(subject: Subject) -> Iterator[str]:
    if subject.found.study.is_complex:
        yield from _amplifier(subject)
        return
    for output in range(min(subject.system.n_outputs, MAX_OUTPUTS)):
        own = replace(subject, output=output)
        if subject.system.n_outputs > 1:
            yield f"<h1>{escape(own.name)}</h1>"
        for section in (
            _prediction,
            _kernels,
            _frequency_responses,
            _distortion,
            _filters,
            _residual_checks,
        ):
            yield from section(own)


def _amplifier(subject: Subject) -> Iterator[str]:
    yield _heading(
        "Amplitude, phase and spectrum",
        "The output's amplitude and its shift in phase, against the input's amplitude. Memory "
        "spreads each curve into a band.",
    )
    study = subject.found.study
    x, y = to_complex(study.x), to_complex(study.y)
    y_hat = subject.found.model.system_.predict(x, skip_missing=True)
    y_hat[~study.settled([subject.system])] = np.nan
    outputs = {"recording": y, "model": y_hat}
    panels = [partial(draw, x, outputs) for draw in (amplifier.am_am, amplifier.am_pm)]
    spectrum = partial(amplifier.spectrum, outputs, rate=subject.rate)
    yield _row("AM/AM, AM/PM and the spectrum", [*panels, spectrum])


def _prediction(subject: Subject) -> Iterator[str]:
    study = subject.found.study
    (system, x, y, spans) = subject.scored()
    start, stop = spans[runs.lengths(spans).argmax()].tolist()
    if stop - start < 2:
        return
    which = "longest held-out" if study.is_held.any() else "longest training"
    yield _heading("Prediction", f"On the {which} stretch, by the model as it was scored.")
    offset = int(study.source.x.locator.locate(study.origins[start])[1]) - start
    shifted = (_Shifted(each, offset) for each in (x, y))
    start = start + offset
    stop = stop + offset
    own = {"rate": subject.rate, "output": subject.output, "name": subject.name, "start": start}
    draw = partial(fit.prediction, system, *shifted, **own)
    yield _row("The prediction against the recording", [partial(draw, stop=stop)], fill=True)
    if stop - start > 2 * N_CLOSE_UP:
        close_up = partial(draw, stop=start + N_CLOSE_UP)
        yield _row(f"The first {N_CLOSE_UP} of those samples", [close_up], fill=True)


def _kernels(subject: Subject) -> Iterator[str]:
    yield _heading(
        "Kernels",
        "Order 1 is the response to a small pulse. Order 2 is what two pulses add by acting "
        "together. Order 3 is shown as one slice. Red is positive and blue negative.",
    )
    kernel = subject.plot(lags.kernel)
    orders = subject.orders
    for index in subject.inputs:
        panels = [partial(kernel, q, inputs=index) for q in orders]
        yield _row("The kernels", panels)
        if highest := subject.bandwidth(index):
            limit = (
                EngFormatter("Hz")(float(f"{highest:.3g}"))
                if subject.rate
                else f"{highest:.3g} cycles per sample"
            )
            yield (
                f"<p>The input has almost no power above {limit}, so the recording does not "
                "determine faster wiggles. Here are the same kernels without them.</p>"
            )
            yield _row("The kernels, low-passed", [partial(p, highest=highest) for p in panels])
    pairs = list(combinations(subject.inputs, 2)) if 2 in orders else []
    for first in range(0, len(pairs), 3):
        panels = [partial(kernel, 2, inputs=pair) for pair in pairs[first : first + 3]]
        yield _row("The kernels between inputs", panels)


def _frequency_responses(subject: Subject) -> Iterator[str]:
    yield _heading(
        "Frequency responses",
        "Over the frequencies that the input held. In the map, two tones make their sum above the "
        "axis, and their difference below it.",
    )
    response = subject.plot(spectra.frequency_response)
    orders = subject.orders
    for index in subject.inputs:
        own = partial(response, inputs=index, highest=subject.bandwidth(index))
        panels = [own, partial(own, part="phase")] * (1 in orders)
        panels += [partial(own, q) for q in orders if q > 1]
        yield _row("The frequency responses", panels[:3])


def _distortion(subject: Subject) -> Iterator[str]:
    if subject.orders == [1] or subject.system.link or subject.system.n_inputs > 1:
        return
    yield _heading(
        "Distortion", "The harmonics that the model adds to a sinusoid as strong as the input."
    )
    draw = subject.plot(harmonics.distortion, highest=subject.bandwidth(0))
    yield _figure("Harmonic distortion", 2, draw)


def _filters(subject: Subject) -> Iterator[str]:
    kind = subject.system.kind
    has_loops = kind == "state space"
    is_network = kind in ("separable", "perceptron")
    if not is_network and 2 not in subject.orders:
        return
    text = "The principal modes are the few filters that the first two kernels are made of."
    text += " Each unit of the network is a filter followed by a curve." * is_network
    yield _heading("Filters", text)

    def draw(index: int, axes: Any) -> None:
        own: dict[str, Any] = {"highest": subject.bandwidth(index), "input": index}
        filters.modes(subject.system, rate=subject.rate, ax=axes[0], **own)
        if is_network:
            subject.plot(filters.units)(axes=axes[1:], **own)

    for index in subject.inputs:
        yield _figure("The model's filters", 3 if is_network else 1, partial(draw, index))
        if has_loops:
            units = subject.plot(filters.units, input=index)
            yield _figure("Each unit's paths and curve", 4, units)


def _residual_checks(subject: Subject) -> Iterator[str]:
    yield _heading(
        "Residual checks",
        "A curved local mean calls for a higher order. Correlation with the past input outside the "
        "95% bands calls for more memory or more functions. Errors that follow their own past are "
        "coloured noise, which the band around the order 1 kernel allows for.",
    )
    system, x, y, spans = subject.scored()
    scored = np.full_like(y, np.nan)
    scored[runs.indices(spans)] = y[runs.indices(spans)]
    own: dict[str, Any] = {
        "rate": subject.rate,
        "output": subject.output,
        "start": int(spans[0, 0]),
    }
    for index in subject.inputs:
        checks = partial(residual_checks.residuals, system, x, scored, input=index, **own)
        yield _figure("Residual checks", 3, checks)


def _heading(title: str, text: str) -> str:
    return f"<h2>{title}</h2>\n<p>{text}</p>"


def _row(description: str, panels: Sequence[Callable[..., Any]], fill: bool = False) -> str:
    def draw(axes: Any) -> None:
        for panel, ax in zip(panels, axes, strict=True):
            panel(ax=ax)

    return _figure(description, len(panels), draw, fill)


def _figure(description: str, count: int, draw: Callable[..., Any], fill: bool = False) -> str:
    width = WIDTH if fill else count * style.PANEL[0]
    figure = Figure(
        figsize=(width, style.PANEL[1] * (0.85 if fill else 1.05)), layout="constrained"
    )
    draw(axes=figure.subplots(1, count, squeeze=False)[0])
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<img alt="{description}" style="width: {min(width / WIDTH, 1):.1%}" src="{source}">'
