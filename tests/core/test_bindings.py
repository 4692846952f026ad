"""Misuse of the private module raises; it never panics."""

import re
from pathlib import Path

import numpy as np
import pytest

from volterrakit import _core

X = np.zeros((10, 1))
FILTERS = _core.Filters([(_core.Bank.taps(3), 0, 0.0, 1.0, 0.0)])
TERMS = _core.Terms(3, [np.array([[0], [1], [2]], dtype=np.uint32)])


def block(x=X, runs=((0, 10),)):
    return _core.Block(FILTERS, x, x[:, :0], [], np.array(runs))


def predictor():
    return _core.Predictor(FILTERS, [(_core.Readout.polynomial(3, 0, []), 0, 1)])


MISUSES = {
    "at least one lag": lambda: _core.Bank.taps(0),
    "unit circle": lambda: _core.Bank.cascade([1.0], 2, 10),
    "must ascend": lambda: block(runs=[(5, 8), (0, 3)]),
    "passes the end": lambda: TERMS.regressors(block(runs=[(0, 11)]), 1),
    "one column per input": lambda: TERMS.regressors(block(np.zeros((10, 2))), 1),
    "no such variable": lambda: _core.Terms(2, [np.array([[2]], dtype=np.uint32)]),
    "not shift invariant": lambda: _core.Moments(_core.Terms(3, [np.uint32([[2]])]), 0, [3]),
    "three times the lags": lambda: _core.Moments(TERMS, 0, [3], 8),
    "other filters": lambda: _core.Moments(TERMS, 0, [2, 1]).gram(block(), 1),
    "other outputs": lambda: _core.Moments(TERMS, 1).gram(block(), 1),
    "number of coefficients": lambda: _core.Readout.polynomial(3, 0, [(2, [0, 1], np.zeros(2))]),
    "wrong shape": lambda: predictor().predict(X, np.zeros((11, 1)), 1),
    "too large": lambda: _core.positions(1000, 9),
    "does not have": lambda: _core.use_instruction_set("mmx"),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_refused(message):
    with pytest.raises(ValueError, match=message):
        MISUSES[message]()


def test_every_vector_instruction_is_inlined():
    """One that is left as a function makes its kernel twenty times slower, on any machine that has
    that instruction set. Such a function shows in the module's symbols."""
    assert re.findall(rb"_mm(?:256|512)_\w+", Path(_core.__file__).read_bytes()) == []


def test_the_peak_loop_counts_whole_vectors(instruction_set):
    lanes = {"scalar": 1, "neon": 2, "avx2": 4, "avx512": 8, "emulated512": 8}[instruction_set]
    assert _core.saturate(10) == 10 * 12 * lanes
