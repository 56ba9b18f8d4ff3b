"""Regression, decomposition and classification on tensors larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without NumPy, Dask or scikit-learn.
_HOMES = {
    "TensorRidge": "estimators.regressors",
    "TensorSVR": "estimators.regressors",
    "TensorRidgeCV": "estimators.searches",
    "TensorSVRCV": "estimators.searches",
    "LocalRegressor": "estimators.local",
    "Tucker": "estimators.tucker",
    "MPCA": "estimators.mpca",
    "SubspaceClassifier": "estimators.subspace",
    "load": "estimators.saving",
    "checkpoint": "estimators.checkpoints",
    "open_store": "storage.stores",
    "write_store": "storage.stores",
}
_SUBMODULES = ("features", "metrics", "plots")
__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
