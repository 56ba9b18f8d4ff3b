"""Estimators to and from plain state. Loading builds only the classes that are named here."""

from typing import Any

import numpy as np

import tensorflow_free_tl
from tensorflow_free_tl.estimators.base import TensorEstimator
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.storage.locations import redact
from tensorflow_free_tl.storage.models import read_state, write_state

_CLASSES = (
    *("TensorRidge", "TensorSVR", "TensorRidgeCV", "TensorSVRCV", "LocalRegressor"),
    *("Tucker", "MPCA", "SubspaceClassifier"),
)
_ALWAYS_SAVED = ("_cells", "n_features_in_", "metadata_")
_PLAIN = (type(None), bool, int, float, str, np.generic, np.ndarray)


def save(model: TensorEstimator, path: Any, *, overwrite: bool = False) -> None:
    """Write an estimator, whole or not at all."""
    write_state(_encoded(model), path, overwrite=overwrite)


def load(path: Any) -> Any:
    """Read a model that `save` wrote, from a folder or URL. Nothing is unpickled."""
    model = _decoded(read_state(path))
    if not isinstance(model, TensorEstimator):
        raise ValueError(f"{redact(path)} does not hold an estimator.")
    return model


def _encoded(value: Any) -> Any:
    if isinstance(value, TensorEstimator):
        names = [name for name in _ALWAYS_SAVED + value._saved if hasattr(value, name)]
        return {
            "$class": next(c.__name__ for c in type(value).__mro__ if c.__name__ in _CLASSES),
            "parameters": {k: _parameter(v) for k, v in value.get_params(deep=False).items()},
            "fitted": {name: _encoded(getattr(value, name)) for name in names},
        }
    if isinstance(value, Axes):
        return {"$axes": value.shape, "dims": value.dims, "coords": value.coords}
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_encoded, value))
    return value


def _parameter(value: Any) -> Any:
    """Encode a parameter; an object such as a splitter is kept as its description only."""
    if isinstance(value, dict):
        return {key: _parameter(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(_parameter, value))
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return _encoded(value) if isinstance(value, (*_PLAIN, TensorEstimator)) else repr(value)


def _decoded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    if "$axes" in value:
        return Axes(value["$axes"], value["dims"], value["coords"])
    if "$class" not in value:
        return {key: _decoded(item) for key, item in value.items()}
    if value["$class"] not in _CLASSES:
        raise ValueError(f"This release has no estimator {value['$class']!r}; upgrade to load it.")
    # The device belongs to the machine that fitted the model, not to the model.
    parameters = _decoded(value["parameters"]) | {"device": "cpu"}
    model = getattr(tensorflow_free_tl, value["$class"])(**parameters)
    for name in _ALWAYS_SAVED + model._saved:
        if name in value["fitted"]:
            setattr(model, name, _decoded(value["fitted"][name]))
    return model
