"""The settings that every model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from volterrakit.base.arguments import choice, integer, is_auto, skips_missing
from volterrakit.bases.basis import Basis
from volterrakit.system.filters import check_bases, check_delays


@dataclass(frozen=True, eq=False)
class Options:
    """The settings that every model takes, checked."""

    bases: tuple[Basis, ...]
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

    @classmethod
    def of(cls, model: Any, n_inputs: int, is_plain: bool = False) -> Self:
        """For a plain fit, which is one of the papers' estimators, "auto" changes nothing."""
        outliers = choice("outliers", model.outliers, ["auto", "drop", "keep"])
        reach = choice("extrapolation", model.extrapolation, ["auto", "bounded", "polynomial"])
        baseline = choice("baseline", model.baseline, ["auto", "per_record", "shared"])
        return cls(
            check_bases(model.n_lags, model.basis, n_inputs),
            check_delays(model.delay, n_inputs),
            None if is_auto(model.warmup) else integer("warmup", model.warmup, 0, 2**60),
            choice("initial", model.initial, ["mean", "zero"]) == "zero",
            skips_missing(model.missing),
            outliers.replace("auto", "warn" if is_plain else "drop"),
            reach == "bounded" or (reach == "auto" and not is_plain),
            baseline.replace("auto", "warn" if is_plain else "auto"),
        )

    def warmup_for(self, bases: Sequence[Basis], cap: int = 2**60) -> int:
        """The warm-up for these bases. `cap` bounds that of recursive ones."""
        if self.warmup is not None or self.from_rest:
            return self.warmup or 0
        return max(
            delay + basis.reach - 1
            if basis.is_finite
            else min(delay + basis.reach, capped_warmup(cap, delay + basis.dead_time))
            for basis, delay in zip(bases, self.delays, strict=True)
        )


def capped_warmup(cap: int, delay: int) -> int:
    """A long delay still leaves half of the cap for the filters to settle."""
    return max(cap, delay + cap // 2)
