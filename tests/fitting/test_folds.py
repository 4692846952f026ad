"""Folds of rows and of sums, and the gain on them."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from support import assert_close
from volterrakit.base.work import Work
from volterrakit.fitting.folds import cut_folds, folds_of_sums, held_out_gain
from volterrakit.signals.activity import QUIET, Activity


def rows_of(runs):
    return [row for start, end in runs for row in range(start, end)]


def folds_of(x, runs=None, **settings):
    runs = np.array(runs or [[0, len(x)]])
    return cut_folds(runs, Activity.of_rows(x[:, None]), **settings)


def alternating(amplitudes):
    return amplitudes * (-1.0) ** np.arange(len(amplitudes))


@pytest.mark.parametrize("n_folds", [2, 5, 10])
@pytest.mark.parametrize("runs", [[[0, 1000]], [[7, 300], [340, 341], [600, 990]]])
def test_folds_are_consecutive_parts_of_the_runs(rng, runs, n_folds):
    folds = folds_of(rng.normal(size=1000) * np.linspace(0, 3, 1000), runs, n_folds=n_folds)
    assert len(folds.held) == n_folds
    assert [row for held in folds.held for row in rows_of(held)] == rows_of(runs)
    for held in folds.held:
        assert rows_of(folds.others(held)) == sorted({*rows_of(runs)} - {*rows_of(held)})


@pytest.mark.parametrize("amplitude", [0, 3], ids=["silent", "steady"])
def test_an_even_input_gets_folds_of_one_length(amplitude):
    folds = folds_of(alternating(np.full(1600, amplitude)))
    assert [len(rows_of(held)) for held in folds.held] == [320] * 5


def test_folds_share_the_energy_of_an_uneven_input():
    x = alternating(np.repeat([0, 1, 5, 0.3], 1600))
    # A silent row still counts for something.
    energies = x**2 + QUIET * np.mean(x**2)
    shares = [energies[rows_of(held)].sum() / energies.sum() for held in folds_of(x).held]
    assert_close(shares, [0.2] * 5, 0.01)


def test_a_delay_moves_the_cuts_with_the_response():
    x = alternating(np.repeat([0, 1, 0], [800, 160, 640]))
    prompt = folds_of(x).held[2]
    assert 800 < prompt[0, 0] < prompt[0, 1] < 960
    assert_close(folds_of(x, delay=320).held[2], folds_of(np.roll(x, 320)).held[2])


@pytest.mark.parametrize("spike", [0, 16, 39])
def test_each_fold_gets_a_row_wherever_the_energy_lies(spike):
    x = np.zeros(40)
    x[spike] = 1
    folds = folds_of(x, n_folds=40)
    assert [rows_of(held) for held in folds.held] == [[row] for row in range(40)]


def test_fewer_rows_than_folds_are_refused(rng):
    with pytest.raises(ValueError, match=r"at least 5 rows .* there are 4"):
        folds_of(rng.normal(size=100), [[10, 12], [50, 52]])


def test_folds_of_sums_give_the_sums_over_the_other_rows(rng):
    x = rng.normal(size=(4, 25, 3))
    folds = folds_of_sums([part.T @ part for part in x])
    pairs = folds.each(lambda others, held: (others, held), Work(2), cost=1e9)
    assert len(pairs) == 4
    for fold, (others, held) in enumerate(pairs):
        rest = np.vstack(np.delete(x, fold, axis=0))
        assert_close(others, rest.T @ rest)
        assert_close(held, x[fold].T @ x[fold])


def test_the_gain_over_its_error_is_the_paired_t_statistic(rng):
    losses, without = rng.uniform(1, 2, size=(2, 5))
    gain, error = held_out_gain(losses, without, 20)
    assert gain == pytest.approx((without.sum() - losses.sum()) / 20)
    assert gain / error == pytest.approx(ttest_rel(without, losses).statistic)


def test_a_constant_output_has_no_gain():
    assert held_out_gain(np.zeros(5), np.zeros(5), 0.0) == (0, 0)
