"""`volterrakit predict`: the inputs and a saved model's prediction, as CSV."""

import csv
import io
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from volterrakit.base.files import replacing
from volterrakit.cli.channels import Channels, check_destinations
from volterrakit.estimators.loading import load
from volterrakit.recordings.cells import is_value
from volterrakit.recordings.reading import read_recording
from volterrakit.system.system import System

# read_recording would take a file with one of these names for something other than text.
OTHER_FORMATS = {".mat", ".npy", ".npz", ".wav", ".xlsm", ".xlsx"}


def run_predict(
    saved: Path, file: Path, inputs: list[str], to: Path | None, skip_missing: bool
) -> None:
    check_destinations({"--to": to}, [saved, file])
    if to and to.suffix.lower() in OTHER_FORMATS:
        raise ValueError(f"--to writes CSV, not {to.suffix}. Name a .csv file.")
    model = load(saved)
    # A threshold keeps its signal settings in the model that it wraps.
    inner = getattr(model, "model_", model)
    if skip_missing:
        inner.set_params(missing="skip")
    x = Channels.choose(read_recording(file), inputs)
    _check_inputs(x.columns, model.system_)
    x.check_values(inner.missing == "skip")
    with replacing(to) if to else nullcontext(sys.stdout.buffer) as destination:
        for text in _table(model, x, model.system_.n_outputs):
            destination.write(text.encode(errors="replace"))
        destination.flush()


def _check_inputs(names: tuple[str, ...], system: System) -> None:
    """Another file may name its channels otherwise, but the model's own names must not move."""
    known = system.input_names or ()
    listed = f": {', '.join(map(repr, known))}" if known else ""
    if len(names) != system.n_inputs:
        raise ValueError(
            f"--input names {len(names)} channel(s), but the model has {system.n_inputs}{listed}."
        )
    if any(name in known and known.index(name) != i for i, name in enumerate(names)):
        raise ValueError(f"Give --input in the model's order{listed}.")


def _table(model: Any, x: Channels, n_outputs: int) -> Iterator[str]:
    outputs = ["prediction"] if n_outputs == 1 else [f"prediction{i + 1}" for i in range(n_outputs)]
    names = [f"input {name}" if name in outputs else _as_text(name) for name in x.columns]
    heading = io.StringIO()
    csv.writer(heading, lineterminator="\n").writerow(names + outputs)
    yield heading.getvalue()
    stream = model.stream()
    # %r gives the shortest digits that read back as the same float.
    row = ",".join(["%r"] * (len(names) + n_outputs)) + "\n"
    for _, block in x.blocks():
        values = np.column_stack([block, stream.process(block)])
        yield row * len(values) % tuple(values.ravel().tolist())


def _as_text(name: str) -> str:
    """A heading that no spreadsheet runs as a formula, and no reader takes for a sample."""
    words = "".join(c if c.isprintable() and c not in ";|" else " " for c in name).strip()
    return words if words[:1].isalpha() and not is_value(words) else f"input {words}"
