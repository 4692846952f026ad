"""From samples to a state-space system."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from volterrakit.base.work import BRIEF_WORK, Work
from volterrakit.bases.recursive import Laguerre
from volterrakit.fitting.basis_search import MARGINS, BasisConstraints
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.onset import find_onsets
from volterrakit.fitting.options import Options, WarmStart
from volterrakit.fitting.preparation import prepare_training
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Samples
from volterrakit.state_space.assembly import Candidate, as_system, record_error
from volterrakit.state_space.batch import Batch
from volterrakit.state_space.committee import distance, median_record
from volterrakit.state_space.finish import finished
from volterrakit.state_space.guards import is_stable
from volterrakit.state_space.objective import Fit
from volterrakit.state_space.search import (
    FAR_BEHIND,
    LINEAR_TIE,
    POLISH_STEPS,
    START_ROWS,
    TOLERANCE,
    WHITE,
    ScoredFit,
    Search,
    Sizes,
    descend,
)
from volterrakit.state_space.setup import (
    SAMPLE_ROWS,
    SEARCH_ROWS,
    divided,
    pole_limit,
    resting_inputs,
    scoring_sample,
)
from volterrakit.state_space.target import Target, resumed
from volterrakit.system.feedback.system import StateSpaceSystem

# A record with fewer independent rows than this for each parameter gets a committee.
SCARCE = 20.0
# A short record, and the share of the usual work that a search of it may take.
SHORT_ROWS, SHORT_EFFORT = SEARCH_ROWS // 4, 0.15
# A fit that is granted less of its usual work than this forms no committee.
COMMITTEE_EFFORT = 0.25
# With the sizes given there is less to decide, so a long record's search sees only this many rows.
FIXED_ROWS = 6000
LEAST_ROWS = 10
# A drift must lower the error by this factor.
DRIFT_GAIN = 2.0
# An onset up to this many samples late is left to the states.
SHORT_ONSET = 8
# The basis of the pilots that look for glitches and levels.
PILOT_FUNCTIONS = 8


@dataclass(frozen=True, eq=False)
class StateSpaceTrainer:
    sizes: Sizes
    seed: int
    work: Work
    warm_start: WarmStart

    def train(self, samples: Samples, options: Options) -> tuple[StateSpaceSystem, Training]:
        with self.work.stage("growing the network") as advance:
            training = self._prepared(samples, options, advance)
            if self.warm_start.start:
                return self._resumed(training, self.warm_start.start, advance)
            candidate = self._candidate(training, Target.plain(samples.n_outputs), advance)
            unlevelled = replace(training, levels=None)
            if target := Target.summing(Batch.sampled(unlevelled, SAMPLE_ROWS, 1)):
                rival = self._candidate(unlevelled, target, advance)
                # A stable model must be clearly worse, since a sum never forgets an error.
                if 2 * record_error(unlevelled, rival) < record_error(unlevelled, candidate):
                    candidate = rival
        training = replace(training, levels=candidate.levels)
        return as_system(training, self._finished(training, candidate)), training

    def _resumed(
        self, training: Training, start: StateSpaceSystem, advance: Callable[[float], None]
    ) -> tuple[StateSpaceSystem, Training]:
        target, dynamics = resumed(start, training.filters.units, training.output_units)
        noise = start.noise
        levels = None if target.integrates.any() else training.levels
        if levels:
            search = replace(
                self._search(training, scoring_sample(training, target), 0, advance), levels=levels
            )
            starts = search.objective.batch.starts(dynamics, noise, START_ROWS)
            dynamics = search.relevelled(search.judge(Fit(dynamics, starts, (noise,)))).fit.dynamics
            levels = search.levels
        training = replace(training, levels=levels)
        scale = float(np.mean(start.output_units.scale**2))
        candidate = Candidate(target, dynamics, tuple(start.loss_curve / scale), noise, levels)
        return as_system(training, self._finished(training, candidate, True)), training

    def _prepared(
        self, samples: Samples, options: Options, advance: Callable[[float], None]
    ) -> Training:
        """Without glitches, with levels, and with any long dead time added to the delay."""

        def prepare(delays: tuple[int, ...]) -> Training:
            bases = (
                Laguerre([PILOT_FUNCTIONS, max(1, PILOT_FUNCTIONS // 2 // samples.n_inputs)]),
            ) * samples.n_inputs
            found = prepare_training(
                samples,
                replace(options, bases=bases, delays=delays),
                BasisConstraints(2, 2, is_rough=True),
                self.work,
            )
            return found.with_filters(found.filters.single_taps())

        training = prepare(options.delays)
        if training.n_rows < LEAST_ROWS:
            raise ValueError(
                f"A state-space network needs at least {LEAST_ROWS} samples, "
                f"but has {training.n_rows}."
            )
        if self.warm_start.start:
            return training
        onsets = np.array([onset * (onset > SHORT_ONSET) for onset in find_onsets(training)])
        if not onsets.any():
            return training
        choices = [options.delays] + [
            tuple((options.delays + (onsets - margin).clip(0)).tolist()) for margin in MARGINS[::-1]
        ]
        scores = {}
        for delays in dict.fromkeys(choices):
            delayed = subtract_levels(
                training.with_filters(replace(training.filters, delays=delays))
            )
            search = self._search(delayed, Batch.sampled(delayed, SEARCH_ROWS // 2, 1), 0, advance)
            scores[delays] = (
                replace(search, sizes=Sizes(self.sizes.n_states or 4, 0)).linear_models()[0].score
            )
        # The shortest of equals cuts nothing off.
        best = next(
            own for own, score in scores.items() if score <= min(scores.values()) + LINEAR_TIE
        )
        return training if best == options.delays else prepare(best)

    def _search(
        self, training: Training, whole: Batch, fold: int, advance: Callable[[float], None]
    ) -> Search:
        spans, held = divided(whole, fold, FIXED_ROWS if self.sizes.is_fixed else SEARCH_ROWS)
        rng = np.random.default_rng([self.seed, fold])
        return Search(
            whole,
            spans,
            held,
            self.sizes,
            pole_limit(training),
            resting_inputs(training),
            rng,
            self.work,
            advance,
        )

    def _candidate(
        self, training: Training, target: Target, advance: Callable[[float], None]
    ) -> Candidate:
        whole = scoring_sample(training, target)
        is_short = len(whole.x) <= SHORT_ROWS
        # More rows can show more, so they earn a longer search.
        effort = SHORT_EFFORT if is_short else max(1.0, len(whole.x) / (2 * SEARCH_ROWS))
        effort = effort * self.warm_start.effort
        rival = self.warm_start.rival if not target.integrates.any() else np.inf
        search = replace(
            self._search(training, whole, 0, advance),
            levels=training.levels,
            effort=effort,
            rival=rival,
        )
        best = search.run()
        if (levels := search.levels) and levels.degree:
            # The pilot may have taken a slow response for drift, which this network can do without.
            assert levels.coefs is not None
            flat = (
                Levels(levels.records, 0, levels.coefs[:, :1]) if len(levels.records) > 1 else None
            )
            steady = replace(training, levels=flat)
            other = replace(search, whole=scoring_sample(steady, target))
            if other.descend(best.fit, POLISH_STEPS).losses[-1] < DRIFT_GAIN * best.fit.losses[-1]:
                return self._candidate(steady, target, advance)
        best = search.restart_larger(best) if effort > 2 else best
        whole, dynamics = search.whole, best.fit.dynamics
        n_independent = whole.y.size * best.fit.losses[-1] / best.noise
        is_scarce = n_independent < min(SCARCE * dynamics.n_parameters, whole.y.size / WHITE)
        is_hopeful = (
            self.warm_start.effort >= COMMITTEE_EFFORT and best.held_error < FAR_BEHIND * rival
        )
        if is_short and is_scarce and is_hopeful and self.sizes.n_units != 0:
            best = self._by_committee(training, whole, best, advance)
        elif len(whole.x) == rows.count(search.spans):
            # The held-out rows join in.
            objective = replace(search.objective, batch=whole.take(search.spans))
            last = search.judge(descend(objective, best.fit, POLISH_STEPS, TOLERANCE / 10))
            best = last if last.score < best.score + LINEAR_TIE else best
        return Candidate(target, best.fit.dynamics, best.fit.losses, best.noise, search.levels)

    def _by_committee(
        self, training: Training, whole: Batch, first: ScoredFit, advance: Callable[[float], None]
    ) -> ScoredFit:
        """Of the members and of one fitted to their median, the one that is nearest that median."""

        effort = SHORT_EFFORT * self.warm_start.effort

        def member(fold: int) -> ScoredFit:
            return replace(self._search(training, whole, fold, advance), effort=effort).run()

        members = [first, *self.work.map(BRIEF_WORK / 2, member, range(1, N_FOLDS))]
        networks = [each.fit.dynamics for each in members]
        rng = np.random.default_rng(self.seed)
        (record, scatter), (check, _) = (median_record(networks, whole, rng) for _ in range(2))
        student = replace(
            self._search(training, record, 0, advance),
            floor=scatter / 20 + 1e-12,
            effort=2 * effort,
        )
        members.append(
            replace(student.run(), noise=float(np.median([each.noise for each in members])))
        )
        return min(members, key=lambda each: distance(each.fit.dynamics, check))

    def _finished(
        self, training: Training, candidate: Candidate, is_new: bool = False
    ) -> Candidate:
        """On all the rows, if the search saw only some and the result still is_stable."""
        training = subtract_levels(training)
        sample = scoring_sample(training, candidate.target)
        if not is_new and len(sample.x) == rows.count(divided(sample, 0)[0]):
            return candidate
        dynamics, losses = finished(
            training,
            candidate.target,
            candidate.dynamics,
            candidate.noise,
            pole_limit(training),
        )
        if not is_stable(dynamics, sample.x, sample.y, resting_inputs(training)):
            return candidate
        return replace(candidate, dynamics=dynamics, losses=(*candidate.losses, *losses))
