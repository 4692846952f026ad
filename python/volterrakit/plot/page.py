"""The report of a fit: one HTML page that needs no other file, no script and no network."""

import os
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

import matplotlib.style

import volterrakit as vk
from volterrakit.analysis.identification.result import Identification
from volterrakit.base.files import check_writable, replacing
from volterrakit.plot import sections
from volterrakit.signals import runs
from volterrakit.system.summary import Row

# The browser sets the text, so names in any script show. The salt makes the page repeatable.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "volterrakit", "font.size": 11}
NMSE = "NMSE is the error's power over the output's variance."
DEVIANCE = "The deviance is the error of the predicted spikes. A constant rate leaves 100% of it."


def report(
    found: Identification,
    path: str | os.PathLike[str],
    *,
    rate: float | None = None,
    recording: Sequence[Row] = (),
) -> None:
    """The page of `Identification.report`, with any (label, text) rows on the `recording`."""
    if not isinstance(found, Identification):
        raise TypeError(f"A report takes the result of vk.identify, not a {type(found).__name__}.")
    check_writable(path)
    subject = sections.Subject(found, rate)
    with matplotlib.style.context(["default", SVG_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figures = "\n".join(sections.figures(subject))
    (heading, *candidates) = found.table()
    model = found.model
    settings = [(name, repr(value)) for name, value in model.get_params(deep=False).items()]
    findings = (f"<li><em>{each.kind}:</em> {escape(each.message)}</li>" for each in found.findings)
    source = found.study.source
    assert source.y is not None
    # The two parts of a complex channel share its name.
    outputs, inputs = (
        ", ".join(dict.fromkeys(each.signal.channel_names or [each.signal.name]))
        for each in (source.y, source.x)
    )
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(f"{outputs} from {inputs}"),
        verdict=found.verdict,
        conclusion=escape(f"{found.conclusion} {found.error_words()}"),
        findings="\n".join(findings) or "<li>Nothing misleading was found.</li>",
        candidates=_table(candidates, heading),
        measure=DEVIANCE if subject.system.link else NMSE,
        recording=_table(recording or [("samples", f"{runs.count(found.study.source.known):,}")]),
        kind=type(model).__name__,
        summary=_table(model.summary().rows),
        figures=figures,
        settings=_table(settings),
        version=vk.__version__,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _table(rows: Iterable[Sequence[str]], heading: Sequence[str] = ()) -> str:
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in heading)] if heading else []
    for label, *cells in rows:
        lines.append(f"<th>{escape(label)}</th>" + "".join(f"<td>{escape(c)}</td>" for c in cells))
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"
