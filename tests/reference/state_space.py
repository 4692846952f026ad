"""A state-space network, sample by sample. Complex parameters give exact derivatives."""

import numpy as np


def curve(coefs, z):
    """A uniform cubic B-spline on [-1, 1], its tangent out to ±2, and flat beyond."""
    count = len(coefs) - 3
    z = z if abs(z.real) < 2 else 2 * np.sign(z.real)
    inside = z if abs(z.real) < 1 else np.sign(z.real)
    first = min(int((inside.real + 1) * count / 2), count - 1)
    t = (inside + 1) * count / 2 - first
    blend = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
    a, b, c, d = blend @ coefs[first : first + 4]
    return (
        a + b * t + c * t**2 + d * t**3 + (b + 2 * c * t + 3 * d * t**2) * (z - inside) * count / 2
    )


def simulate(sizes, curve_sizes, parameters, x, start, measured=None):
    """Each sample's outputs and then its row, and the last state. Any gain comes last."""
    (n, m, p), k = sizes, len(curve_sizes)
    ends = np.cumsum([(n + p) * (n + m + 1 + k), k * (n + m + 1), *curve_sizes])
    matrix, mix, *curves, gain = np.split(parameters, ends)
    state, rows = start, []
    for t, inputs in enumerate(x):
        linear = np.r_[state, inputs, 1]
        row = np.r_[linear, list(map(curve, curves, mix.reshape(k, n + m + 1) @ linear))]
        state, y = np.split(matrix.reshape(n + p, -1) @ row, [n])
        if measured is not None and gain.size:
            state = state + gain.reshape(n, p) @ np.where(np.isnan(measured[t]), 0, measured[t] - y)
        rows.append(np.r_[y, row])
    return np.reshape(rows, (len(x), p + n + m + 1 + k)), state


def jacobian(sizes, curve_sizes, parameters, x, start, measured=None):
    """Slopes in the start and then the parameters: `(len(x) * n_outputs, unknowns)`."""
    unknowns, n = np.r_[start, parameters], len(start)
    columns = [
        simulate(sizes, curve_sizes, own[n:], x, own[:n], measured)[0][:, : sizes[2]].imag.ravel()
        for own in unknowns + 1e-30j * np.eye(len(unknowns))
    ]
    return np.transpose(columns) * 1e30


def forecast(sizes, curve_sizes, parameters, x, y, noise, state, covariance, horizon):
    """The extended Kalman filter: each row's forecast, and then its variances."""
    n, _, p = sizes
    inlets = np.vstack([parameters[len(parameters) - n * p :].reshape(n, p), np.eye(p)])

    def step(state, inputs):
        rows, following = simulate(sizes, curve_sizes, parameters + 0j, [inputs], state)
        return np.r_[following, rows[0, :p]]

    def joint(state, covariance, inputs):
        slopes = np.reshape([step(state + h, inputs).imag for h in 1e-30j * np.eye(n)], (n, n + p))
        spread = 1e60 * slopes.T @ covariance @ slopes
        return step(state, inputs).real, spread + inlets @ noise @ inlets.T

    beliefs = [(state, covariance)]
    for inputs, measured in zip(x, y, strict=True):
        mean, spread = joint(*beliefs[-1], inputs)
        known = n + np.flatnonzero(~np.isnan(measured))
        weights = np.linalg.solve(spread[np.ix_(known, known)], spread[known, :n]).T
        state = mean[:n] + weights @ (measured[known - n] - mean[known])
        beliefs.append((state, spread[:n, :n] - weights @ spread[known, :n]))
    rows = []
    for t in range(len(x)):
        origin = max(0, t + 1 - horizon)
        belief = beliefs[origin]
        for inputs in x[origin : t + 1]:
            mean, spread = joint(*belief, inputs)
            belief = mean[:n], spread[:n, :n]
        rows.append(np.r_[mean[n:], spread.diagonal()[n:]])
    return np.reshape(rows, (len(x), 2 * p))


def simulate_lanes(sizes, weights, x, starts):
    """Each stretch's outputs and last state, when every unit has the fixed curve."""
    *sizes, k = sizes
    parameters = np.r_[weights, np.tile([-1, -1, -1, 1, 1, 1], k)]
    runs = [simulate(sizes, [6] * k, parameters, *each) for each in zip(x, starts, strict=True)]
    return np.array([rows[:, : sizes[2]] for rows, _ in runs]), np.array([end for _, end in runs])


def pull_back_lanes(sizes, weights, x, starts, cotangents):
    """By the adjoint: the gradient of `Σ cotangents · y` in the weights."""
    n, m, p, k = sizes
    matrix, mix = np.split(weights, [(n + p) * (n + m + 1 + k)])
    matrix, mix = matrix.reshape(n + p, -1), mix.reshape(k, n + m + 1)
    parameters = np.r_[weights, np.tile([-1, -1, -1, 1, 1, 1], k)]
    of_matrix, of_mix = np.zeros(matrix.shape), np.zeros(mix.shape)
    for inputs, start, given in zip(x, starts, cotangents, strict=True):
        rows = simulate((n, m, p), [6] * k, parameters, inputs, start)[0][:, p:]
        of_state = np.zeros(n)
        for row, cotangent in zip(rows[::-1], given[::-1], strict=True):
            later = np.r_[of_state, cotangent]
            linear = row[: n + m + 1]
            slopes = [1e30 * curve(parameters[-6:], z + 1e-30j).imag for z in mix @ linear]
            of_z = later @ matrix[:, n + m + 1 :] * slopes
            of_matrix += np.outer(later, row)
            of_mix += np.outer(of_z, linear)
            of_state = later @ matrix[:, :n] + of_z @ mix[:, :n]
    return np.r_[of_matrix.ravel(), of_mix.ravel()]
