"""The settings that every model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from volterrakit.base.arguments import choice, integer, is_auto, skips_missing
from volterrakit.bases.basis import Basis
from volterrakit.system.filters import check_bases, check_delays


@dataclass(frozen=True, eq=False)
class Options:
    """The settings that every model takes, checked."""

    bases: tuple[Basis, ...]
    # These and the warm-up count from an input that is moved `lookahead` rows earlier.
    delays: tuple[int, ...]
    # None is automatic.
    warmup: int | None
    from_rest: bool
    skip_missing: bool
    # "drop", "warn" or "keep"
    outliers: str = "keep"
    is_bounded: bool = False
    # "auto", "per_record", "warn" or "shared"
    baseline: str = "shared"
    lookahead: int = 0
    # If the record is to be fitted in windows, their length.
    window: int | None = None

    @classmethod
    def of(cls, model: Any, n_inputs: int, is_plain: bool = False, delay: Any = None) -> Self:
        """For a plain fit, which is one of the papers' estimators, "auto" changes nothing.

        A `delay` takes the place of the model's.
        """
        outliers = choice("outliers", model.outliers, ["auto", "drop", "keep"])
        reach = choice("extrapolation", model.extrapolation, ["auto", "bounded", "polynomial"])
        baseline = choice("baseline", model.baseline, ["auto", "per_record", "shared"])
        return cls(
            check_bases(model.n_lags, model.basis, n_inputs),
            (0,) * n_inputs,
            None if is_auto(model.warmup) else integer("warmup", model.warmup, 0, 2**60),
            choice("initial", model.initial, ["mean", "zero"]) == "zero",
            skips_missing(model.missing),
            outliers.replace("auto", "warn" if is_plain else "drop"),
            reach == "bounded" or (reach == "auto" and not is_plain),
            baseline.replace("auto", "warn" if is_plain else "auto"),
        ).delayed(check_delays(model.delay if delay is None else delay, n_inputs))

    def delayed(self, delays: Sequence[int]) -> Self:
        """Options that do not look ahead yet, with these delays of either sign."""
        if tuple(delays) == self.delays:
            return self
        ahead, warmup = max(0, -min(delays)), self.warmup
        if ahead and (warmup is not None or self.from_rest):
            warmup = (warmup or 0) + ahead
        delays = tuple(delay + ahead for delay in delays)
        return replace(self, delays=delays, warmup=warmup, lookahead=ahead)

    def warmup_for(self, bases: Sequence[Basis], cap: int = 2**60) -> int:
        """The warm-up for these bases. `cap` bounds that of recursive ones."""
        if self.warmup is not None or self.from_rest:
            return self.warmup or 0
        needed = (
            delay + basis.reach - 1
            if basis.is_finite
            else min(delay + basis.reach, capped_warmup(cap, delay + basis.dead_time))
            for basis, delay in zip(bases, self.delays, strict=True)
        )
        return max(self.lookahead, *needed)


def capped_warmup(cap: int, delay: int) -> int:
    """A long delay still leaves half of the cap for the filters to settle."""
    return max(cap, delay + cap // 2)
