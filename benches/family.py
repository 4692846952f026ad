"""A wide family of simulated recordings, each drawn from its seed.

A case is a plant, a kind of input, a flaw, a noise and a length. It comes with a second recording
of the same kind, and with what that would be without any disturbance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.signal import butter, chirp, lfilter

from volterrakit.base.arguments import Floats

Generator = np.random.Generator
Filter = Callable[[Floats], Floats]
# Every record follows this many samples of its input, which no fit sees.
SETTLING = 1500
N_TEST = 4000


def _resonance(rng: Generator) -> Floats:
    pole = rng.uniform(0.85, 0.98) * np.exp(1j * rng.uniform(0.1, 2))
    return np.poly([pole, pole.conjugate()]).real


def _slow_plant(rng: Generator, n: int) -> tuple[Floats, Floats]:
    """Its time constant is from a twentieth to a third of the record."""
    slowest = min(n * rng.uniform(0.05, 0.33), SETTLING / 6)
    return np.r_[0, 1], np.poly(np.exp(-1 / np.array([slowest, slowest / 12])))


FILTERS: dict[str, Callable[[Generator, int], tuple[Floats, Floats]]] = {
    "low-pass": lambda rng, _: (np.ones(1), np.poly(rng.uniform(0.2, 0.9, 2))),
    "resonance": lambda rng, _: (np.ones(1), _resonance(rng)),
    "two resonances": lambda rng, _: (
        np.r_[1, 0, 0.5],
        np.convolve(_resonance(rng), _resonance(rng)),
    ),
    "fast and slow": lambda rng, _: (
        np.r_[1, -rng.uniform(0.8, 0.93)],
        np.poly([0.3, rng.uniform(0.95, 0.98)]),
    ),
    "rough": lambda rng, _: (rng.normal(size=rng.integers(3, 15)), np.ones(1)),
    "echo": lambda rng, _: (np.r_[0.3, np.zeros(rng.integers(15, 45)), 1], np.r_[1, -0.4]),
    "slow plant": _slow_plant,
}
# Each has its order, and acts on the filtered input, whose variance is 1.
CURVES: dict[str, tuple[int, Filter]] = {
    "linear": (1, lambda v: v),
    "weak square": (2, lambda v: v + 0.1 * v**2),
    "square, then filter": (2, lambda v: lfilter([0.5], [1, -0.5], v + 0.5 * v**2)),
    "square alone": (2, lambda v: v**2),
    "cube": (3, lambda v: v - 0.15 * v**3),
    "saturation": (3, np.tanh),
}
CURVE_SHARES = [0.35, 0.13, 0.13, 0.09, 0.1, 0.2]


def _slow_noise(rng: Generator, n: int, pole: float) -> Floats:
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=SETTLING + n))[SETTLING:]


def _steps(rng: Generator, n: int) -> Floats:
    """From rest, in about six steps."""
    lengths = rng.integers(n // 9, n // 4, 10)
    lengths[0] = n // 25
    return np.repeat(np.r_[0, rng.uniform(-1.7, 1.7, 9)], lengths)[:n]


def _burst(rng: Generator, n: int) -> Floats:
    return np.r_[np.zeros(n // 3), rng.normal(size=n // 4), np.zeros(n - n // 3 - n // 4)]


def _sweep(rng: Generator, n: int) -> Floats:
    return 1.4 * chirp(np.arange(n), 2 / n, n, 0.45, "logarithmic", rng.uniform(0, 360))


def _multisine(rng: Generator, n: int) -> Floats:
    period = np.fft.irfft(np.r_[0, np.exp(2j * np.pi * rng.random(n // 12)), np.zeros(n // 24)])
    return np.resize(period / period.std(), n)


# These go on before a record as they do in it.
STATIONARY: dict[str, Callable[[Generator, int], Floats]] = {
    "white": lambda rng, n: rng.normal(size=n),
    "slow": lambda rng, n: _slow_noise(rng, n, 0.9),
    "band": lambda rng, n: lfilter(*butter(4, 0.4), 1.6 * rng.normal(size=n)),
    "heavy tails": lambda rng, n: rng.standard_t(5, n) / 1.3,
    "pulses": lambda rng, n: 1.0 * (rng.random(n) < 0.03),
}
# Before these, the input rests at its first value.
FROM_REST: dict[str, Callable[[Generator, int], Floats]] = {
    "steps": _steps,
    "ramp": lambda rng, n: np.linspace(-1.7, 1.7, n) + 0.1 * rng.normal(size=n),
    "burst": _burst,
    "sweep": _sweep,
}
INPUTS = [*STATIONARY, *FROM_REST, "steps", "periodic"]
# Each has the finding that it earns.
FLAWS = {
    "none": "",
    "slow noise": "drift",
    "random walk": "drift",
    "ramp": "drift",
    "levels": "",
    "glitch": "outliers",
    "gaps": "",
}
FLAW_SHARES = [0.35, 0.25, 0.08, 0.08, 0.08, 0.08, 0.08]
SETUPS = ["one channel", "several channels", "several records", "closed loop", "no relation"]
SETUP_SHARES = [0.5, 0.17, 0.17, 0.08, 0.08]
ALWAYS_FAIR = {"narrow band"}


@dataclass(frozen=True)
class Recording:
    """Lists of records, each `(samples, channels)`."""

    x: list[Floats]
    y: list[Floats]
    # The input before each record, and the output with no disturbance.
    history: list[Floats]
    response: list[Floats]


@dataclass(frozen=True)
class Case:
    words: str
    # 0 where the output has nothing to do with the input.
    order: int
    dead_time: int
    training: Recording
    # The same, without its glitch, its ramp or its levels.
    cleaned: Recording
    test: Recording
    # The deviation of the white noise on each output.
    noise: Floats
    # The findings that it may get.
    findings: set[str]
    is_closed: bool = False

    @property
    def verdict(self) -> str:
        return ["unexplained", "linear", "nonlinear"][min(self.order, 2)]


def draw_case(seed: int) -> Case:
    rng = np.random.default_rng([7, seed])
    setup = rng.choice(SETUPS, p=SETUP_SHARES)
    n = int(rng.choice([300, 1000, 1000, 4000]))
    if setup == "closed loop":
        return _closed_loop(rng, max(n, 1000))
    shape = rng.choice(list(FILTERS))
    curve = rng.choice(list(CURVES), p=CURVE_SHARES)
    source = rng.choice(INPUTS)
    flaw = rng.choice(list(FLAWS), p=FLAW_SHARES)
    decibels = int(rng.choice([5, 20, 40]))
    dead_time = int(rng.choice([0, 0, 0, 3, 40]))
    n_inputs, n_outputs = rng.integers(1, 4, 2) if setup == "several channels" else (1, 1)
    n_records = int(rng.choice([3, 8])) if setup == "several records" or flaw == "levels" else 1
    n = max(n // n_records, 200)
    filters = [[FILTERS[shape](rng, n) for _ in range(n_inputs)] for _ in range(n_outputs)]

    def draw_inputs(count: int) -> list[Floats]:
        draws = ([_input(rng, source, n) for _ in range(n_inputs)] for _ in range(count))
        return list(map(np.column_stack, draws))

    def filtered(x: Floats) -> Floats:
        late = np.pad(x, [(dead_time, 0), (0, 0)], "edge")[: len(x)]
        rows = ([lfilter(*path, u) for path, u in zip(row, late.T, strict=True)] for row in filters)
        return np.column_stack([np.sum(row, axis=0) for row in rows])

    inputs = draw_inputs(n_records)
    test_inputs = draw_inputs(max(n_records, N_TEST // n))
    gains = 1 / np.vstack([filtered(x)[SETTLING:] for x in test_inputs]).std(axis=0)

    def response(x: Floats) -> Floats:
        return np.column_stack([CURVES[curve][1](v) for v in (gains * filtered(x)).T])[SETTLING:]

    size = np.vstack(list(map(response, test_inputs))).std(axis=0)
    noise = size * 10 ** (-decibels / 20)
    is_related = setup != "no relation"

    def recorded(xs: list[Floats]) -> Recording:
        responses = [is_related * response(x) for x in xs]
        outputs = responses if is_related else list(map(response, draw_inputs(len(xs))))
        ys = [y + noise * _disturbance(rng, flaw, y.shape) for y in outputs]
        return Recording([x[SETTLING:] for x in xs], ys, [x[:SETTLING] for x in xs], responses)

    cleaned = recorded(inputs)
    if flaw == "gaps":
        for x in cleaned.x:
            x[rng.integers(n, size=1 + n // 500)] = np.nan
    test = _flawed(rng, recorded(test_inputs), "none" if flaw == "glitch" else flaw, size)
    findings = {FLAWS[flaw], "periodic" * (source == "periodic"), *ALWAYS_FAIR}
    if dead_time > 10 or shape == "echo":
        findings.add("delay")
    if not is_related:
        findings.add("drift")
    if source in ("sweep", "ramp") and n_records > 1:
        findings.add("periodic")
    words = (
        f"{setup} ({n_records} × {n}, {n_inputs} to {n_outputs}); {shape}; {curve}; {source}; "
        f"{flaw}; {decibels} dB; dead time {dead_time}"
    )
    order = CURVES[curve][0] * is_related
    training = _flawed(rng, cleaned, flaw, size)
    return Case(
        words, order, dead_time, training, cleaned, test, noise if is_related else size, findings
    )


def _input(rng: Generator, source: str, n: int) -> Floats:
    """With the samples before the record."""
    if source in STATIONARY:
        return STATIONARY[source](rng, SETTLING + n)
    if source == "periodic":
        x = _multisine(rng, n)
        return np.resize(x[: 2 * (n // 12 + n // 24)], SETTLING + n)
    return np.pad(FROM_REST[source](rng, n), (SETTLING, 0), "edge")


def _disturbance(rng: Generator, flaw: str, shape: tuple[int, ...]) -> Floats:
    """In units of the white noise."""
    noise = rng.normal(size=shape)
    if flaw == "slow noise":
        noise += 2 * np.column_stack([_slow_noise(rng, shape[0], 0.97) for _ in range(shape[1])])
    if flaw == "random walk":
        noise += 4 * np.cumsum(rng.normal(size=shape), axis=0) / np.sqrt(shape[0])
    return noise


def _flawed(rng: Generator, clean: Recording, flaw: str, size: Floats) -> Recording:
    xs = [x.copy() for x in clean.x]
    ys = [y.copy() for y in clean.y]
    levels = (
        3 * size * rng.normal(size=(len(ys), len(size)))
        if flaw == "levels"
        else np.zeros((len(ys), 1))
    )
    for y, level in zip(ys, levels - levels.mean(axis=0), strict=True):
        if flaw == "ramp":
            y += np.outer(np.linspace(-2, 2, len(y)), size)
        y += level
    if flaw == "glitch":
        struck = (xs, ys)[rng.integers(2)][0]
        struck[rng.integers(len(struck)), 0] += 100 * struck[:, 0].std()
    return Recording(xs, ys, clean.history, clean.response)


def _closed_loop(rng: Generator, n: int) -> Case:
    """A linear plant under PI control, with steps of its set point. It is tested in open loop."""
    poles = rng.uniform([0.7, 0.1], [0.96, 0.6])
    a = np.poly(poles)
    b = np.r_[0, a.sum()]
    gain = rng.uniform(0.3, 1)
    # The controller is r / s.
    r = gain * np.r_[1.05, -1]
    s = np.r_[1, -1]
    loop = np.convolve(a, s) + np.r_[np.convolve(b, r), 0]
    noise = 10 ** (-rng.choice([20, 40]) / 20)

    def disturbance(count: int) -> Floats:
        return noise * rng.normal(size=count) + 0.2 * _slow_noise(rng, count, 0.97)

    def recording(x: Floats, y: Floats) -> Recording:
        parts = x[SETTLING:], y[SETTLING:], x[:SETTLING], lfilter(b, a, x)[SETTLING:]
        return Recording(*([part[:, None]] for part in parts))

    wanted = np.repeat(rng.normal(size=SETTLING + n), 60)[: SETTLING + n]
    disturbed = disturbance(SETTLING + n)
    x = lfilter(np.convolve(a, r), loop, wanted - disturbed)
    training = recording(x, lfilter(b, a, x) + disturbed)
    x = np.repeat(rng.normal(size=SETTLING + N_TEST), 30)[: SETTLING + N_TEST]
    test = recording(x, lfilter(b, a, x) + disturbance(len(x)))
    words = f"closed loop ({n}); poles {poles.round(2)}; noise {noise}"
    findings = {"feedback", "drift", *ALWAYS_FAIR}
    return Case(words, 1, 0, training, training, test, np.array([noise]), findings, True)
