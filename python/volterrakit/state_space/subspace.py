"""The linear start, by subspace identification in the manner of Van Overschee and De Moor's N4SID.

A state is what the past adds to future inputs, about future outputs.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from volterrakit.base.arguments import Floats
from volterrakit.state_space.batch import Batch
from volterrakit.state_space.objective import BatchFit
from volterrakit.system.dynamics import Dynamics

LEAST_HORIZON = 12
# The most past values, over all channels, that a state is made from.
MOST_PAST = 600
SLOWEST_PREDICTOR = 0.999


def _windows(batch: Batch, n_states: int) -> Floats | None:
    """`(count, channels, 2 · horizon)`: a past and a future, wherever they hold no gap."""
    values = batch.filtered(np.hstack([batch.v, batch.y]))
    n_channels = values.shape[1]
    longest = int(np.diff(batch.bounds).max())
    horizon = min(max(LEAST_HORIZON, 2 * n_states), longest // 3, len(values) // (6 * n_channels))
    horizon = min(horizon, MOST_PAST // n_channels)
    if not (n_states and horizon * batch.y.shape[1] >= n_states):
        return None
    parts = [values[a:b] for a, b in batch.spans if b - a > 2 * horizon]
    windows = np.concatenate([sliding_window_view(part, 2 * horizon, axis=0) for part in parts])
    windows = windows[~np.isnan(windows).any(axis=(1, 2))]
    return windows if len(windows) > 2 * horizon * n_channels else None


def subspace_fit(batch: Batch, n_states: int, slowest: float) -> BatchFit:
    m = batch.v.shape[1]
    starts = np.zeros((len(batch.spans), n_states))
    windows = _windows(batch, n_states)
    if windows is None:
        return BatchFit(_unread_chain(batch, n_states), starts)
    horizon = windows.shape[2] // 2
    count = len(windows)
    past, following = (windows[..., lag : lag + horizon].reshape(count, -1) for lag in (0, 1))
    future_x = windows[:, :m, horizon:].reshape(count, -1)
    future_y = windows[:, m:, horizon:].reshape(count, -1)
    regressors = np.column_stack([past, future_x, np.ones(count)])
    weights = ridge_solution(regressors, future_y)[: past.shape[1]]
    predicted = past @ weights
    _, directions = np.linalg.eigh(predicted.T @ predicted)
    weights = weights @ directions[:, ::-1][:, :n_states]
    weights /= (past @ weights).std(axis=0) + 1e-12
    present = windows[..., horizon]
    row = np.column_stack([past @ weights, present[:, :m], np.ones(count)])
    matrix = ridge_solution(row, np.hstack([following @ weights, present[:, m:]])).T.copy()
    return BatchFit(Dynamics.linear(n_states, matrix).stabilised(slowest, reflects=True), starts)


def predictor_fit(batch: Batch, n_states: int, fed_back: Sequence[int]) -> BatchFit:
    """In innovation form, by Chiuso's predictor-based method, which holds in a closed loop too.

    A state is what the past adds to the coming predictions of a long ARX model.
    """
    m = batch.v.shape[1]
    p = batch.y.shape[1]
    starts = np.zeros((len(batch.spans), n_states))
    windows = _windows(batch, n_states)
    if windows is None:
        chain = replace(_unread_chain(batch, n_states), gain=np.zeros((n_states, p)))
        return BatchFit(chain, starts)
    count, n_channels, length = windows.shape
    horizon = length // 2
    past, following = (windows[..., lag : lag + horizon].reshape(count, -1) for lag in (0, 1))
    x, y = np.hsplit(windows[..., horizon], [m])
    direct = np.column_stack([x * ~np.isin(np.arange(m), fed_back), np.ones(count)])
    arx = ridge_solution(np.hstack([past, direct]), y)[: past.shape[1]]
    padded = np.pad(arx.reshape(n_channels, horizon, p), [(0, 0), (horizon, 0), (0, 0)])
    shifted = [padded[:, first : first + horizon] for first in range(1, 1 + horizon)]
    weights = np.dstack(shifted).reshape(past.shape[1], -1)
    predicted = (past - past.mean(axis=0)) @ weights
    _, directions = np.linalg.eigh(predicted.T @ predicted)
    weights = weights @ directions[:, ::-1][:, :n_states]
    weights /= (past @ weights).std(axis=0) + 1e-12
    states = past @ weights
    outputs = ridge_solution(np.hstack([states, direct]), y).T
    steps = ridge_solution(np.column_stack([states, x, np.ones(count), y]), following @ weights).T
    predictor = Dynamics.linear(n_states, np.vstack([steps[:, :-p], outputs]))
    predictor = predictor.stabilised(SLOWEST_PREDICTOR, reflects=True)
    gain = steps[:, -p:].copy()
    matrix = np.vstack([predictor.state_rows + gain @ outputs, outputs])
    return BatchFit(replace(predictor, matrix=matrix, gain=gain), starts)


def _unread_chain(batch: Batch, n_states: int) -> Dynamics:
    """For a record too broken for windows: a line of leaky delays, which no output reads yet."""
    matrix = np.zeros((n_states + batch.y.shape[1], n_states + batch.v.shape[1] + 1))
    matrix[:n_states, :n_states] = 0.3 * np.eye(n_states) + 0.7 * np.eye(n_states, k=-1)
    matrix[:n_states, n_states:-1] = np.eye(n_states, batch.v.shape[1])
    return Dynamics.linear(n_states, matrix)


def ridge_solution(columns: Floats, targets: Floats) -> Floats:
    return loaded_solution(columns.T @ columns, columns.T @ targets, 1e-9)


def loaded_solution(gram: Floats, cross: Floats, share: float) -> Floats:
    """With this share added to the diagonal."""
    loaded = gram + np.diag(share * gram.diagonal() + 1e-12)
    return np.linalg.solve(loaded, cross).astype(np.float64)
