"""From samples to a state-space system: the form of the disturbance, and the searches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from volterrakit.base.work import BRIEF_WORK, Work
from volterrakit.bases.recursive import Laguerre
from volterrakit.fitting.basis_search import MARGINS, BasisConstraints
from volterrakit.fitting.feedback import fed_back_in
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.onset import find_onsets
from volterrakit.fitting.options import Options, WarmStart
from volterrakit.fitting.preparation import prepare_training
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples
from volterrakit.state_space import moves
from volterrakit.state_space.assembly import TrainedLoop, assemble, pole_limit, resting_inputs
from volterrakit.state_space.batch import (
    N_STRETCHES,
    SEARCH_ROWS,
    START_ROWS,
    Batch,
    mean_square,
    split_rows,
    wanders,
)
from volterrakit.state_space.innovation import InnovationSearch
from volterrakit.state_space.objective import BatchFit, descend_on_all_rows
from volterrakit.state_space.search import (
    FAR_BEHIND,
    LINEAR_SIZES,
    LINEAR_TIE,
    MOST_AUTOCORRELATION_TIME,
    POLISH_STEPS,
    WHITE,
    LoopSizes,
    ScoredFit,
    StateSpaceSearch,
)
from volterrakit.state_space.stability import is_stable
from volterrakit.system.dynamics import Dynamics
from volterrakit.system.feedback.system import StateSpaceSystem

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
# A recording is clean if a simulation leaves under this share of its power.
CLEAN = 0.01
# A plant is not unstable if a stable simulation leaves under this share.
SIMULATED = 0.25
# An integrator's last fit is on one stretch of so many rows, after a search of this effort.
UNBROKEN_ROWS, INTEGRATING_EFFORT = 30_000, 0.3


@dataclass(eq=False)
class StateSpaceTrainer:
    sizes: LoopSizes
    # "auto", "output" or "innovation"
    noise: str
    seed: int
    work: Work
    warm_start: WarmStart
    # Reports a step to the progress bar.
    _advance: Callable[[float], None] = field(init=False)

    def train(self, samples: Samples, options: Options) -> tuple[StateSpaceSystem, Training]:
        with self.work.stage("growing the network") as self._advance:
            training = self._prepared(samples, options)
            start = self.warm_start.start
            loop = self._resumed(training, start) if start else self._chosen(training)
            training = replace(training, levels=loop.levels)
            loop = self._finished(training, loop)
        return assemble(training, loop), training

    def _chosen(self, training: Training) -> TrainedLoop:
        # A disturbance takes the place of levels and drift, which a pilot misjudges in a loop.
        is_asked = training.options.baseline == "per_record"
        unlevelled = training if is_asked else replace(training, levels=None)

        fed_back = () if self.noise == "output" else self.warm_start.fed_back
        fed_back = fed_back_in(training) if fed_back is None else fed_back
        if fed_back or self.noise == "innovation":
            return self._in_innovation_form(unlevelled, fed_back)
        record = Batch.sampled(unlevelled, n_stretches=1)
        if not wanders(record.y, record.spans):
            return self._grown(training)
        search = self._predictor_search(unlevelled, ())
        rough = search.roughly()
        start = search.integrating(rough)
        settled = search.likeliest(rough, start).fit.dynamics
        if settled.radius >= 1 and self.noise == "auto":
            return self._in_innovation_form(unlevelled, ())
        if start is None or start.fit.dynamics.radius >= 1:
            return self._grown(training)
        integrating = self._integrating(unlevelled, TrainedLoop.of(start, unlevelled.levels))
        error = integrating.losses[-1]
        if integrating.noise > WHITE * error or not settled.n_integrators:
            # Without the likelihood's word, a stable network must be clearly worse.
            stable = self._grown(training)
            if stable.record_error(training) < error * (1 if settled.n_integrators else 2):
                return stable
        is_clean = error < CLEAN or self.noise == "output"
        return integrating if is_clean else self._in_innovation_form(unlevelled, ())

    def _predictor_search(self, training: Training, fed_back: tuple[int, ...]) -> InnovationSearch:
        whole = Batch.sampled(subtract_levels(training)).measured()
        search = self._innovation_search(training, whole, split_rows(whole, 0)[0], fed_back)
        search.effort *= SHORT_EFFORT if len(whole) <= SHORT_ROWS else 1
        return search

    def _in_innovation_form(self, training: Training, fed_back: tuple[int, ...]) -> TrainedLoop:
        search = self._predictor_search(training, fed_back)
        best = search.with_poles_settled(search.run())
        if best.fit.dynamics.radius >= 1:
            # A fit with many states can pair an unstable pole with a zero, to shape its noise.
            stable = replace(search, slowest=search.stable_limit, spent=0)
            sizes = [n for n in LINEAR_SIZES[1:] if n <= best.fit.dynamics.n_states]

            def simulation_error(n_states: int) -> float:
                fit = stable.scored(stable.descend(stable.linear_start(n_states)))
                return TrainedLoop.of(fit, training.levels).without_gain().record_error(training)

            errors = {n: simulation_error(n) for n in self.sizes.allowed_states(sizes)}
            n_states = min(errors, key=errors.__getitem__)
            if errors[n_states] < SIMULATED:
                best = replace(stable, sizes=replace(self.sizes, n_states=n_states)).run()
        return TrainedLoop.of(best, training.levels, fed_back)

    def _innovation_search(
        self, training: Training, whole: Batch, spans: Runs, fed_back: tuple[int, ...]
    ) -> InnovationSearch:
        rng = np.random.default_rng(self.seed)
        limits = np.inf, resting_inputs(training)
        return InnovationSearch(
            whole,
            spans,
            spans[:0],
            self.sizes,
            *limits,
            rng,
            self.work,
            self._advance,
            self.warm_start.effort,
            fed_back=fed_back,
            stable_limit=pole_limit(training),
        )

    def _integrating(self, training: Training, rough: TrainedLoop) -> TrainedLoop:
        """Fitted to the simulation error, first of short stretches and then of whole records."""
        whole = Batch.sampled(subtract_levels(training))
        search = self._search(training, whole.cut(SEARCH_ROWS // N_STRETCHES))
        search.effort = self.warm_start.effort * INTEGRATING_EFFORT
        start = moves.with_pure_units(rough.without_gain().fit_on(search.objective.batch))
        best = search.polished(search.scored(search.descend(start)))
        if best.noise > MOST_AUTOCORRELATION_TIME * best.fit.losses[-1]:
            # Such slow errors cannot vouch for a larger network, whose own would add up.
            while finer := moves.with_finer_curves(best.fit, search.objective.batch):
                best = search.polished(search.scored(search.descend(finer[0])))
        else:
            best = search.pruned(search.grown(best))
        return self._unbroken(training, TrainedLoop.of(best, training.levels))

    def _search_of_all(self, training: Training, batch: Batch) -> StateSpaceSearch:
        search = self._search(training, batch, effort=self.warm_start.effort * INTEGRATING_EFFORT)
        return replace(search, spans=batch.spans, held=batch.spans[:0])

    def _unbroken(self, training: Training, loop: TrainedLoop) -> TrainedLoop:
        """Fitted on ever longer stretches, which is multiple shooting, until no error builds up."""
        whole = loop.sample(training, UNBROKEN_ROWS, 1)
        longest = rows.lengths(whole.spans).max()
        for length in longest / 16, longest / 4, longest:
            batch = (
                whole.cut(max(length, SEARCH_ROWS // N_STRETCHES)) if length < longest else whole
            )
            search = self._search_of_all(training, batch)
            loop = TrainedLoop.of(search.scored(search.descend(loop.fit_on(batch))), loop.levels)
        return loop

    def _resumed(self, training: Training, start: StateSpaceSystem) -> TrainedLoop:
        dynamics = _converted(start, training)
        noise = start.noise
        is_plain = dynamics.gain is None and not dynamics.n_integrators
        levels = training.levels if is_plain or start.baselines is not None else None
        if levels and is_plain:
            search = self._search(training, Batch.sampled(subtract_levels(training)))
            search.levels = levels
            starts = search.objective.batch.starts(dynamics, noise, START_ROWS)
            best = search.relevelled(search.scored(BatchFit(dynamics, starts, (noise,))))
            dynamics = best.fit.dynamics
            levels = search.levels
        losses = tuple(start.loss_curve / np.mean(start.output_units.scale**2))
        return TrainedLoop(dynamics, losses, noise, levels, start.fed_back, start.resting_state)

    def _finished(self, training: Training, loop: TrainedLoop) -> TrainedLoop:
        """After steps on more rows, if the search saw only some and the result is as stable."""
        dynamics = loop.dynamics
        if dynamics.n_integrators and dynamics.gain is None:
            return self._unbroken(training, loop) if self.warm_start.start else loop
        batch = loop.sample(training)
        if not self.warm_start.start and len(batch) == rows.count(split_rows(batch, 0)[0]):
            return loop
        if dynamics.gain is None:
            levelled = subtract_levels(training)
            dynamics, more = descend_on_all_rows(
                levelled, dynamics, loop.noise, pole_limit(training)
            )
            losses = (*loop.losses, *more)
        else:
            search = self._innovation_search(training, batch, batch.spans, loop.fed_back)
            slowest = max(pole_limit(training), dynamics.radius) if dynamics.radius < 1 else np.inf
            fit = replace(search, slowest=slowest).descend(loop.fit_on(batch))
            dynamics = fit.dynamics
            losses = fit.losses
        rests = resting_inputs(training)
        is_sound = dynamics.radius >= 1 or is_stable(dynamics, batch.v, batch.y, rests)
        is_better = is_sound and np.isfinite(losses[-1])
        return replace(loop, dynamics=dynamics, losses=losses) if is_better else loop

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
            batch = Batch.sampled(delayed, SEARCH_ROWS // 2, 1)
            # No stable simulation fits an integrator, at any delay.
            search = (
                self._predictor_search(replace(delayed, levels=None), ())
                if wanders(batch.y, batch.spans)
                else self._search(delayed, batch)
            )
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
        slowest = pole_limit(training)
        rests = resting_inputs(training)
        rng = np.random.default_rng([self.seed, fold])
        return StateSpaceSearch(
            whole, spans, held, self.sizes, slowest, rests, rng, self.work, self._advance, effort
        )

    def _grown(self, training: Training) -> TrainedLoop:
        whole = Batch.sampled(subtract_levels(training))
        is_short = len(whole) <= SHORT_ROWS
        # More rows can show more, so they earn a longer search.
        effort = SHORT_EFFORT if is_short else max(1.0, len(whole) / (2 * SEARCH_ROWS))
        search = self._search(training, whole, effort=effort * self.warm_start.effort)
        search.levels = training.levels
        search.rival = self.warm_start.rival
        best = search.run()
        levels = search.levels
        if levels and levels.degree:
            # The pilot may have taken a slow response for drift, which this network can do without.
            assert levels.coefs is not None
            constants = Levels(levels.records, 0, levels.coefs[:, :1])
            steady = replace(training, levels=constants if len(levels.records) > 1 else None)
            driftless = replace(search, whole=Batch.sampled(subtract_levels(steady)))
            error = driftless.descend(best.fit, POLISH_STEPS).losses[-1]
            if error < DRIFT_GAIN * best.fit.losses[-1]:
                return self._grown(steady)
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
            last = search.scored(
                search.descend(best.fit, POLISH_STEPS, objective, search.tolerance / 10)
            )
            best = last if last.score < best.score + LINEAR_TIE else best
        return TrainedLoop.of(best, search.levels)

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


def _converted(old: StateSpaceSystem, training: Training) -> Dynamics:
    """A trained network, in the units of another training."""
    dynamics = replace(old.dynamics, gain=old.gain).copy()
    inputs = slice(dynamics.n_states, -1)
    before, now = old.filters.units, training.filters.units
    for linear in dynamics.linear_columns, dynamics.mix:
        linear[:, -1] += linear[:, inputs] @ ((now.centre - before.centre) / before.scale)
        linear[:, inputs] *= now.scale / before.scale
    before, now = old.output_units, training.output_units
    dynamics = dynamics.with_outputs_mixed(np.diag(before.scale / now.scale))
    dynamics.linear_columns[dynamics.n_states :, -1] += (before.centre - now.centre) / now.scale
    return dynamics
