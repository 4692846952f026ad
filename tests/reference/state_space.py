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


def simulate(sizes, curve_sizes, parameters, x, start):
    """Each sample's outputs and then its row, and the last state."""
    (n, m, p), k = sizes, len(curve_sizes)
    ends = np.cumsum([(n + p) * (n + m + 1 + k), k * (n + m + 1), *curve_sizes])
    matrix, mix, *curves, _ = np.split(parameters, ends)
    state, rows = start, []
    for inputs in x:
        linear = np.r_[state, inputs, 1]
        row = np.r_[linear, list(map(curve, curves, mix.reshape(k, n + m + 1) @ linear))]
        state, y = np.split(matrix.reshape(n + p, -1) @ row, [n])
        rows.append(np.r_[y, row])
    return np.reshape(rows, (len(x), p + n + m + 1 + k)), state


def jacobian(sizes, curve_sizes, parameters, x, start):
    """Slopes in the start and then the parameters: `(len(x) * n_outputs, unknowns)`."""
    unknowns, n = np.r_[start, parameters], len(start)
    columns = [
        simulate(sizes, curve_sizes, own[n:], x, own[:n])[0][:, : sizes[2]].imag.ravel() * 1e30
        for own in unknowns + 1e-30j * np.eye(len(unknowns))
    ]
    return np.transpose(columns)
