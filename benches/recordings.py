"""The public recordings: where each is, how it is split, and how its error is measured."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat, wavfile

import volterrakit as vk

Signal = NDArray[Any]


@dataclass(frozen=True)
class Split:
    """Each signal is one record, or an array of (records, samples, channels)."""

    x: Signal
    y: Signal
    x_test: Signal
    y_test: Signal


@dataclass(frozen=True)
class Benchmark:
    """
    Attributes
    ----------
    file : the name by which the recording is found.
    measure : "rms" and "nmse" are means over the outputs. "deviance" is the share that is left.
    start : what comes before a test record: nothing that is known, the training record, or itself.
    n_skipped : the first samples of a test record, which may set the state and are not scored.
    """

    name: str
    file: str
    read: Callable[[Path], Split]
    measure: Literal["rms", "nmse", "deviance"]
    start: Literal["unknown", "training", "periodic"]
    unit: str = "%"
    unit_factor: float = 100
    n_skipped: int = 50
    published: str = ""


def _last_fifth(x: Signal, y: Signal) -> Split:
    cut = int(0.8 * len(x))
    return Split(x[:cut], y[:cut], x[cut:], y[cut:])


def _npz(path: Path) -> Split:
    with np.load(path) as file:
        signals = [file[name] for name in ("u_train", "y_train", "u_test", "y_test")]
    return Split(*(signal.astype(np.result_type(signal, float)) for signal in signals))


def _circuit(path: Path) -> Split:
    file = loadmat(path, squeeze_me=True)
    x, y = file["uBenchMark"], file["yBenchMark"]
    train, test = slice(5200, 105_200), slice(105_200, 184_000)
    return Split(x[train], y[train], x[test], y[test])


def _tanks(path: Path) -> Split:
    file = loadmat(path, squeeze_me=True)
    return Split(file["uEst"], file["yEst"], file["uVal"], file["yVal"])


def _buck_converter(path: Path) -> Split:
    train = np.genfromtxt(path, delimiter=",", names=True)
    test = np.genfromtxt(path.with_name("test.csv"), delimiter=",", names=True)
    return Split(train["input"], train["y"], test["input"], test["y"])


def _diode_clipper(path: Path) -> Split:
    x, y = (wavfile.read(file)[1] / 2**15 for file in (path, path.with_name("output.wav")))
    return _last_fifth(x, y)


def _one_heater(path: Path) -> Split:
    table = np.loadtxt(path, delimiter=",")
    return _last_fifth(table[:, 1], table[:, 2])


def _two_heaters(path: Path) -> Split:
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return _last_fifth(table[:, 1:3], table[:, 3:5])


def _grasshopper(path: Path) -> Split:
    """The log of the sound's envelope, and the spikes, in bins of 1 ms."""
    sound = np.log(np.loadtxt(path)[:, 1].reshape(-1, 20).mean(axis=1))
    times = np.loadtxt(path.with_name("grasshopper_spike_times1.txt")) / 1e6
    return _last_fifth(sound, vk.bin_spikes(times, 1000, len(sound)))


def _plant(name: str, file: str) -> Benchmark:
    return Benchmark(name, file, _npz, "nmse", "training")


CIRCUIT = Benchmark(
    "Wiener–Hammerstein circuit",
    "WienerHammerBenchMark.mat",
    _circuit,
    "rms",
    "unknown",
    unit=" mV",
    unit_factor=1000,
    published="0.241 mV",
)
MIRROR = Benchmark(
    "steering mirror",
    "first_periods.npz",
    _npz,
    "rms",
    "periodic",
    unit=" µm",
    unit_factor=1,
    n_skipped=100,
    published="0.129 µm",
)
TANKS = Benchmark(
    "cascaded tanks",
    "dataBenchmark.mat",
    _tanks,
    "rms",
    "unknown",
    unit=" V",
    unit_factor=1,
    published="0.221 V",
)
BENCHMARKS = [
    CIRCUIT,
    TANKS,
    Benchmark(
        "positioning system",
        "emps.npz",
        _npz,
        "rms",
        "unknown",
        unit=" mm",
        unit_factor=1000,
        n_skipped=20,
        published="4.61 mm",
    ),
    Benchmark("buck converter", "buck_converter/train.csv", _buck_converter, "nmse", "unknown"),
    Benchmark("diode clipper", "diode_clipper/input.wav", _diode_clipper, "nmse", "training"),
    Benchmark("power amplifier", "dpa_200mhz.npz", _npz, "nmse", "unknown"),
    Benchmark("grasshopper", "grasshopper_stimulus1.txt", _grasshopper, "deviance", "training"),
    Benchmark("one heater", "one_heater.csv", _one_heater, "rms", "training", " K", 1),
    Benchmark("two heaters", "two_heaters.csv", _two_heaters, "rms", "training", " K", 1),
    _plant("glass furnace", "glass_furnace.npz"),
    _plant("CD player's arm", "cd_arm.npz"),
    _plant("winding rig", "winding.npz"),
    _plant("steam generator", "steam_generator.npz"),
    _plant("DC generator", "generator.npz"),
    MIRROR,
]


def found_in(folder: Path) -> Iterator[tuple[Benchmark, Split]]:
    """Each benchmark whose file lies in `folder`, at any depth."""
    for benchmark in BENCHMARKS:
        path = next(folder.rglob(benchmark.file), None)
        if path is not None:
            yield benchmark, benchmark.read(path)


def read_split(folder: Path, benchmark: Benchmark) -> Split:
    for path in folder.rglob(benchmark.file):
        return benchmark.read(path)
    raise SystemExit(f"{folder} does not hold {benchmark.file}.")
