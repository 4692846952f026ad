"""What `fit` found, as figures and in words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volterrakit.cli.channels import Channels
from volterrakit.system.output import Row

# One held-out stretch cannot tell apart errors that are within this ratio.
CLEAR_RATIO = 1.1
# Below this an error is rounding, and above that a model explains too little to say more.
EXACT, POOR = 1e-12, 0.9
# A held-out error this many times the training error is not chance.
OVERFIT = 3


@dataclass(frozen=True)
class Scored:
    model: Any
    train_nmse: float
    holdout_nmse: float | None


@dataclass(frozen=True)
class Outcome:
    input_file: Path
    output_file: Path
    x: Channels
    y: Channels
    rate: float | None
    # The samples before this one trained the models, and the rest scored them.
    split: int
    chosen: Scored
    linear: Scored

    def figures(self) -> dict[str, Any]:
        model = self.chosen.model
        delays = model.system_.filters.without_dead_time().delays
        return {
            "inputs": self.x.columns,
            "output": self.y.columns[0],
            "rate": self.rate,
            "n_samples": len(self.x),
            "n_holdout": len(self.x) - self.split,
            "n_rows": model.n_rows_,
            "n_parameters": model.n_parameters_,
            "delay": delays[0] if len(delays) == 1 else delays,
            "orders": getattr(model, "orders_", None),
            "train_nmse": self.chosen.train_nmse,
            "holdout_nmse": self.chosen.holdout_nmse,
            "linear_train_nmse": self.linear.train_nmse,
            "linear_holdout_nmse": self.linear.holdout_nmse,
        }

    def recording_rows(self) -> list[Row]:
        rows = [
            ("file", self.input_file.name),
            ("output file", self.output_file.name),
            ("output", self.y.columns[0]),
            ("samples", f"{len(self.x):,}" + (f" at {self.rate:,.10g} Hz" if self.rate else "")),
            ("held out", f"the last {len(self.x) - self.split:,}"),
        ]
        unused = {
            "output file": self.input_file == self.output_file,
            "held out": not self.holds_out,
        }
        return [row for row in rows if not unused.get(row[0])]

    def error_rows(self) -> list[tuple[str, str, str]]:
        """A table with its heading."""
        return [
            ("NMSE", "training", "held out"),
            *(
                (name, _percent(scored.train_nmse), _percent(scored.holdout_nmse))
                for name, scored in [("this model", self.chosen), ("linear", self.linear)]
            ),
        ]

    @property
    def holds_out(self) -> bool:
        return self.split < len(self.x)

    def verdict(self) -> str:
        own, linear = self.chosen.holdout_nmse, self.linear.holdout_nmse
        if own is None or linear is None:
            return "Nothing was held out, so these errors flatter both models."
        if own > max(POOR, OVERFIT * self.chosen.train_nmse):
            return (
                "The model fits its training samples but not the held-out ones. It may be too "
                "large, or their input may reach other levels or frequencies, as in a sweep."
            )
        if min(own, linear) > POOR:
            return (
                "Neither model predicts the held-out output. Check the channels, and try "
                "--delay auto or a longer memory."
            )
        ratio = max(linear, EXACT) / max(own, EXACT)
        if ratio < 1 / CLEAR_RATIO:
            return "The linear model predicts better. Try a smaller model, or a longer recording."
        if ratio < CLEAR_RATIO or self.chosen.model.system_.outputs[0].orders == [1]:
            return "A linear model predicts about as well."
        factor = f"{ratio:.1f}" if ratio < 1000 else "over 1,000"
        return f"The nonlinear terms make the held-out error {factor} times smaller."


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.3g}%" if share < 1 else f"{share:.0%}"
