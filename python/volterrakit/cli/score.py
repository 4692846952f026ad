"""`volterrakit score`: a saved model's error on a recording."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from volterrakit.analysis.identification.result import percent
from volterrakit.base.work import Work
from volterrakit.cli.channels import check_order
from volterrakit.cli.choices import Source
from volterrakit.cli.pair import Pair
from volterrakit.estimators.loading import load
from volterrakit.system.scores import Errors
from volterrakit.system.summary import Row, tabulate


def run_score(saved: Path, source: Source, as_json: bool) -> None:
    model = load(saved)
    pair = Pair.read(source)
    errors = score_pair(model, pair)
    if as_json:
        figures = {"outputs": pair.y.columns, "n_samples": len(pair.x)}
        typer.echo(json.dumps(figures | error_figures(errors), indent=2))
    else:
        typer.echo(tabulate("Score", pair.describe() + error_rows(model, errors)))


def score_pair(model: Any, pair: Pair) -> Errors:
    system = model.system_
    check_order("--input", pair.x.columns, system.input_names, system.n_inputs)
    check_order("--output", pair.y.columns, system.output_names, system.n_outputs)
    pair.y.check_varies("in the samples to be scored")
    x, y = (replace(channels, columns=()) for channels in (pair.x, pair.y))
    samples = system.check_pair(x, y, None, model)
    return system.errors(samples, pair.source.skip_missing, Work(progress="auto"))


def error_figures(errors: Errors, prefix: str = "") -> dict[str, Any]:
    """A number for one output, and a list for several."""
    figures = {"nmse": errors.nmse, "rms": errors.rms}
    return {prefix + name: values.squeeze().tolist() for name, values in figures.items()}


def error_rows(model: Any, errors: Errors) -> list[Row]:
    return [
        ("deviance left" if model.system_.link else "NMSE", ", ".join(map(percent, errors.nmse))),
        ("RMS error", ", ".join(f"{each:.3g}" for each in errors.rms)),
    ]
