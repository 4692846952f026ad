"""The report of a fit: one HTML page that needs no other file, no script and no network."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from html import escape
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from string import Template
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy.signal import welch

import volterrakit as vk
from volterrakit.base.files import replacing
from volterrakit.cli.outcome import Outcome

# In inches.
PANEL = (4.4, 3.5)
WIDTH = 3 * PANEL[0]
# The page draws at most this many samples and inputs, so that it stays quick and small.
MAX_SAMPLES = 1_000_000
MAX_INPUTS = 4
N_CLOSE_UP = 400
# The share of an input's power that lies past its bandwidth.
FAINT = 1e-3
# The browser sets the text, so names in any script show. The salt makes the page repeatable.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "volterrakit", "font.size": 11}


def write_report(outcome: Outcome, path: Path) -> None:
    with matplotlib.style.context(["default", SVG_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        sections = [_prediction, _kernels, _frequency_responses, _filters, _residual_checks]
        figures = "\n".join(part for section in sections for part in section(outcome))
    model = outcome.chosen.model
    heading, *errors = outcome.error_rows()
    settings = [(name, repr(value)) for name, value in model.get_params(deep=False).items()]
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(f"{outcome.y.columns[0]} from {', '.join(outcome.x.columns)}"),
        verdict=escape(outcome.verdict()),
        errors=_table(errors, heading),
        recording=_table(outcome.recording_rows()),
        kind=type(model).__name__,
        summary=_table(model.summary().rows),
        figures=figures,
        settings=_table(settings),
        version=vk.__version__,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _prediction(outcome: Outcome) -> Iterator[str]:
    shown = _shown(outcome)
    which = "held-out" if outcome.holds_out else "training"
    which = which if shown["stop"] == len(outcome.x) else f"first {MAX_SAMPLES:,} {which}"
    yield _heading("Prediction", f"On the {which} samples, from the input alone.")
    whole = partial(vk.plot.prediction, outcome.chosen.model, **shown, name=outcome.y.columns[0])
    yield _row("The prediction against the recording", [whole], fill=True)
    if shown["stop"] - shown["start"] > 2 * N_CLOSE_UP:
        close_up = partial(whole, stop=shown["start"] + N_CLOSE_UP)
        yield _row(f"The first {N_CLOSE_UP} of those samples", [close_up], fill=True)


def _kernels(outcome: Outcome) -> Iterator[str]:
    yield _heading(
        "Kernels",
        "Order 1 is the response to a small pulse. Order 2 is what two pulses add by acting "
        "together. Order 3 is shown as one slice. Red is positive and blue negative.",
    )
    kernel, orders = (
        partial(vk.plot.kernel, outcome.chosen.model, rate=outcome.rate),
        _orders(outcome),
    )
    for index in _inputs(outcome):
        panels = [partial(kernel, q, inputs=index) for q in orders]
        yield _row("The kernels", panels)
        if highest := _bandwidth(outcome, index):
            limit = (
                EngFormatter("Hz")(float(f"{highest:.3g}"))
                if outcome.rate
                else f"{highest:.3g} cycles per sample"
            )
            yield (
                f"<p>The input has almost no power above {limit}, so the recording does not "
                "determine faster wiggles. Here are the same kernels without them.</p>"
            )
            yield _row("The kernels, low-passed", [partial(p, highest=highest) for p in panels])
    pairs = list(combinations(_inputs(outcome), 2)) if 2 in orders else []
    for first in range(0, len(pairs), 3):
        panels = [partial(kernel, 2, inputs=pair) for pair in pairs[first : first + 3]]
        yield _row("The kernels between inputs", panels)


def _frequency_responses(outcome: Outcome) -> Iterator[str]:
    yield _heading(
        "Frequency responses",
        "Over the frequencies that the input held. In the map, two tones make their sum above the "
        "axis, and their difference below it.",
    )
    response = partial(vk.plot.frequency_response, outcome.chosen.model, rate=outcome.rate)
    orders = _orders(outcome)
    for index in _inputs(outcome):
        own = partial(response, inputs=index, highest=_bandwidth(outcome, index))
        panels = [own, partial(own, part="phase")] * (1 in orders)
        panels += [partial(own, q) for q in orders if q > 1]
        yield _row("The frequency responses", panels[:3])


def _filters(outcome: Outcome) -> Iterator[str]:
    model = outcome.chosen.model
    has_loops = hasattr(model, "paths")
    is_network = hasattr(model, "unit_curves") and not has_loops
    if not is_network and 2 not in _orders(outcome):
        return
    text = "The principal modes are the few filters that the first two kernels are made of."
    text += " Each unit of the network is a filter followed by a curve." * is_network
    yield _heading("Filters", text)

    def draw(index: int, axes: Any) -> None:
        rate, highest = outcome.rate, _bandwidth(outcome, index)
        vk.plot.modes(model, rate=rate, highest=highest, input=index, ax=axes[0])
        if is_network:
            vk.plot.units(model, rate=rate, highest=highest, input=index, axes=axes[1:])

    for index in _inputs(outcome):
        yield _figure("The model's filters", 3 if is_network else 1, partial(draw, index))
        if has_loops:
            units = partial(vk.plot.units, model, rate=outcome.rate, input=index)
            yield _figure("Each unit's paths and curve", 4, units)


def _residual_checks(outcome: Outcome) -> Iterator[str]:
    yield _heading(
        "Residual checks",
        "A curved local mean calls for a higher order. Correlation with the past input outside the "
        "95% bands calls for more memory or more functions. Errors that follow their own past are "
        "coloured noise, which the band around the order 1 kernel allows for.",
    )
    for index in _inputs(outcome):
        checks = partial(vk.plot.residuals, outcome.chosen.model, **_shown(outcome), input=index)
        yield _figure("Residual checks", 3, checks)


def _inputs(outcome: Outcome) -> range:
    return range(min(len(outcome.x.columns), MAX_INPUTS))


def _orders(outcome: Outcome) -> list[int]:
    return outcome.chosen.model.system_.outputs[0].orders[:3]


def _shown(outcome: Outcome) -> dict[str, Any]:
    """The arguments of a plot of the held-out samples, or failing those of the training ones."""
    start = outcome.split if outcome.holds_out else outcome.chosen.model.warmup_
    stop = min(len(outcome.x), start + MAX_SAMPLES)
    return {"x": outcome.x, "y": outcome.y, "rate": outcome.rate, "start": start, "stop": stop}


def _bandwidth(outcome: Outcome, index: int) -> float | None:
    """The frequency past which an input has almost no power, in Hz if the rate is known."""
    start = max(0, outcome.split - MAX_SAMPLES) // 2
    x = np.asarray(outcome.x.signals[index][start : min(outcome.split, start + MAX_SAMPLES)], float)
    x = np.nan_to_num(x - np.nanmean(x))
    freqs, power = welch(x, nperseg=min(len(x), 1024), detrend=False)
    last = freqs[max(1, np.searchsorted(np.cumsum(power), (1 - FAINT) * power.sum()))]
    return last * (outcome.rate or 1) if last < 0.4 else None


def _heading(title: str, text: str) -> str:
    return f"<h2>{title}</h2>\n<p>{text}</p>"


def _row(description: str, panels: Sequence[Callable[..., Any]], fill: bool = False) -> str:
    def draw(axes: Any) -> None:
        for panel, ax in zip(panels, axes, strict=True):
            panel(ax=ax)

    return _figure(description, len(panels), draw, fill)


def _figure(description: str, count: int, draw: Callable[..., Any], fill: bool = False) -> str:
    width = WIDTH if fill else count * PANEL[0]
    figure = Figure(figsize=(width, PANEL[1] * (0.85 if fill else 1.05)), layout="constrained")
    draw(axes=figure.subplots(1, count, squeeze=False)[0])
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<img alt="{description}" style="width: {width / WIDTH:.1%}" src="{source}">'


def _table(rows: Iterable[Sequence[str]], heading: Sequence[str] = ()) -> str:
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in heading)] if heading else []
    for label, *cells in rows:
        lines.append(f"<th>{escape(label)}</th>" + "".join(f"<td>{escape(c)}</td>" for c in cells))
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"
