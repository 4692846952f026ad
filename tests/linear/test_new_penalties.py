"""A penalty is only its mathematics: the solvers fit under one that they have never seen."""

import numpy as np
import pytest

import volterrakit as vk
from support import assert_close
from volterrakit.base import linalg
from volterrakit.estimators import regressor
from volterrakit.linear.least_squares import SubsetSolver
from volterrakit.linear.penalty import Factored, QuadraticPenalty, TermSelection
from volterrakit.linear.quadratic import QuadraticSolver

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
X = (X - X.mean(axis=0)) / X.std(axis=0)
Y = X @ [1, 0, -2, 0] + 0.3 * RNG.normal(size=400)
Y = (Y - Y.mean()) / Y.std()


class Ridge(QuadraticPenalty):
    phrase = name = "a ridge"
    strength = 0.5

    def matrix(self, layout, filters, work):
        return np.eye(layout.n_terms)


class TwoStrongest(TermSelection):
    phrase = "with two terms"

    def least_rows(self, layout):
        return 2

    def select(self, equations, layout, on_taps, work):
        kept = np.sort(np.argsort(abs(equations.cross[0]))[-2:])
        factor = linalg.cholesky(equations.gram[np.ix_(kept, kept)], work)
        return Factored(factor, kept, np.ones(2), 1.0)


def fitted(monkeypatch, solver, **settings):
    monkeypatch.setattr(regressor, "solver_for", lambda penalty: solver)
    return vk.VolterraRegressor(1, n_lags=1, **settings).fit(X, Y)


def test_a_quadratic_form(monkeypatch):
    want = np.linalg.solve(X.T @ X + 0.5 * len(X) * np.eye(4), X.T @ Y)
    assert_close(fitted(monkeypatch, QuadraticSolver(Ridge())).coef_, want)


@pytest.mark.parametrize(("loss", "tolerance"), [("squared", 1e-9), ("huber", 0.02)])
def test_a_rule_that_selects_terms(monkeypatch, loss, tolerance):
    coefs = fitted(monkeypatch, SubsetSolver(TwoStrongest()), loss=loss).coef_
    assert not coefs[[1, 3]].any()
    assert_close(coefs[[0, 2]], np.linalg.lstsq(X[:, [0, 2]], Y)[0], tolerance)
