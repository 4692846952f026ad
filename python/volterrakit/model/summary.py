"""The table that a fitted model prints about itself."""

from collections.abc import Callable, Iterable
from typing import Any

from volterrakit.bases import Basis, FilterBank, Kautz, Laguerre
from volterrakit.model.fitted import Fitted

Row = tuple[str, str]


class Summary(str):
    """Text that shows as a table at a prompt too. `rows` are its (label, value) pairs."""

    rows: list[Row]

    def __repr__(self) -> str:
        return str(self)


def tabulate(title: str, rows: list[Row]) -> Summary:
    width = max(len(label) for label, _ in rows)
    summary = Summary("\n".join([title, *(f"  {label:{width}}  {value}" for label, value in rows)]))
    summary.rows = rows
    return summary


def describe(fitted: Fitted, describe_output: Callable[[Any], list[Row]]) -> list[Row]:
    """The rows that every model has, with the model's own rows for each output."""
    setting, front = fitted.setting, fitted.setting.front
    rows = [("inputs", ", ".join(setting.input_names))] if setting.input_names else []
    rows.append(("basis", _per_input(map(_describe_basis, front.bases), "; ")))
    if any(front.delays):
        rows.append(("delay", _per_input(map(str, front.delays)) + " samples"))
    rows.append(("kernels about", "x = " + _per_input(f"{x:.6g}" for x in setting.operating_point)))
    if setting.n_rows:
        rows.append(("rows", f"{setting.n_rows:,}, after a warm-up of {setting.warmup:,}"))
    for index, output in enumerate(fitted.outputs):
        own = [("parameters", f"{output.readout.n_parameters:,}"), *describe_output(output)]
        if output.nmse is not None:
            own.append(("training NMSE", f"{100 * output.nmse:.4g}%"))
        own += [(f"order {q} share", f"{share:.1%}") for q, share in output.shares.items()]
        prefix = "" if setting.n_outputs == 1 else f"output {index}: "
        rows += [(prefix + label, value) for label, value in own]
    return rows


def _per_input(values: Iterable[str], separator: str = ", ") -> str:
    listed = list(values)
    return listed[0] if len(set(listed)) == 1 else separator.join(listed)


def _describe_basis(basis: Basis) -> str:
    if isinstance(basis, Laguerre):
        return f"Laguerre({basis.sizes}, pole={basis.pole:.4g})"
    if isinstance(basis, Kautz):
        poles = ", ".join(f"{pole:.4g}" for pole in basis.known_poles())
        return f"Kautz({basis.sizes}, poles=[{poles}])"
    if isinstance(basis, FilterBank):
        return f"FilterBank of {basis.size} functions over {basis.reach} lags"
    return f"{type(basis).__name__}({basis.sizes})"
