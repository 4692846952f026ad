"""Predicting records of any length, block by block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from volterrakit.arguments import Floats
from volterrakit.model.fitted import Fitted, Setting
from volterrakit.signals import runs as rows
from volterrakit.signals.arrays import Signal, as_signal, check_names
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Piece, Samples, delay, run_job
from volterrakit.signals.survey import find_gaps, survey
from volterrakit.signals.timeline import Locator
from volterrakit.work import Work

T = TypeVar("T")


def as_input(x: Any, setting: Setting, owner: Any) -> Signal:
    """`x`, if it has the channels that the model was fitted on."""
    signal = as_signal("x", x)
    check_channels(signal, setting.n_inputs, setting.input_names, owner)
    return signal


def check_channels(x: Signal, count: int, names: tuple[str, ...] | None, owner: Any) -> None:
    if x.n_channels != count:
        # The wording is scikit-learn's, whose checks look for it.
        raise ValueError(
            f"X has {x.n_channels} features, but {type(owner).__name__} is expecting {count} "
            f"features as input. Reshape your data to (n_samples, {count}).{x.transpose_hint()}"
        )
    check_names(x.name, x.channel_names, names)


def predict_piece(fitted: Fitted, piece: Piece, out: Floats | None = None) -> Floats:
    """`(n, n_outputs)` predictions from the piece's first used row to its end."""
    if out is None:
        out = np.empty((len(piece.x) - piece.runs[0, 0], fitted.setting.n_outputs))
    fitted.predictor.predict(piece.x, out, piece.threads)
    return out


def predict_rows(fitted: Fitted, piece: Piece) -> tuple[Floats, Floats]:
    """The outputs at the piece's used rows, and the predictions there."""
    used = rows.indices(piece.runs)
    return piece.y[used], predict_piece(fitted, piece)[used - used[0]]


def gather_predicted(
    fitted: Fitted, samples: Samples, job: Callable[[Piece], T], runs: Runs, work: Work, label: str
) -> T:
    """`Samples.gather` for a job that predicts, with the depth and the cost that this takes."""
    depth, cost = fitted.setting.front.filters.depth, fitted.predictor.cost
    return samples.gather(job, [runs], work, label, depth=depth, cost=cost)[0]


@dataclass(frozen=True)
class _CheckedPrediction:
    fitted: Fitted
    locator: Locator
    known: Runs
    skip_missing: bool
    flat: bool = False
    out: Floats | None = None

    def __call__(self, piece: Piece) -> Floats:
        read = rows.clip(self.known, piece.start, piece.start + len(piece.x)) - piece.start
        find_gaps(piece.x, read, piece.start, self.locator, self.skip_missing)
        if self.out is None:
            values = predict_piece(self.fitted, piece)
            return values[:, 0] if self.flat else values
        target = self.out[piece.start + piece.runs[0, 0] : piece.start + len(piece.x)]
        return predict_piece(self.fitted, piece, target)


def predict(fitted: Fitted, samples: Samples, out: Any, skip_missing: bool, work: Work) -> Any:
    setting, signal = fitted.setting, samples.x.signal
    channels = () if setting.flat_output else (setting.n_outputs,)
    shapes = [(length, *channels) for length in signal.lengths]
    check = (fitted, samples.x.locator, samples.known, skip_missing)
    if out is not None:
        results = _check_out(out, shapes, signal)
        if len(samples.known):
            # Bad input is refused before anything is written.
            survey(samples, skip_missing, work)
        _write_records(_CheckedPrediction(*check, setting.flat_output), samples, results, work)
    elif samples.is_lazy:
        results = _lazy_records(_CheckedPrediction(*check, setting.flat_output), samples, channels)
    else:
        joined = np.empty((samples.x.records[-1, 1], setting.n_outputs))
        job, runs = _CheckedPrediction(*check, out=joined), rows.as_runs(samples.x.records)
        if len(runs):
            gather_predicted(fitted, samples, lambda p: len(job(p)), runs, work, "predicting")
        pairs = zip(samples.x.records, shapes, strict=True)
        results = [joined[start:end].reshape(shape) for (start, end), shape in pairs]
    return results if signal.is_list else results[0]


def _record_calls(job: _CheckedPrediction, samples: Samples, record: int, threads: int) -> Any:
    depth = job.fitted.setting.front.filters.depth
    size = samples.block_rows(depth, job.fitted.predictor.cost)
    return samples.calls(job, rows.as_runs(samples.x.records[record]), depth, size, threads)


def _write_records(job: _CheckedPrediction, samples: Samples, outs: list[Any], work: Work) -> None:
    with work.stage("predicting", rows.count(samples.x.records)) as advance:
        for record, out in enumerate(outs):
            for block, call in _record_calls(job, samples, record, work.threads):
                start, end = (block[0] - samples.x.records[record, 0]).tolist()
                out[start:end] = delay(call).compute() if samples.is_lazy else run_job(*call)
                advance(end - start)


def _lazy_records(
    job: _CheckedPrediction, samples: Samples, channels: tuple[int, ...]
) -> list[Any]:
    import dask.array as da

    def lazy(record: int) -> Any:
        chunks = [
            da.from_delayed(delay(call), (rows.count(block), *channels), np.float64)
            for block, call in _record_calls(job, samples, record, 1)
        ]
        return da.concatenate(chunks) if chunks else da.empty((0, *channels))

    return [lazy(record) for record in range(len(samples.x.records))]


def _check_out(out: Any, shapes: list[tuple[int, ...]], x: Signal) -> list[Any]:
    outs = list(out) if x.is_list and isinstance(out, list | tuple) else [out]
    found = [getattr(each, "shape", None) for each in outs]
    if found != shapes:
        wanted = f"a list of arrays of shapes {shapes}" if x.is_list else f"of shape {shapes[0]}"
        raise ValueError(f"out must be {wanted}, but has {found if x.is_list else found[0]}.")
    for each, record in zip(outs, x.records, strict=True):
        if each.dtype.kind != "f":
            raise TypeError(f"out must hold floats, but holds {each.dtype}.")
        in_memory = isinstance(each, np.ndarray) and isinstance(record, np.ndarray)
        if each is record or (in_memory and np.shares_memory(each, record)):
            raise ValueError("out overlaps x, which predict still has to read. Use another array.")
        if isinstance(each, np.ndarray) and not each.flags.writeable:
            raise ValueError("out is read-only. Open it for writing.")
    return outs
