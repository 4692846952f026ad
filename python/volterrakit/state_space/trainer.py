"""From samples to a state-space system: the searches, the last steps, and the user's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn
from volterrakit.base.work import BRIEF_WORK, Work
from volterrakit.bases.recursive import Laguerre
from volterrakit.fitting.basis_search import MARGINS, BasisConstraints
from volterrakit.fitting.finishing import with_levels
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.onset import find_onsets
from volterrakit.fitting.options import Options, WarmStart
from volterrakit.fitting.poles import slowest_pole
from volterrakit.fitting.preparation import prepare_training
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Samples
from volterrakit.state_space.batch import (
    SEARCH_ROWS,
    START_ROWS,
    Batch,
    Differencing,
    mean_square,
    scoring_batch,
    split_rows,
)
from volterrakit.state_space.objective import BatchFit, descend_on_all_rows
from volterrakit.state_space.search import (
    FAR_BEHIND,
    LINEAR_TIE,
    POLISH_STEPS,
    TOLERANCE,
    WHITE,
    LoopSizes,
    ScoredFit,
    StateSpaceSearch,
    is_stable,
)
from volterrakit.system.feedback.dynamics import Dynamics
from volterrakit.system.feedback.kernels import impulse_responses
from volterrakit.system.feedback.system import StateSpaceSystem
from volterrakit.system.series import summarise

# A record with fewer independent rows than this for each parameter gets a committee.
SCARCE = 20.0
# A short record, and the share of the usual work that a search of it may take.
SHORT_ROWS, SHORT_EFFORT = SEARCH_ROWS // 4, 0.15
# A fit that is granted less of its usual work than this forms no committee.
COMMITTEE_EFFORT = 0.25
# A committee is compared on this many spliced rows. Their starting states assume this noise.
SPLICED_ROWS, N_SPLICES, START_NOISE = 5000, 16, 0.01
# With the sizes given there is less to decide, so a long record's search sees only this many rows.
FIXED_ROWS = 6000
LEAST_ROWS = 10
# A drift must lower the error by this factor.
DRIFT_GAIN = 2.0
# An onset up to this many samples late is left to the states.
SHORT_ONSET = 8
# The basis of the pilots that look for glitches and levels.
PILOT_FUNCTIONS = 8
# The slowest time constant must fit this many times into the recording.
TIME_CONSTANTS = 4
# The most lags in a kernel, unless more are asked for.
MOST_LAGS = 1000


@dataclass(frozen=True, eq=False)
class TrainedLoop:
    """A network of the differenced outputs, with what was found along with it."""

    differencing: Differencing
    dynamics: Dynamics
    losses: tuple[float, ...]
    noise: float
    levels: Levels | None

    @property
    def output_noise(self) -> float:
        """`noise` in the inner units of the outputs themselves."""
        return float(self.noise * self.differencing.scales.min() ** 2)

    def trace(self, batch: Batch) -> tuple[Floats, Floats]:
        """As `Batch.trace`, for the outputs themselves."""
        dynamics = self.differencing.summed(self.dynamics)
        return batch.trace(dynamics, batch.starts(dynamics, self.output_noise, START_ROWS))

    def record_error(self, training: Training) -> float:
        levelled = subtract_levels(replace(training, levels=self.levels))
        return mean_square(self.trace(Batch.sampled(levelled, n_stretches=1))[0])


@dataclass(eq=False)
class StateSpaceTrainer:
    sizes: LoopSizes
    seed: int
    work: Work
    warm_start: WarmStart
    # Reports a step to the progress bar.
    _advance: Callable[[float], None] = field(init=False)

    def train(self, samples: Samples, options: Options) -> tuple[StateSpaceSystem, Training]:
        with self.work.stage("growing the network") as self._advance:
            training = self._prepared(samples, options)
            if self.warm_start.start:
                return _finished(training, self._resumed(training, self.warm_start.start), True)
            plain = Differencing(np.zeros(samples.n_outputs, bool), np.ones(samples.n_outputs))
            loop = self._grown(training, plain)
            unlevelled = replace(training, levels=None)
            if differencing := Differencing.of_wandering(Batch.sampled(unlevelled, n_stretches=1)):
                rival = self._grown(unlevelled, differencing)
                # A stable model must be clearly worse, since a sum never forgets an error.
                if 2 * rival.record_error(training) < loop.record_error(training):
                    loop = rival
        return _finished(training, loop, False)

    def _resumed(self, training: Training, start: StateSpaceSystem) -> TrainedLoop:
        differencing = Differencing(start.dynamics.integrates, np.ones(start.n_outputs))
        dynamics = _converted(start, training)
        noise = start.noise
        levels = None if differencing.integrates.any() else training.levels
        if levels:
            search = self._search(training, scoring_batch(training, differencing))
            search.levels = levels
            starts = search.objective.batch.starts(dynamics, noise, START_ROWS)
            best = search.relevelled(search.scored(BatchFit(dynamics, starts, (noise,))))
            dynamics = best.fit.dynamics
            levels = search.levels
        scale = float(np.mean(start.output_units.scale**2))
        return TrainedLoop(differencing, dynamics, tuple(start.loss_curve / scale), noise, levels)

    def _prepared(self, samples: Samples, options: Options) -> Training:
        """Without glitches, with levels, and with any long dead time added to the delay."""

        def prepare(delays: tuple[int, ...]) -> Training:
            basis = Laguerre([PILOT_FUNCTIONS, max(1, PILOT_FUNCTIONS // 2 // samples.n_inputs)])
            settings = replace(options, bases=(basis,) * samples.n_inputs, delays=delays)
            constraints = BasisConstraints(2, 2, is_rough=True)
            pilot = prepare_training(samples, settings, constraints, self.work)
            return pilot.with_filters(pilot.filters.single_taps())

        training = prepare(options.delays)
        if training.n_rows < LEAST_ROWS:
            raise ValueError(
                f"A state-space network needs at least {LEAST_ROWS} samples, "
                f"but has {training.n_rows}."
            )
        if self.warm_start.start:
            return training
        onsets = np.array([onset if onset > SHORT_ONSET else 0 for onset in find_onsets(training)])
        if not onsets.any():
            return training
        later = [options.delays + (onsets - margin).clip(0) for margin in MARGINS[::-1]]
        scores = {}
        for delays in dict.fromkeys([options.delays, *(tuple(d.tolist()) for d in later)]):
            filters = replace(training.filters, delays=delays)
            delayed = subtract_levels(training.with_filters(filters))
            search = self._search(delayed, Batch.sampled(delayed, SEARCH_ROWS // 2, 1))
            search.sizes = LoopSizes(self.sizes.n_states or 4, 0)
            scores[delays] = search.linear_models()[0].score
        # The shortest of equals cuts nothing off.
        least = min(scores.values())
        best = next(delays for delays, score in scores.items() if score <= least + LINEAR_TIE)
        return training if best == options.delays else prepare(best)

    def _search(
        self, training: Training, whole: Batch, fold: int = 0, effort: float = 1.0
    ) -> StateSpaceSearch:
        spans, held = split_rows(whole, fold, FIXED_ROWS if self.sizes.is_fixed else SEARCH_ROWS)
        slowest = _pole_limit(training)
        rests = _resting_inputs(training)
        rng = np.random.default_rng([self.seed, fold])
        return StateSpaceSearch(
            whole, spans, held, self.sizes, slowest, rests, rng, self.work, self._advance, effort
        )

    def _grown(self, training: Training, differencing: Differencing) -> TrainedLoop:
        whole = scoring_batch(training, differencing)
        is_short = len(whole) <= SHORT_ROWS
        # More rows can show more, so they earn a longer search.
        effort = SHORT_EFFORT if is_short else max(1.0, len(whole) / (2 * SEARCH_ROWS))
        search = self._search(training, whole, effort=effort * self.warm_start.effort)
        search.levels = training.levels
        search.rival = np.inf if differencing.integrates.any() else self.warm_start.rival
        best = search.run()
        levels = search.levels
        if levels and levels.degree:
            # The pilot may have taken a slow response for drift, which this network can do without.
            assert levels.coefs is not None
            constants = Levels(levels.records, 0, levels.coefs[:, :1])
            steady = replace(training, levels=constants if len(levels.records) > 1 else None)
            driftless = replace(search, whole=scoring_batch(steady, differencing))
            error = driftless.descend(best.fit, POLISH_STEPS).losses[-1]
            if error < DRIFT_GAIN * best.fit.losses[-1]:
                return self._grown(steady, differencing)
        best = search.restart_larger(best) if search.effort > 2 else best
        whole = search.whole
        n_independent = whole.y.size * best.fit.losses[-1] / best.noise
        n_enough = min(SCARCE * best.fit.dynamics.n_parameters, whole.y.size / WHITE)
        is_scarce = is_short and n_independent < n_enough
        is_affordable = self.warm_start.effort >= COMMITTEE_EFFORT
        is_hopeful = best.held_error < FAR_BEHIND * search.rival
        if is_scarce and is_affordable and is_hopeful and self.sizes.n_units != 0:
            best = self._by_committee(training, whole, best)
        elif len(whole) == rows.count(search.spans):
            # The held-out rows join in.
            objective = replace(search.objective, batch=whole.take(search.spans))
            last = search.scored(search.descend(best.fit, POLISH_STEPS, objective, TOLERANCE / 10))
            best = last if last.score < best.score + LINEAR_TIE else best
        fit = best.fit
        return TrainedLoop(differencing, fit.dynamics, fit.losses, best.noise, search.levels)

    def _by_committee(self, training: Training, whole: Batch, first: ScoredFit) -> ScoredFit:
        """Single searches of a short record scatter, so one network follows the median of five.

        Of the members and of one fitted to their median, it is the one that is nearest that median.
        """
        effort = SHORT_EFFORT * self.warm_start.effort

        def search_fold(fold: int) -> ScoredFit:
            return self._search(training, whole, fold, effort).run()

        members = [first, *self.work.map(BRIEF_WORK / 2, search_fold, range(1, N_FOLDS))]
        networks = [member.fit.dynamics for member in members]
        rng = np.random.default_rng(self.seed)
        record, scatter = median_record(networks, whole, rng)
        check = median_record(networks, whole, rng)[0].cut(SPLICED_ROWS // N_SPLICES)
        student = self._search(training, record, effort=2 * effort)
        student.floor = scatter / 20 + 1e-12
        noise = float(np.median([member.noise for member in members]))

        def distance(member: ScoredFit) -> float:
            dynamics = member.fit.dynamics
            starts = check.starts(dynamics, START_NOISE, START_ROWS)
            return mean_square(check.errors(dynamics, starts))

        return min(*members, replace(student.run(), noise=noise), key=distance)


def median_record(
    members: Sequence[Dynamics], batch: Batch, rng: np.random.Generator
) -> tuple[Batch, float]:
    """An input spliced from the batch's, with the members' median output; and their scatter."""
    length = min(SPLICED_ROWS // N_SPLICES, len(batch) // 2 + 1)
    firsts = rng.integers(len(batch) - length + 1, size=SPLICED_ROWS // length)
    x = np.vstack([batch.v, batch.v[np.add.outer(firsts, np.arange(length)).ravel()]])
    # Each member's starting state is forgotten in a first pass over the end of the input.
    outputs = np.array([m.run(x, m.run(x[-1000:], np.zeros(m.n_states))[1])[0] for m in members])
    y = np.median(outputs, axis=0)
    scatter = float(np.median(np.mean((outputs - y) ** 2, axis=(1, 2))))
    return Batch(x, y, np.arange(len(x)), batch.threads, bounds=[0, len(x)]), scatter


def _pole_limit(training: Training) -> float:
    return 1 - min(0.02, max(TIME_CONSTANTS / training.n_rows, 1e-5))


def _resting_inputs(training: Training) -> Floats:
    """The input's mean, and zero if that lies in its range."""
    x = training.scan.x
    units = training.filters.units
    zero = np.where((x.low <= 0) & (x.high >= 0), -units.centre / units.scale, 0)
    return np.array([0 * zero, zero] if abs(zero).max() > 0.1 else [0 * zero])


def _converted(old: StateSpaceSystem, training: Training) -> Dynamics:
    """A trained network without its sums, in the units of another training."""
    dynamics = old.dynamics.without_sums()
    inputs = slice(dynamics.n_states, -1)
    before, now = old.filters.units, training.filters.units
    for linear in dynamics.linear_columns, dynamics.mix:
        linear[:, -1] += linear[:, inputs] @ ((now.centre - before.centre) / before.scale)
        linear[:, inputs] *= now.scale / before.scale
    before, now = old.output_units, training.output_units
    dynamics.output_rows[:] *= (before.scale / now.scale)[:, None]
    shifts = (before.centre - now.centre) / now.scale * ~old.dynamics.integrates
    dynamics.linear_columns[dynamics.n_states :, -1] += shifts
    return dynamics


def _finished(
    training: Training, loop: TrainedLoop, is_resumed: bool
) -> tuple[StateSpaceSystem, Training]:
    """After steps on all the rows, if the search saw only some and the result is still stable."""
    training = replace(training, levels=loop.levels)
    levelled = subtract_levels(training)
    batch = Batch.sampled(levelled)
    fitted = loop.differencing.apply(batch)
    if is_resumed or len(fitted) != rows.count(split_rows(fitted, 0)[0]):
        dynamics, losses = descend_on_all_rows(
            levelled, loop.differencing, loop.dynamics, loop.noise, _pole_limit(training)
        )
        if is_stable(dynamics, fitted.v, fitted.y, _resting_inputs(training)):
            loop = replace(loop, dynamics=dynamics, losses=(*loop.losses, *losses))
    return with_levels(_as_system(training, loop, batch), training), training


def _as_system(training: Training, loop: TrainedLoop, batch: Batch) -> StateSpaceSystem:
    errors, trace = loop.trace(batch)
    dynamics = loop.differencing.summed(loop.dynamics)
    filters = training.filters
    rest = dynamics.steady((filters.rest - filters.units.centre) / filters.units.scale)
    # A sum starts where it did in training.
    rest[dynamics.sums] = trace[0, dynamics.sums]
    scale = float(np.mean((training.output_units.scale * loop.differencing.scales) ** 2))
    powers = np.nanvar(batch.y, axis=0)
    nmse = [mean_square(errors[:, i]) / power if power else 0.0 for i, power in enumerate(powers)]
    # A pole at its limit would have gone on to be unstable.
    is_held_back = loop.dynamics.radius > _pole_limit(training) ** 1.01
    # Growth without limit looks like a drift beside a slow pole.
    has_drift = training.levels is not None and training.levels.degree > 0
    is_growing = has_drift and loop.dynamics.radius > slowest_pole(training)
    if is_growing or min(nmse) > (0.05 if is_held_back else 0.9):
        warn(
            "No stable model fits this recording well. Look for an output that drifts or grows "
            "without limit, or for an input that is missing.",
            ConvergenceWarning,
        )
    n_lags = _memory_lags(loop.dynamics)
    system = StateSpaceSystem(
        **training.facts(),
        dynamics=dynamics,
        quantiles=summarise(dynamics.unit_inputs(trace)),
        resting_state=rest,
        noise=loop.output_noise,
        n_lags=n_lags,
        loss_curve=scale * np.array(loop.losses),
        training_nmse=tuple(nmse),
    )
    if training.options.warmup is not None or training.options.from_rest:
        return system
    return replace(system, warmup=max(0, *system.filters.delays) + min(n_lags, training.warmup_cap))


def _memory_lags(dynamics: Dynamics) -> int:
    """The lags that hold all but 1e-6 of the energy of every linear path."""
    open_loop = dynamics.linearised(np.zeros(dynamics.n_units))
    paths = impulse_responses(open_loop, dynamics.n_states, MOST_LAGS)
    energies = np.delete(paths, dynamics.n_inputs, axis=2).reshape(MOST_LAGS, -1) ** 2
    tails = np.cumsum(energies[::-1], axis=0)[::-1]
    return max(2, int(np.count_nonzero((tails > 1e-6 * tails[0]).any(axis=1))))
