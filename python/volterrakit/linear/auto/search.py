"""Tuning the prior one order at a time, and keeping an order only where it pays."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
from scipy.optimize import minimize

from volterrakit.base.arguments import Floats
from volterrakit.linear.auto.prior import Prior
from volterrakit.linear.auto.validation import Unstable, Validation

N_EVALUATIONS = 10
# The step between the logarithms that are tried.
GRID = 1 / 128
# t statistics over the five folds: 2.78 is the two-sided 5% point.
CLEAR_WIN = 2.78
LIKELY_WIN = 1.0
# The largest scale for an order that has not clearly won.
DOUBTFUL_SCALE = 0.003
# Gains in deviance, which is the rows times the log of the error. Tuning a useless order gains a
# few units by chance, and a fraction of one is not worth another step.
CHANCE_GAIN = 8.0
IDLE_GAIN = 0.25
DECISIVE_GAIN = 20.0
# Errors below this share of the output's energy are rounding, and count as equal.
ERROR_FLOOR = 1e-13


@dataclass(frozen=True, eq=False)
class Trial:
    prior: Prior
    errors: Floats
    objective: float
    # Gives the gradient of the objective in `prior.logs`.
    gradient: Callable[[], Floats]
    sums: Floats | None = None
    residuals: Callable[[], list[Floats]] | None = None

    def rows_per_draw(self) -> float:
        """How many rows are worth one independent one, given how the residuals drift."""
        if self.sums is None:
            return np.inf
        drift = 0.0 if self.residuals is None else min(_drift(self.residuals()), 0.999)
        return max(1, self.sums @ self.sums / self.errors.sum(), (1 + drift) / (1 - drift))


def _drift(residuals: list[Floats]) -> float:
    """The correlation between neighbouring residuals."""
    return float(sum(r[1:] @ r[:-1] for r in residuals) / (sum(r @ r for r in residuals) or 1))


_objective = attrgetter("objective")


class _Spent(Exception):
    """Stops the optimiser, which checks its own budget only between line searches."""


@dataclass(frozen=True)
class PriorSearch:
    validate: Callable[[Prior], Validation]
    # The output's summed squared deviation, and its rows.
    energy: float
    n_rows: int
    # The lags or functions, and the (decay, smoothness) pairs to start from.
    memory: int
    shapes: Sequence[tuple[float, float]]
    advance: Callable[[float], None]

    def run(self, degrees: Sequence[int]) -> Prior:
        """The lowest order is always kept: it is what the others are measured against."""
        best = latest = self._tune(self._start(None, degrees[0]))
        winners, last_clear = {degrees[0]}, degrees[0]
        for degree in degrees[1:]:
            latest = self._tune(self._start(latest.prior, degree))
            if self._pays(latest, best, CLEAR_WIN):
                best, last_clear = latest, degree
                winners.add(degree)
                continue
            caps = {q: DOUBTFUL_SCALE for q in latest.prior.scales if q > last_clear}
            if any(latest.prior.scales[q] > cap for q, cap in caps.items()):
                scales = {**latest.prior.scales, **best.prior.scales}
                starts = [latest.prior, replace(best.prior, scales=scales)]
                latest = self._tune(self._best([self._bounded(p, caps) for p in starts]), caps)
            if self._pays(latest, best, LIKELY_WIN):
                best = latest
                winners.add(degree)
        # An order that lost its own round came along with a higher one. It stays if it helps.
        for degree in sorted(set(best.prior.scales) - winners):
            smaller = self._keep(best, set(best.prior.scales) - {degree})
            best = smaller if self._gain(best.errors, smaller.errors) < CHANCE_GAIN else best
        return best.prior

    def _pays(self, challenger: Trial, incumbent: Trial, threshold: float) -> bool:
        """Whether the challenger's extra orders lower the error, and by more than luck would."""
        gain = self._gain(challenger.errors, incumbent.errors)
        if gain < CHANCE_GAIN:
            return False
        # Five folds make a weak test when the gain is uneven, as it is with a quiet stretch in the
        # record. A gain far beyond what the noise could give needs only to be likely by that test.
        if gain > DECISIVE_GAIN * challenger.rows_per_draw():
            threshold = LIKELY_WIN
        gains = np.log(incumbent.errors / challenger.errors)
        if gains.mean() <= threshold * gains.std(ddof=1) / np.sqrt(len(gains)):
            return False
        # The extra orders get no credit for the further tuning of the others.
        without = self._keep(challenger, incumbent.prior.scales)
        if self._gain(challenger.errors, without.errors) < CHANCE_GAIN:
            return False
        if challenger.residuals is None or without.residuals is None:
            return True
        # A short record holds only a few swings of a slow drift, which a wrong order can match by
        # luck in every fold. It cannot also match the changes from one sample to the next.
        own, others = challenger.residuals(), without.residuals()
        drift = _drift(others)
        changes = (np.concatenate([r[1:] - drift * r[:-1] for r in each]) for each in (own, others))
        return self._gain(*map(np.square, changes)) > CHANCE_GAIN

    def _gain(self, errors: Floats, others: Floats) -> float:
        """The deviance by which the squared `errors` are below the `others`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.nan_to_num(self.n_rows * np.log(others.sum() / errors.sum())))

    def _keep(self, trial: Trial, degrees: Collection[int]) -> Trial:
        scales = {q: scale for q, scale in trial.prior.scales.items() if q in degrees}
        return self._try(replace(trial.prior, scales=scales))

    def _start(self, previous: Prior | None, degree: int) -> Trial:
        lower = {} if previous is None else previous.scales
        shapes = [*self.shapes, *([(previous.decay, previous.smoothness)] if previous else [])]
        first = self._best(
            [Prior(*shape, {**lower, degree: 1.0}) for shape in dict.fromkeys(shapes)]
        )
        others = [
            replace(
                first.prior, scales={**{q: max(s, scale) for q, s in lower.items()}, degree: scale}
            )
            for scale in (0.01, 100.0)
        ]
        return min(first, self._best(others), key=_objective)

    def _best(self, priors: list[Prior]) -> Trial:
        trials = (self._try(self._bounded(prior, {})) for prior in priors)
        return min(trials, key=_objective)

    def _bounds(self, prior: Prior, caps: dict[int, float]) -> Floats:
        low, high = np.exp(-5) / self.n_rows, 1e13 / self.n_rows
        scales = [(low, max(low, caps.get(q, high))) for q in prior.scales]
        return np.log([(self.memory / 30, 30 * self.memory), (0.2, self.memory), *scales])

    def _bounded(self, prior: Prior, caps: dict[int, float]) -> Prior:
        # The optimiser magnifies rounding errors. On a grid, a change of units, blocks or threads
        # almost always gives the very same prior.
        logs = np.round(prior.logs / GRID) * GRID
        return prior.from_logs(logs.clip(*self._bounds(prior, caps).T))

    def _try(self, prior: Prior) -> Trial:
        """The objective is `log E + 0.01 Σ_q max(0, log(s_q E / 10))²`, with E the error's NMSE.

        s_q E is about the order's power over the output's. The second term keeps it plausible:
        without it, huge orders that cancel on the training input win by a hair, and then explode.
        """
        self.advance(1)
        try:
            validation = self.validate(prior)
        except Unstable:
            return Trial(prior, np.array([np.inf]), np.inf, lambda: np.zeros_like(prior.logs))
        energy = self.energy or 1.0
        errors = np.maximum(validation.errors, ERROR_FLOOR * energy)
        log_error = np.log(errors.sum() / energy)
        excess = np.maximum(0, prior.logs[2:] + log_error - np.log(10))

        def gradient() -> Floats:
            above_floor = bool((validation.errors > ERROR_FLOOR * energy).any())
            slope = validation.gradient() / errors.sum() * above_floor
            return slope * (1 + 0.02 * excess.sum()) + np.r_[0, 0, 0.02 * excess]

        objective = log_error + 0.01 * excess @ excess
        return Trial(prior, errors, objective, gradient, validation.sums, validation.residuals)

    def _tune(self, start: Trial, caps: dict[int, float] | None = None) -> Trial:
        """A few L-BFGS-B steps in the logarithms, scaled so that the first has length 1."""
        first_slope = start.gradient()
        norm, best, count = float(np.linalg.norm(first_slope)), start, 0

        def objective(logs: Floats) -> tuple[float, Floats]:
            nonlocal best, count
            count += 1
            if count == 1:
                return 0.0, first_slope / norm
            trial = self._try(self._bounded(start.prior.from_logs(logs), caps or {}))
            is_idle = abs(trial.objective - best.objective) * self.n_rows < IDLE_GAIN
            best = min(best, trial, key=_objective)
            if count >= N_EVALUATIONS or (is_idle and count > 2):
                raise _Spent
            return min(trial.objective - start.objective, 1e3) / norm, trial.gradient() / norm

        if norm > 0:
            with suppress(_Spent):
                bounds = self._bounds(start.prior, caps or {})
                minimize(objective, start.prior.logs, jac=True, method="L-BFGS-B", bounds=bounds)
        return best


def starting_shapes(memory: int) -> list[tuple[float, float]]:
    """One prior that decays and is smooth, and one that is nearly a plain ridge."""
    return [(memory / 3, max(memory / 20, 0.5)), (3 * memory, 0.4)]
