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
from matplotlib.figure import Figure

import volterrakit as vk
from volterrakit import plot
from volterrakit.cli.outcome import Outcome
from volterrakit.io.atomic import replacing
from volterrakit.plot.lags import orders_of
from volterrakit.plot.style import PANEL
from volterrakit.plot.view import View

WIDTH = 3 * PANEL[0]
# The page draws at most this many samples and inputs, so that it stays quick and small.
MAX_SAMPLES = 1_000_000
MAX_INPUTS = 4
N_CLOSE_UP = 400
# The browser sets the text, so names in any script show. The salt makes the page repeatable.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "volterrakit", "font.size": 11}


def write_report(outcome: Outcome, path: Path) -> None:
    with matplotlib.style.context(["default", SVG_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figures = "\n".join(_sections(outcome))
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


def _sections(outcome: Outcome) -> Iterator[str]:
    model, rate = outcome.chosen.model, outcome.rate
    inputs = range(min(len(outcome.x.columns), MAX_INPUTS))
    orders = orders_of(View.of(model, 0))[:3]
    start = outcome.split if outcome.holds_out else model.warmup_
    stop = min(len(outcome.x), start + MAX_SAMPLES)
    shown: dict[str, Any] = {"x": outcome.x, "y": outcome.y, "start": start, "stop": stop}
    which = "held-out" if outcome.holds_out else "training"
    which = f"the {which}" if stop == len(outcome.x) else f"the first {MAX_SAMPLES:,} {which}"

    yield _heading("Prediction", f"On {which} samples, from the input alone.")
    predicted = partial(plot.prediction, model, **shown, rate=rate, name=outcome.y.columns[0])
    yield _row("The prediction against the recording", [predicted], fill=True)
    if stop - start > 2 * N_CLOSE_UP:
        close_up = partial(predicted, stop=start + N_CLOSE_UP)
        yield _row(f"The first {N_CLOSE_UP} of those samples", [close_up], fill=True)

    yield _heading(
        "Kernels",
        "Order 1 is the response to a small pulse. Order 2 is what two pulses add by acting "
        "together. Order 3 is shown as one slice. Red is positive and blue negative.",
    )
    kernel = partial(plot.kernel, model, rate=rate)
    for index in inputs:
        yield _row("The kernels", [partial(kernel, q, inputs=index) for q in orders])
    pairs = list(combinations(inputs, 2)) if 2 in orders else []
    for first in range(0, len(pairs), 3):
        panels = [partial(kernel, 2, inputs=pair) for pair in pairs[first : first + 3]]
        yield _row("The kernels between inputs", panels)

    yield _heading(
        "Frequency responses",
        "They mean something only at frequencies that the input held. In the map, two tones make "
        "their sum above the axis, and their difference below it.",
    )
    for index in inputs:
        response = partial(plot.frequency_response, model, rate=rate, inputs=index)
        panels = [response, partial(response, part="phase")] * (1 in orders)
        panels += [partial(response, q) for q in orders if q > 1]
        yield _row("The frequency responses", panels[:3])

    yield _heading(
        "Residual checks",
        "A curved local mean calls for a higher order. Correlation with the past input outside the "
        "95% bands calls for more memory or more functions. Errors that follow their own past mean "
        "that the band around the order 1 kernel is too narrow.",
    )
    for index in inputs:
        checks = partial(plot.residuals, model, **shown, rate=rate, input=index)
        yield _figure("Residual checks", 3, checks)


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
