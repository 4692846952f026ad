"""The options of `fit` and `score`, checked before any file is read."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

ModelFamily = StrEnum("ModelFamily", ["auto", "volterra", "svn", "tlp", "ssn"])
PenaltyName = StrEnum("PenaltyName", ["auto", "none"])
EffortName = StrEnum("EffortName", ["quick", "normal", "thorough"])


@dataclass(frozen=True)
class Source:
    """Where the samples are."""

    file: Path
    inputs: list[str]
    outputs: list[str]
    output_file: Path | None
    span: str | None
    skip_missing: bool
    rate: float | None
    time: str

    def __post_init__(self) -> None:
        is_span = re.fullmatch(r"\d*:\d*", self.span or ":")
        _refuse_any(
            {
                f"--samples must be A:B, such as 500:9000 or 500:, but is {self.span!r}.": (
                    not is_span
                    or (self.samples[1] is not None and self.samples[1] < self.samples[0] + 2)
                ),
                f"--rate must be above 0, but is {self.rate}.": self.rate is not None
                and not 0 < self.rate < math.inf,
            }
        )

    @property
    def time_column(self) -> str | None:
        return None if self.time == "none" else self.time

    @property
    def samples(self) -> tuple[int, int | None]:
        start, stop = (self.span or ":").split(":")
        return int(start or 0), int(stop) if stop else None


@dataclass(frozen=True)
class Choices:
    """What to fit. None is automatic."""

    model: str | None
    order: int | None
    lags: int | None
    laguerre: str | None
    kautz: str | None
    pole: float | None
    delay: str | None
    penalty: str | None
    effort: str
    holdout: float
    refit: bool

    def __post_init__(self) -> None:
        family = self.family
        sizes = self.sizes
        has_pole = self.pole is not None
        n_orders = len(sizes) if len(sizes) > 1 else None
        is_network = family not in ("auto", "volterra")
        option = "--kautz" if self.kautz else "--laguerre"
        _refuse_any(
            {
                "Give one of --lags, --laguerre and --kautz, not both.": sum(
                    map(bool, [self.lags, self.laguerre, self.kautz])
                )
                > 1,
                "--pole is a Laguerre pole, so it cannot go with --lags or --kautz.": (
                    has_pole and (self.lags or self.kautz)
                ),
                f"--pole must lie between -1 and 1, but is {self.pole}.": not abs(self.pole or 0)
                < 1,
                f"{option} lists sizes for {n_orders} orders, but --order is {self.order}.": (
                    n_orders and self.order and n_orders != self.order
                ),
                f"--model {family} takes one number for {option}.": is_network and n_orders,
                f"--model {family} takes no --penalty.": family != "volterra" and self.penalty,
                "--model tlp takes no --order: its sigmoids have every order.": family == "tlp"
                and self.order,
                f"--model {family} takes no order or basis: it finds its own sizes.": family
                in ("auto", "ssn")
                and self._has_sizes,
                f"--delay must be a whole number of samples or auto, but is {self.delay!r}.": (
                    not re.fullmatch(r"auto|-?\d+", self.delay or "0")
                ),
                f"--holdout must be at least 0 and below 1, but is {self.holdout}.": not 0
                <= self.holdout
                < 1,
            }
        )

    @property
    def _has_sizes(self) -> bool:
        return bool(self.order or self.lags or self.sizes or self.pole is not None)

    @property
    def family(self) -> str:
        return self.model or ("volterra" if self._has_sizes or self.penalty else "auto")

    @property
    def sizes(self) -> list[int]:
        """One number of Laguerre or Kautz functions, or one for each order, or none."""
        option, text = ("--kautz", self.kautz) if self.kautz else ("--laguerre", self.laguerre)
        parts = [] if text is None else [part.strip() for part in text.split(",")]
        if parts and not (all(map(str.isdecimal, parts)) and any(map(int, parts))):
            raise ValueError(f"{option} must be a number such as 8, or 25,16,12, but is {text!r}.")
        return list(map(int, parts))

    @property
    def samples_late(self) -> int | str:
        """A basis that is given starts at lag 0, unless a delay is given too."""
        has_basis = self.lags or self.sizes
        delay = self.delay or ("0" if has_basis else "auto")
        return delay if delay == "auto" else int(delay)


def _refuse_any(refusals: dict[str, object]) -> None:
    for message, applies in refusals.items():
        if applies:
            raise ValueError(message)
