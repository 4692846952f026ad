"""`volterrakit fit`: from a recording to a verdict, a model's file and its report."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

import volterrakit as vk
from volterrakit.analysis.identification.result import Identification, percent
from volterrakit.cli.channels import check_destinations
from volterrakit.cli.choices import Choices, Source
from volterrakit.cli.models import build_model
from volterrakit.cli.pair import Pair
from volterrakit.cli.score import error_figures, error_rows, score_pair
from volterrakit.system.summary import tabulate


def run_fit(
    source: Source,
    test: Source | None,
    choices: Choices,
    save: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    read = [path for each in (source, test) if each for path in (each.file, each.output_file)]
    check_destinations({"--save": save, "--report": report}, read)
    pair = Pair.read(source)
    test_pair = test and Pair.read(test)
    found = _identified(pair, choices)
    if save:
        found.model.save(save)
    figures = _figures(found, pair)
    rows = pair.describe()
    rows += [("held out", f"{found.n_held_out:,}")] * bool(found.n_held_out)
    if test_pair:
        errors, linear = (score_pair(model, test_pair) for model in (found.model, found.linear))
        figures |= error_figures(errors, "test_") | error_figures(linear, "linear_test_")
        rows += [("test file", test_pair.source.file.name)]
        rows += [(f"test {label}", value) for label, value in error_rows(found.model, errors)]
        rows += [("test, linear model", ", ".join(map(percent, linear.nmse)))]
    if report:
        vk.plot.report(found, report, rate=pair.rate, recording=rows)
    text = "\n\n".join([tabulate("Recording", rows), found.model.summary(), found.summary()])
    typer.echo(json.dumps(figures, indent=2) if as_json else text)


def _identified(pair: Pair, choices: Choices) -> Identification:
    n_held = round(choices.holdout * len(pair.x))
    delay = choices.samples_late
    n_fitted = len(pair.x) - n_held
    missing = "skip" if pair.source.skip_missing else "raise"
    if n_fitted < 2 or (choices.holdout and n_held < 2):
        raise ValueError(
            f"--holdout {choices.holdout} leaves {n_fitted:,} sample(s) to fit and {n_held:,} to "
            "score, which is too few. Use a longer recording, or another share."
        )
    if isinstance(delay, int) and abs(delay) >= n_fitted:
        raise ValueError(f"--delay counts samples, and there are only {n_fitted:,} to fit.")
    for channels in pair.x, pair.y:
        channels.check_varies("in the samples to be fitted")
    own: dict[str, Any] = {"holdout": choices.holdout, "refit": choices.refit}
    if (model := build_model(choices, missing, pair.is_complex)) is None:
        # A choice needs held-out samples. Without a share, the refit gives the model all of them.
        own = (own if choices.holdout else {}) | {"delay": delay}
    return vk.identify(
        pair.x, pair.y, model=model, effort=str(choices.effort), missing=missing, **own
    )


def _figures(found: Identification, pair: Pair) -> dict[str, Any]:
    model = getattr(found.model, "model_", found.model)
    outputs = pair.y.columns
    delays = model.system_.dead_times
    return {
        "inputs": pair.x.columns,
        "output": outputs[0] if len(outputs) == 1 else outputs,
        "rate": pair.rate,
        "model": found.winner.family,
        "verdict": found.verdict,
        "findings": list(map(asdict, found.findings)),
        "n_samples": len(pair.x),
        "n_holdout": found.n_held_out,
        "n_rows": model.n_rows_,
        "n_parameters": model.n_parameters_,
        "delay": delays[0] if len(delays) == 1 else delays,
        "orders": getattr(model, "orders_", None),
        "train_nmse": found.winner.train_nmse,
        "holdout_nmse": found.nmse,
        "holdout_rms": found.rms,
        "linear_train_nmse": found.baseline.train_nmse,
        "linear_holdout_nmse": found.linear_nmse,
        "candidates": [
            {"model": each.family, "n_parameters": each.n_parameters, "holdout_nmse": each.nmse}
            for each in found.candidates
        ],
    }
