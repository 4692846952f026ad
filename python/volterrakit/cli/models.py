"""The model that a user's choices describe, and the linear one to compare it with."""

from typing import Any

import volterrakit as vk
from volterrakit.cli.choices import Choices, ModelFamily

# Laguerre functions by order; the last serves all higher orders. Many functions need many samples.
SIZES_FOR_LONG = (24, 14, 10, 6, 4)
SIZES_FOR_SHORT = (8, 8, 8, 4)
NETWORK_SIZE_FOR_LONG, NETWORK_SIZE_FOR_SHORT = 20, 8
LONG_PER_INPUT = 5000


def build_models(
    choices: Choices, n_samples: int, delays: list[int], skip_missing: bool
) -> tuple[Any, Any]:
    """Both are unfitted. The linear model has the other's delay, and its largest basis."""
    n_inputs = len(delays)
    sizes = _sizes(choices, n_samples >= LONG_PER_INPUT * n_inputs, n_inputs)

    def settings(own: int | list[int]) -> dict[str, Any]:
        pole = "auto" if choices.pole is None else choices.pole
        basis = vk.Taps(own) if choices.lags else vk.Laguerre(own, pole)
        return {
            "basis": basis if n_inputs == 1 else [basis] * n_inputs,
            "delay": delays[0] if n_inputs == 1 else delays,
            "missing": "skip" if skip_missing else "raise",
        }

    penalty = "auto" if choices.is_penalized else None
    linear = vk.VolterraRegressor(1, penalty=penalty, **settings(max(sizes)))
    shared = settings(sizes if len(set(sizes)) > 1 else sizes[0])
    if choices.family == ModelFamily.svn:
        return vk.SeparableVolterraNetwork(degree=choices.order, **shared), linear
    if choices.family == ModelFamily.tlp:
        return vk.ThreeLayerPerceptron(**shared), linear
    return vk.VolterraRegressor(choices.order, penalty=penalty, **shared), linear


def _sizes(choices: Choices, is_long: bool, n_inputs: int) -> list[int]:
    if choices.lags:
        return [choices.lags]
    if choices.sizes:
        return list(choices.sizes)
    if choices.family != ModelFamily.volterra:
        return [NETWORK_SIZE_FOR_LONG if is_long else NETWORK_SIZE_FOR_SHORT]
    table = SIZES_FOR_LONG if is_long else SIZES_FOR_SHORT
    # Inputs share the higher orders' functions, which keeps the number of cross terms level.
    higher = [*table[1:], *table[-1:] * 32][: choices.order - 1]
    sizes = [table[0], *(max(2, -(-size // n_inputs)) for size in higher)]
    # A list must be as long as the order. One size lets the library refuse an absurd order.
    return sizes if len(sizes) == choices.order else sizes[:1]
