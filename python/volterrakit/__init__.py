"""Identify nonlinear dynamic systems from input-output recordings."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from volterrakit import penalties as penalties
    from volterrakit import plot as plot
    from volterrakit import probe as probe
    from volterrakit import symmetry as symmetry
    from volterrakit.bases import FilterBank as FilterBank
    from volterrakit.bases import Kautz as Kautz
    from volterrakit.bases import Laguerre as Laguerre
    from volterrakit.bases import Taps as Taps
    from volterrakit.io.model_file import load as load
    from volterrakit.io.recordings import Recording as Recording
    from volterrakit.io.recordings import read_recording as read_recording
    from volterrakit.model.scores import nmse as nmse
    from volterrakit.networks.modes import principal_modes as principal_modes
    from volterrakit.networks.perceptron import ThreeLayerPerceptron as ThreeLayerPerceptron
    from volterrakit.networks.separable import SeparableVolterraNetwork as SeparableVolterraNetwork
    from volterrakit.networks.threshold import ThresholdClassifier as ThresholdClassifier
    from volterrakit.polynomial.features import VolterraFeatures as VolterraFeatures
    from volterrakit.polynomial.kernel_penalty import KernelPenalty as KernelPenalty
    from volterrakit.polynomial.regressor import VolterraRegressor as VolterraRegressor

# joblib sets this in its workers to their share of the machine. It is read once, as OpenMP does,
# because starting a Dask cluster later sets it to 1 in the parent process too.
_THREAD_LIMIT = os.environ.get("OMP_NUM_THREADS", "")

# Names are imported when first used, so that the command line starts without scikit-learn.
_SUBMODULES = ["penalties", "plot", "probe", "symmetry"]
_HOMES = {
    "FilterBank": "bases",
    "Kautz": "bases",
    "KernelPenalty": "polynomial.kernel_penalty",
    "Laguerre": "bases",
    "Recording": "io.recordings",
    "SeparableVolterraNetwork": "networks.separable",
    "Taps": "bases",
    "ThreeLayerPerceptron": "networks.perceptron",
    "ThresholdClassifier": "networks.threshold",
    "VolterraFeatures": "polynomial.features",
    "VolterraRegressor": "polynomial.regressor",
    "load": "io.model_file",
    "nmse": "model.scores",
    "principal_modes": "networks.modes",
    "read_recording": "io.recordings",
}
__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
