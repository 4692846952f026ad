"""Every family of systems gives the same interface, and its parts agree with each other."""

import pickle

import numpy as np
import pytest

import volterrakit as vk
from deployed import RECIPES, X, fitted
from reference.operations import run
from support import assert_close
from volterrakit.base.work import Work
from volterrakit.system.system import System

Z = (X - X.mean(axis=0)) @ [1, 0.5j]


@pytest.fixture(params=[*RECIPES, "baseband", "low rank"], scope="module")
def case(request):
    """A system, and an input that goes far past its training range."""
    if request.param == "baseband":
        model = vk.MemoryPolynomial(3, n_lags=3, cross=1, cross_lags=2, delay=-1)
        return model.fit(Z, Z * np.cos(abs(Z))).system_, np.r_[Z[:40], 8 * Z[:40]]
    if request.param == "low rank":
        x, noise = np.random.default_rng(0).normal(size=(2, 2000))
        u = np.convolve(x, 0.7 ** np.arange(10))[: len(x)]
        y = u + 0.3 * u**2 - 0.1 * u**3 + 0.1 * noise
        system = vk.VolterraRegressor(3, n_lags=40).fit(x, y).system_
        assert system.outputs[0].readout.low_rank
    else:
        system = fitted(request.param).system_
    x = X[:40, : system.n_inputs]
    return system, np.vstack([x, 8 * x - 7 * x.mean(axis=0)])


def columns(values):
    return np.ascontiguousarray(values).view(float).reshape(len(values), -1)


def test_the_step_and_the_stream_give_the_prediction(case):
    system, x = case
    step = system.emit()
    want = columns(system.predict(x))[: len(x) - step.latency]
    assert_close(run(step, columns(x))[step.latency :], want, 1e-9)
    stream = system.stream()
    blocks = np.concatenate([stream.process(block) for block in np.split(x, [1, 30])])
    assert_close(columns(blocks)[stream.latency :], want, 1e-9)


def test_errors_are_those_of_the_prediction(case):
    system, x = case
    x = np.concatenate([x[:40]] * 10)
    predicted = system.predict(x)
    y = np.arange(len(x)) % 2 if system.link else predicted + 0.1 * np.roll(predicted, 5, axis=0)
    errors = system.errors(system.check_pair(x, y, None, system), False, Work())
    scored = slice(system.warmup, len(x) - system.lookahead)
    assert_close(errors.rms, np.sqrt(np.mean(abs(y - predicted)[scored] ** 2, axis=0)).ravel())
    if not system.link:
        assert 1 - errors.score == pytest.approx(vk.nmse(y[scored], predicted[scored]))


def test_fields_give_the_same_system(case):
    system, x = case
    for copy in System.from_fields(system.to_fields()), pickle.loads(pickle.dumps(system)):
        assert type(copy) is type(system)
        assert copy.describe() == system.describe()
        assert np.array_equal(copy.predict(x), system.predict(x))


def test_a_model_always_exports_the_same_text(case, tmp_path):
    for name in "first.h", "second.h":
        case[0].export_c(tmp_path / name)
    assert (tmp_path / "first.h").read_text() == (tmp_path / "second.h").read_text()


@pytest.mark.parametrize("name", [name for name in vk.__all__ if name[0].isupper()])
def test_public_classes_offer_no_internal_method(name):
    internal = {
        "fit_samples",
        "write_fit",
        "read_fit",
        "file_fields",
        "prepare",
        "started",
        "solve",
    }
    assert not internal & set(dir(getattr(vk, name)))


def test_a_stream_refuses_a_bad_block_and_starts_again_on_reset(case):
    system, x = case
    stream = system.stream()
    first = stream.process(x[:20])
    with pytest.raises(ValueError, match="NaN"):
        stream.process(np.nan * x[:2])
    stream.reset()
    assert np.array_equal(stream.process(x[:20]), first)
