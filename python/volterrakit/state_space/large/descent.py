"""One round of stochastic gradient descent, whose rate rises, holds, and falls to zero."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from volterrakit.state_space.large.gradients import Gradients
from volterrakit.state_space.large.soap import Soap
from volterrakit.state_space.large.start import row_scales
from volterrakit.system.dynamics import Dynamics

# The rate rises over so many steps, and falls over this share of them all.
RISE, FALL = 100, 0.7
# The units' mixes move at this share of the rate.
MIX_RATE = 0.4
# A gradient is clipped at this many times the running mean of the sizes, which spans so many steps.
CLIP, CLIP_STEPS = 2.0, 20
# The steps between projections of the poles, and those that a recorded loss is the mean of.
POLE_STEPS, LOSS_STEPS = 10, 50
# A descent has diverged if that loss is this many times its least.
DIVERGED = 10.0


def descend(
    start: Dynamics,
    gradients: Gradients,
    n_steps: int,
    rate: float,
    slowest: float,
    advance: Callable[[float], None],
) -> tuple[Dynamics, list[float]]:
    """Also gives the losses. When it diverges, it goes back to its best at half the rate."""
    flat = start.flat.copy()
    # Its arrays are views of `flat`.
    moving = start.with_flat(flat)
    n_weights = moving.matrix.size + moving.mix.size
    scales = row_scales(start)
    parts = [(moving.matrix, scales, 1.0)]
    if start.n_units:
        parts.append((moving.mix, np.ones((1, 1)), MIX_RATE))
    best = flat.copy()
    losses: list[float] = []
    recent: list[float] = []
    optimisers = [Soap(*part.shape) for part, _, _ in parts]
    usual_size = 0.0
    gradients.restart()
    for step in range(n_steps):
        loss, gradient = gradients.next(flat[:n_weights])
        if not loss and not gradient.any():
            # Every lane is in its run-in.
            continue
        recent.append(loss)
        size = float(np.linalg.norm(gradient))
        if np.isfinite(size):
            clipped = min(size, CLIP * (usual_size or size))
            usual_size += (clipped - usual_size) / (CLIP_STEPS if usual_size else 1)
            slopes = np.split(gradient * (clipped / (size or 1)), [moving.matrix.size])
            height = rate * min((1 + optimisers[0].n_steps) / RISE, 1, (1 - step / n_steps) / FALL)
            for (part, scale, share), soap, slope in zip(parts, optimisers, slopes, strict=False):
                part -= height * share * scale * soap.direction(scale * slope.reshape(part.shape))
        if step % POLE_STEPS == 0:
            moving.matrix[:] = replace(moving).stabilised(slowest).matrix
            advance(POLE_STEPS)
        if len(recent) == LOSS_STEPS or not np.isfinite(size):
            mean = float(np.mean(recent)) if np.isfinite(size) else np.inf
            recent.clear()
            if mean < DIVERGED * min(losses, default=np.inf):
                best = flat.copy() if mean < min(losses, default=np.inf) else best
                losses.append(mean)
            else:
                flat[:] = best
                rate /= 2
                optimisers = [Soap(*part.shape) for part, _, _ in parts]
                gradients.restart()
    return start.with_flat(flat).stabilised(slowest), losses
