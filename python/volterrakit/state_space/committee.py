"""Single searches of a short record scatter, so one network follows the median of five.

References
----------
Breiman, *Bagging predictors* (1996). Buciluǎ, Caruana and Niculescu-Mizil, *Model compression*
(2006).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from volterrakit.base.work import BRIEF_WORK
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.training import Training
from volterrakit.state_space.batch import START_ROWS, Batch, mean_square
from volterrakit.state_space.search import ScoredFit, StateSpaceSearch
from volterrakit.state_space.searches import SHORT_EFFORT, Searches
from volterrakit.system.dynamics import Dynamics

# A committee is compared on this many spliced rows. Their starting states assume this noise.
SPLICED_ROWS, N_SPLICES, START_NOISE = 5000, 16, 0.01


def by_committee(
    searches: Searches, training: Training, search: StateSpaceSearch, first: ScoredFit
) -> ScoredFit:
    """Of the members and of one fitted to their median, the one that is nearest that median."""

    whole = search.whole

    def search_fold(fold: int) -> ScoredFit:
        member = searches.simulation(training, whole, fold, SHORT_EFFORT)
        return replace(member, slowest=search.slowest).run()

    members = [first, *searches.work.map(BRIEF_WORK / 2, search_fold, range(1, N_FOLDS))]
    networks = [member.fit.dynamics for member in members]
    rng = np.random.default_rng(searches.seed)
    measured = whole.take(whole.known_spans)
    record, scatter = median_record(networks, measured, rng)
    check = median_record(networks, measured, rng)[0].cut(SPLICED_ROWS // N_SPLICES)
    student = searches.simulation(training, record, effort=2 * SHORT_EFFORT)
    student = replace(student, slowest=search.slowest, floor=scatter / 20 + 1e-12)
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
    record = Batch(x, y, np.arange(len(x)), batch.threads, bounds=[0, len(x)])
    return record.with_filter(batch.error_filter), scatter
