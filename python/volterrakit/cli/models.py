"""The model that a user's choices describe."""

from typing import Any

import volterrakit as vk
from volterrakit.cli.choices import Choices

# For a pole that is given without a size, and for a model without an order.
N_FUNCTIONS, ORDER = 8, 3


def build_model(choices: Choices, missing: str, is_complex: bool) -> Any:
    """Unfitted. None leaves the choice to `identify`."""
    settings: dict[str, Any] = {"delay": choices.samples_late, "missing": missing}
    if choices.family == "auto":
        return None
    penalty = None if choices.penalty == "none" else "auto"
    if is_complex:
        if choices.family != "volterra" or choices.sizes or choices.pole is not None:
            raise ValueError(
                "Complex channels get a memory polynomial, which takes --order, --lags, --delay "
                "and --penalty, but no other model or basis."
            )
        settings |= {"n_lags": choices.lags or "auto", "penalty": penalty}
        return vk.MemoryPolynomial(choices.order or "auto", **settings)
    if choices.family == "ssn":
        return vk.StateSpaceNetwork(**settings)
    sizes = choices.sizes
    settings["basis"] = _basis(choices)
    order = choices.order or (len(sizes) if len(sizes) > 1 else ORDER)
    if choices.family == "svn":
        return vk.SeparableVolterraNetwork(degree=order, **settings)
    if choices.family == "tlp":
        return vk.ThreeLayerPerceptron(**settings)
    return vk.VolterraRegressor(order, penalty=penalty, **settings)


def _basis(choices: Choices) -> Any:
    sizes = choices.sizes if len(choices.sizes) > 1 else max(choices.sizes, default=N_FUNCTIONS)
    if choices.lags:
        return vk.Taps(choices.lags)
    if choices.kautz:
        return vk.Kautz(sizes)
    if choices.pole is not None:
        return vk.Laguerre(sizes, choices.pole)
    return vk.Laguerre(sizes) if choices.laguerre else None
