"""`volterrakit predict`: a saved model's prediction, as CSV, wav or npy."""

import math
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from volterrakit.base.files import naming_failures, replacing
from volterrakit.cli.channels import (
    BLOCK,
    Channels,
    check_destinations,
    check_model_rate,
    check_order,
    shared_timebase,
)
from volterrakit.cli.choices import Source
from volterrakit.estimators.adaptive import AdaptiveVolterraFilter
from volterrakit.estimators.loading import load
from volterrakit.recordings.reading import READERS, read_with_timebases
from volterrakit.recordings.writing import wav_rate, write_csv, write_npy, write_wav

# read_recording would take a CSV file with one of these names for something else.
OTHER_FORMATS = (READERS.keys() | {".gz"}) - {".npy", ".wav"}
# A prediction of more bytes than this waits on disk to be written.
IN_MEMORY = 2**27


def run_predict(saved: Path, source: Source, to: Path | None) -> None:
    """The source's outputs are the recorded spikes, if any."""
    check_destinations({"--to": to}, [saved, source.file])
    suffix = to.suffix.lower() if to else ""
    if suffix in OTHER_FORMATS:
        raise ValueError(f"--to writes .csv, .wav or .npy, not {suffix}.")
    model = load(saved)
    model = model.freeze() if isinstance(model, AdaptiveVolterraFilter) else model
    if bool(getattr(model, "spike_history", 0)) != bool(source.outputs):
        raise ValueError(
            "Only a model with a spike history takes --spikes."
            if source.outputs
            else "This model has a spike history. Name the recorded output with --spikes."
        )
    # A model of spikes keeps its signal settings in the model that it wraps.
    inner: Any = getattr(model, "model_", model)
    if source.skip_missing:
        inner.set_params(missing="skip")
    recording, timebases = read_with_timebases(source.file, source.rate, source.time_column)
    x = Channels.choose(recording, source.inputs)
    check_order("--input", x.columns, model.system_.input_names, model.system_.n_inputs)
    rate = shared_timebase(x, timebases).rate or recording.rate
    check_model_rate(source, rate, model.system_.rate, min(len(x), model.system_.n_rows))
    x.check_values(inner.missing == "skip")
    options = {"spikes": Channels.choose(recording, source.outputs)} if source.outputs else {}
    for channels in options.values():
        channels.check_values(inner.missing == "skip")
    hertz = wav_rate(rate or model.system_.rate) if suffix == ".wav" else 0
    with _predicted(model, x, to, **options) as y:
        if to and suffix == ".wav":
            write_wav(to, y, BLOCK, hertz)
        elif to and suffix == ".npy":
            write_npy(to, y, BLOCK)
        else:
            _write_table(x, y.reshape(len(y), -1), to)


@contextmanager
def _predicted(model: Any, x: Channels, to: Path | None, **options: Any) -> Iterator[np.ndarray]:
    """The prediction, sample for sample with `x`, which the model reads block by block."""
    system = model.system_
    shape = (len(x),) if system.flat_output else (len(x), system.n_outputs)
    n_bytes = system.dtype.itemsize * math.prod(shape)
    x = replace(x, columns=system.input_names or ())
    if n_bytes <= IN_MEMORY:
        y = np.empty(shape, system.dtype)
        model.predict(x, out=y, **options)
        yield y
        return
    folder = to.expanduser().parent if to else Path(tempfile.gettempdir())
    with naming_failures(to or folder), tempfile.TemporaryFile(dir=folder) as scratch:
        # A full disk raises an error here, but would kill the process through a memory map.
        scratch.writelines(bytes(BLOCK) for _ in range(0, n_bytes, BLOCK))
        scratch.flush()
        y = np.memmap(scratch, system.dtype, "r+", shape=shape)
        model.predict(x, out=y, **options)
        yield y


def _write_table(x: Channels, y: np.ndarray, to: Path | None) -> None:
    n_outputs = y.shape[1]
    outputs = ["prediction"] if n_outputs == 1 else [f"prediction{i + 1}" for i in range(n_outputs)]
    names = [f"input {name}" if name in outputs else name for name in x.columns]
    blocks = ([*block.T, *y[start : start + len(block)].T] for start, block in x.blocks())
    with replacing(to) if to else nullcontext(sys.stdout.buffer) as destination:
        write_csv(destination, names + outputs, blocks)
