import json
import shlex
from typing import NamedTuple

import pandas as pd
import pytest
from scipy.signal import lfilter

from volterrakit.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def figures(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def table(tmp_path, rng):
    """The contents of rig.csv: y is quadratic in u, and z depends on u and w."""
    u, w, noise = rng.normal(size=(3, 1000))
    v = lfilter([0.5], [1, -0.5], u)
    table = pd.DataFrame({"u": u, "w": w, "y": v + v**2 + 0.02 * noise, "z": v + u * w})
    table.to_csv(tmp_path / "rig.csv", index=False)
    return table
