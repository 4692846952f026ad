import pytest
from core.cases import loss_arguments
from hypothesis import given
from scipy.optimize import minimize_scalar

from reference.networks import errors
from support import assert_close, generators
from volterrakit.fitting.options import LOSSES


@given(loss_arguments, generators)
def test_each_loss_has_the_formula_of_the_core(arguments, rng):
    name, scale = arguments
    loss = type(LOSSES[name])(scale)
    y = rng.integers(2 if name == "logistic" else 6, size=50).astype(float)
    f = 2 * rng.normal(size=50)
    total, gradients, curvatures = errors(f, y, None, loss.compiled)
    assert loss.value(y, f).sum() == pytest.approx(total)
    assert_close(loss.derivatives(y, f), [gradients, curvatures])
    assert_close((loss.value(y, f + 1e-6) - loss.value(y, f - 1e-6)) / 4e-6, gradients, 1e-5)


@pytest.mark.parametrize("name", ["squared", "logistic", "poisson"])
def test_the_best_constant_has_the_least_loss(name, rng):
    loss = LOSSES[name]
    y = rng.integers(2, size=200).astype(float)
    weights = rng.random(200) + y
    best = minimize_scalar(lambda f: weights @ loss.value(y, f), (-1, 1)).x
    assert loss.best_constant(y, weights) == pytest.approx(best, abs=1e-6)
