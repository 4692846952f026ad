"""`volterrakit fit`: from a recording to a scored model, its file and its report."""

import json
from pathlib import Path
from typing import Any

import typer

from volterrakit.cli.channels import Channels, check_destinations, check_lengths
from volterrakit.cli.choices import Choices
from volterrakit.cli.delay import find_delays
from volterrakit.cli.models import build_models
from volterrakit.cli.outcome import Outcome, Scored
from volterrakit.recordings.reading import Recording, read_recording
from volterrakit.system.summary import tabulate


def run_fit(
    file: Path,
    inputs: list[str],
    output: str,
    output_file: Path | None,
    choices: Choices,
    skip_missing: bool,
    save: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    check_destinations({"--save": save, "--report": report}, [file, output_file])
    first = read_recording(file)
    second = first if output_file is None else read_recording(output_file)
    rate = _common_rate(first, second, choices.rate)
    x, y = Channels.choose(first, inputs), Channels.choose(second, [output])
    split = _check_pair(x, y, choices.holdout, skip_missing)

    x_train, y_train = x.window(0, split), y.window(0, split)
    if choices.delay is None:
        delays = find_delays(x_train, y_train, choices)
    elif choices.delay >= split:
        raise ValueError(f"--delay counts samples, and there are only {split:,} to fit.")
    else:
        delays = [choices.delay] * len(inputs)

    def scored(model: Any) -> Scored:
        model.fit(x_train, y_train)
        holdout_nmse = _holdout_nmse(model, x, y, split) if split < len(x) else None
        return Scored(model, model.system_.outputs[0].nmse, holdout_nmse)

    chosen, linear = map(scored, build_models(choices, delays, skip_missing))
    outcome = Outcome(file, output_file or file, x, y, rate, split, chosen, linear)
    if save:
        chosen.model.save(save)
    if report:
        from volterrakit.cli.report import write_report

        write_report(outcome, report)
    typer.echo(json.dumps(outcome.figures(), indent=2) if as_json else _as_text(outcome))


def _common_rate(first: Recording, second: Recording, given: float | None) -> float | None:
    if first.rate and second.rate and first.rate != second.rate:
        raise ValueError(
            f"The input is sampled at {first.rate:,.10g} Hz, but the output at "
            f"{second.rate:,.10g} Hz. Resample one of them."
        )
    return given or first.rate or second.rate


def _check_pair(x: Channels, y: Channels, holdout: float, skip_missing: bool) -> int:
    """Refuses channels that cannot be fitted and scored. Returns the first held-out row."""
    if any(signal is y.signals[0] for signal in x.signals):
        raise ValueError(f"The channel {y.columns[0]!r} is both an input and the output.")
    check_lengths(x.columns[0], len(x), y.columns[0], len(y))
    split = len(x) - round(holdout * len(x))
    if split < 2 or (holdout and len(x) - split < 2):
        raise ValueError(
            f"--holdout {holdout} leaves {split:,} sample(s) to fit and {len(x) - split:,} to "
            "score, which is too few. Use a longer recording, or another share."
        )
    for channels in (x, y):
        channels.check_values(skip_missing)
        channels.window(0, split).check_varies(f"in the {split:,} samples to be fitted")
    if holdout:
        y.window(split, None).check_varies("in the held-out samples. Change --holdout")
    return split


def _holdout_nmse(model: Any, x: Channels, y: Channels, split: int) -> float:
    try:
        return 1 - model.score(x.window(split, None), y.window(split, None), x.window(0, split))
    except ValueError as error:
        # The values were checked, so only a lack of rows is left to refuse.
        raise ValueError("Gaps leave no held-out sample to score. Change --holdout.") from error


def _as_text(outcome: Outcome) -> str:
    errors = "\n".join(f"{a:12}{b:>10}{c:>12}" for a, b, c in outcome.error_rows())
    recording = tabulate("Recording", outcome.recording_rows())
    return "\n\n".join([recording, outcome.chosen.model.summary(), errors, outcome.verdict()])
