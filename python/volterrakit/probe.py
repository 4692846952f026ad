"""Reading a system's degree from simple experiments, before any model is fitted."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtrc

from volterrakit.base.arguments import Floats, finite_array, number
from volterrakit.base.warn import warn

MAX_HARMONICS = 40
STANDARD_ERRORS = 5.0
SIGNIFICANCE = 1e-3
MAX_SWEEP_DEGREE = 9
# Errors below this share of a signal are rounding.
ROUNDING = 1e-10


def degree_from_harmonics(y: ArrayLike, frequency: float) -> int:
    """The highest harmonic in the steady response to a sinusoid, which is the system's degree.

    A harmonic counts if it is five standard errors above zero, taking the noise to be white.
    Those past half the sampling rate are looked for at their aliases. A system of higher degree
    may hide its last harmonics in the noise: drive it as hard as it will be driven in use.

    Parameters
    ----------
    y : array of shape (n,)
        The response, with its transient cut off.
    frequency : float
        Of the sinusoid, in cycles per sample. It need not divide the record.

    Returns
    -------
    int
        0 if not even the sinusoid itself shows.

    Examples
    --------
    >>> tone = np.sin(2 * np.pi * 0.0237 * np.arange(1000))
    >>> degree_from_harmonics(tone + 0.01 * tone**4, 0.0237)
    4
    """
    values = finite_array("y", y, ndim=1)
    if not 0 < number("frequency", frequency) < 0.5:
        raise ValueError(
            f"frequency is in cycles per sample, so it must lie between 0 and 0.5, but is "
            f"{frequency}. Divide it by the sampling rate."
        )
    n = len(values)
    count = _distinct_harmonics(frequency, n)
    if count < 2:
        raise ValueError(
            f"{n} samples at frequency {frequency:g} cannot tell the first two harmonics apart. "
            "Record more cycles, at a frequency that is not a simple fraction such as 1/3 or 1/4."
        )
    peak = abs(values).max() or 1.0
    values = values / peak - np.mean(values / peak)

    def blocks() -> Iterator[tuple[Floats, Floats]]:
        for start in range(0, n, 2**14):
            part = values[start : start + 2**14]
            phases = frequency * np.arange(start, start + len(part)) % 1
            waves = np.exp(2j * np.pi * np.outer(phases, range(1, count + 1))).view(np.float64)
            yield np.column_stack([np.ones(len(part)), waves]), part

    sums = sum(waves.T @ np.column_stack([waves, part]) for waves, part in blocks())
    covariance = np.linalg.inv(np.asarray(sums)[:, :-1])
    coefs = covariance @ np.asarray(sums)[:, -1]
    residual = sum(np.sum((part - waves @ coefs) ** 2) for waves, part in blocks())
    variance = max(residual / (n - len(coefs)), n * ROUNDING**2)

    def stands_out(harmonic: int) -> bool:
        pair = slice(2 * harmonic - 1, 2 * harmonic + 1)
        power = coefs[pair] @ np.linalg.solve(covariance[pair, pair], coefs[pair])
        # The F distribution allows for a noise level that is known from few samples.
        tail = fdtrc(2, n - len(coefs), power / variance / 2)
        return bool(tail < np.exp(-(STANDARD_ERRORS**2) / 2))

    degree = max(filter(stands_out, range(1, count + 1)), default=0)
    # An odd or an even system shows only every other harmonic.
    if degree >= max(count - 1, 2):
        warn(
            f"Only {count} harmonics can be told apart here, so the degree may be over {degree}. "
            "Use a lower frequency and a longer record, or a smaller amplitude."
        )
    return degree


def _distinct_harmonics(frequency: float, n: int) -> int:
    """How many harmonics lie a cycle per record apart, from each other and from their aliases."""
    # Harmonics j and k coincide when (j ± k) times the frequency is a whole number.
    multiples = frequency * np.arange(1, 2 * MAX_HARMONICS + 1)
    clashes = np.flatnonzero(abs(multiples - multiples.round()) < (1 - 1e-9) / n)
    return min(int(clashes[0]) // 2 if len(clashes) else MAX_HARMONICS, (n - 1) // 4)


def degree_from_power_sweep(input_variances: ArrayLike, output_variances: ArrayLike) -> int:
    """The degree of the polynomial that takes white noise's variance to that of the response.

    That is the system's degree. Errors are taken to be relative, and a constant allows for noise
    on the output. The result is the lowest degree that no higher one beats in an F-test at 0.1%.
    Variances of high powers of noise are hard to measure, so this needs long records.

    Parameters
    ----------
    input_variances, output_variances : arrays of shape (n_levels,)
        Three more levels than the degree are the least that can show it; ten over a wide range
        are usual.

    Examples
    --------
    >>> powers = np.linspace(0.2, 3, 10)
    >>> degree_from_power_sweep(powers, powers + 2 * powers**2)
    2
    """
    powers = finite_array("input_variances", input_variances, ndim=1)
    outputs = finite_array("output_variances", output_variances, ndim=1)
    if len(powers) != len(outputs):
        raise ValueError(
            f"There are {len(powers)} input_variances but {len(outputs)} output_variances. Give "
            "one of each for every level."
        )
    if powers.min() < 0 or outputs.min() <= 0:
        raise ValueError(
            "input_variances must not be negative, and output_variances must be over 0."
        )
    n = len(powers)
    n_levels = len(np.unique(powers))
    highest = min(n_levels - 1, n - 2, MAX_SWEEP_DEGREE)
    if highest < 2:
        raise ValueError(
            f"{n} measurements at {n_levels} level(s) cannot show a degree. Use at least 4 levels."
        )
    scaled = 2 * (powers - powers.min()) / np.ptp(powers) - 1
    weights = outputs.min() / outputs
    columns = np.polynomial.chebyshev.chebvander(scaled, highest) * weights[:, None]
    # The leading columns of an orthonormal factor span the polynomials of each degree.
    factor = np.linalg.qr(columns)[0]
    fits = np.cumsum(factor * factor.sum(axis=0), axis=1)
    errors = np.maximum(np.sum((1 - fits) ** 2, axis=0), n * ROUNDING**2)

    def beats(higher: int, lower: int) -> bool:
        spare = n - higher - 1
        added = higher - lower
        ratio = max(errors[lower] / errors[higher] - 1, 0) * spare / added
        return bool(fdtrc(added, spare, ratio) < SIGNIFICANCE)

    degrees = range(1, highest + 1)
    degree = next(low for low in degrees if not any(beats(high, low) for high in degrees[low:]))
    if degree == highest:
        warn(f"These levels show a degree of at most {highest}, so it may be higher. Add levels.")
    return degree
