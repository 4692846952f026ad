"""The fields that every saved model has: its inputs, and the units and errors of its outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from volterrakit.arguments import Floats, choice, integer, number
from volterrakit.bases.front import Front, Units, choose_bases, choose_delays
from volterrakit.io.model_file_archive import Fields
from volterrakit.io.model_file_settings import read_value, write_value
from volterrakit.model.fitted import Fitted, Setting


def write_signals(fitted: Fitted, write_output: Callable[[Any], Fields]) -> Fields:
    """`write_output` gives the fields that only this kind of model has."""
    setting, front = fitted.setting, fitted.setting.front
    inputs = [
        {
            "name": setting.input_names[i] if setting.input_names else None,
            "basis": write_value(front.bases[i]),
            "delay": front.delays[i],
            "centre": front.units.centre[i],
            "scale": front.units.scale[i],
            "rest": front.rest[i],
            "mean": setting.input_mean[i],
            "std": setting.input_std[i],
        }
        for i in range(setting.n_inputs)
    ]
    outputs = [
        {
            "centre": centre,
            "scale": scale,
            "training_nmse": output.nmse,
            "order_shares": {str(q): share for q, share in output.shares.items()},
            **write_output(output),
        }
        for output, (centre, scale) in zip(
            fitted.outputs, setting.output_units.pairs(), strict=True
        )
    ]
    return {
        "rows": setting.n_rows,
        "warmup": setting.warmup,
        "flat_output": setting.flat_output,
        "inputs": inputs,
        "outputs": outputs,
    }


def read_setting(fields: Fields) -> Setting:
    inputs, outputs = fields["inputs"], fields["outputs"]
    flat = choice("flat_output", fields["flat_output"], [True, False])
    if not inputs or not outputs or (flat and len(outputs) > 1):
        raise ValueError(f"it lists {len(inputs)} input(s) and {len(outputs)} output(s)")
    front = Front(
        choose_bases(None, [read_value(each["basis"]) for each in inputs], len(inputs)),
        choose_delays([each["delay"] for each in inputs], len(inputs)),
        _units(inputs),
        _column(inputs, "rest"),
    )
    names = tuple(each["name"] for each in inputs)
    return Setting(
        front,
        _units(outputs),
        integer("warmup", fields["warmup"], 0, 2**60),
        integer("rows", fields["rows"]),
        _column(inputs, "mean"),
        _column(inputs, "std", least=0),
        flat,
        names if all(isinstance(name, str) for name in names) else None,
    )


def read_errors(output: Fields) -> tuple[float | None, dict[int, float]]:
    """An output's training error, and each order's share."""
    shares = {int(q): number("a share", share) for q, share in output["order_shares"].items()}
    return optional_number(output, "training_nmse"), shares


def optional_number(fields: Fields, key: str) -> float | None:
    return None if fields[key] is None else number(key, fields[key])


def _column(channels: list[Fields], key: str, least: float = -np.inf) -> Floats:
    return np.array([number(key, channel[key], least) for channel in channels])


def _units(channels: list[Fields]) -> Units:
    return Units(_column(channels, "centre"), _column(channels, "scale", least=1e-300))
