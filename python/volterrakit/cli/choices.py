"""The options of `fit` that describe the model, checked before any file is read."""

import math
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self


class ModelFamily(StrEnum):
    volterra = auto()
    svn = auto()
    tlp = auto()
    ssn = auto()


class PenaltyName(StrEnum):
    auto = "auto"
    none = "none"


@dataclass(frozen=True)
class Choices:
    family: ModelFamily
    order: int
    lags: int | None
    # One number of Laguerre functions, or one for each order.
    sizes: tuple[int, ...] | None
    # None is automatic, for these two.
    pole: float | None
    delay: int | None
    is_penalized: bool
    holdout: float
    rate: float | None

    @classmethod
    def of(
        cls,
        family: ModelFamily,
        order: int | None,
        lags: int | None,
        laguerre: str | None,
        pole: float | None,
        delay: str | None,
        penalty: PenaltyName | None,
        holdout: float,
        rate: float | None,
    ) -> Self:
        sizes = None if laguerre is None else _sizes(laguerre)
        n_orders = len(sizes) if sizes and len(sizes) > 1 else None
        is_network = family != ModelFamily.volterra
        refusals = {
            "Give --lags or --laguerre, not both.": lags and sizes,
            "--pole belongs to Laguerre functions, so it cannot go with --lags.": (
                lags and pole is not None
            ),
            f"--pole must lie between -1 and 1, but is {pole}.": not abs(pole or 0) < 1,
            f"--laguerre lists sizes for {n_orders} orders, but --order is {order}.": (
                n_orders and order and n_orders != order
            ),
            f"--model {family} takes one number for --laguerre.": is_network and n_orders,
            f"--model {family} takes no --penalty.": is_network and penalty,
            "--model tlp takes no --order: its sigmoids have every order.": (
                family == ModelFamily.tlp and order
            ),
            "--model ssn takes no --order, --lags, --laguerre or --pole: it finds its own sizes.": (
                family == ModelFamily.ssn and (order or lags or sizes or pole is not None)
            ),
            f"--delay must be a whole number of samples or auto, but is {delay!r}.": not (
                delay in (None, "auto") or delay.isdecimal()
            ),
            f"--holdout must be at least 0 and below 1, but is {holdout}.": not 0 <= holdout < 1,
            f"--rate must be above 0, but is {rate}.": rate is not None and not 0 < rate < math.inf,
        }
        for message, applies in refusals.items():
            if applies:
                raise ValueError(message)
        # The default basis finds its own dead time, and a given one starts at lag 0.
        given = delay or "0"
        return cls(
            family,
            order or n_orders or 3,
            lags,
            sizes,
            pole,
            None if given == "auto" else int(given),
            penalty != PenaltyName.none,
            holdout,
            rate,
        )


def _sizes(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts) or not any(map(int, parts)):
        raise ValueError(f"--laguerre must be a number such as 8, or 25,16,12, but is {text!r}.")
    return tuple(map(int, parts))
