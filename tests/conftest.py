import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from volterrakit import _core
from volterrakit.signals import runs
from volterrakit.signals.activity import Activity

# The instruction set is a function-scoped fixture, and holds for all of a test's examples.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    """Runs a test once on each instruction set that this processor has."""
    _core.use_instruction_set(request.param)
    yield request.param
    _core.use_instruction_set(_core.instruction_sets()[0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def equal_folds(monkeypatch):
    """Cuts folds by their rows, as the references do, and not by their energy."""

    def ranks(_, rows, shares, delay=0):
        return (np.multiply(shares, runs.count(rows)) + 1e-9).astype(np.int64)

    monkeypatch.setattr(Activity, "ranks", ranks)
