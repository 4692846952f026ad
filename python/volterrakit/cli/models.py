"""The model that a user's choices describe, and the linear one to compare it with."""

from collections.abc import Sequence
from typing import Any

import volterrakit as vk
from volterrakit.cli.choices import Choices, ModelFamily

# The Laguerre functions for a pole that is given without a size.
N_FUNCTIONS = 8


def build_models(choices: Choices, delays: list[int], skip_missing: bool) -> tuple[Any, Any]:
    """Both are unfitted. The linear model has the other's delay, and its largest given basis."""
    n_inputs, pole = len(delays), "auto" if choices.pole is None else choices.pole
    given = [choices.lags] if choices.lags else choices.sizes or [N_FUNCTIONS] * (pole != "auto")

    def settings(sizes: Sequence[int]) -> dict[str, Any]:
        own = list(sizes) if len(set(sizes)) > 1 else max(sizes, default=0)
        basis = vk.Taps(own) if choices.lags else vk.Laguerre(own, pole)
        return {
            "basis": None if not sizes else basis if n_inputs == 1 else [basis] * n_inputs,
            "delay": delays[0] if n_inputs == 1 else delays,
            "missing": "skip" if skip_missing else "raise",
        }

    penalty = "auto" if choices.is_penalized else None
    linear = vk.VolterraRegressor(1, penalty=penalty, **settings(sorted(given)[-1:]))
    if choices.family == ModelFamily.svn:
        return vk.SeparableVolterraNetwork(degree=choices.order, **settings(given)), linear
    if choices.family == ModelFamily.ssn:
        shared = {name: value for name, value in settings([]).items() if name != "basis"}
        return vk.StateSpaceNetwork(**shared), linear
    if choices.family == ModelFamily.tlp:
        return vk.ThreeLayerPerceptron(**settings(given)), linear
    return vk.VolterraRegressor(choices.order, penalty=penalty, **settings(given)), linear
