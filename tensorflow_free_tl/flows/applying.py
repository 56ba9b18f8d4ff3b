"""The predict and evaluate stages: a saved model applied to samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

import tensorflow_free_tl as tftl
from tensorflow_free_tl import metrics
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.flows.fitting import origin_of
from tensorflow_free_tl.flows.preprocessing import open_for_model
from tensorflow_free_tl.flows.selection import Selection, selection_of
from tensorflow_free_tl.flows.stage_settings import DataSettings

AGE_TOLERANCE = 5.0

#: What each score is called in tables. The first that applies to a job is its headline.
SCORE_TITLES = {
    "accuracy": "accuracy (%)",
    "mean_joint_distance": "mean joint distance",
    "mae": "MAE",
    "rmse": "RMSE",
    "pointing_angle": "pointing angle",
    "cumulative_score": f"within {AGE_TOLERANCE:.0f} years (%)",
    "r2": "R²",
}
_IN_TARGET_UNITS = ("mean_joint_distance", "mae", "rmse", "pointing_angle")


def load_model(path: str, device: str = "cpu") -> Any:
    """Load a model that can predict, set to compute on this device wherever it was fitted."""
    model = tftl.load(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"A {type(model).__name__} makes no predictions; use tftl inspect on it.")
    if (reduction := model.metadata_.get("reduction")) is not None:
        reduction.set_params(device=device)
    return model.set_params(device=device)


def open_inputs(model: Any, source: str, data: DataSettings, *, y: str = "required") -> Selection:
    """Open a store or raw images for a model, preprocessed as the model's own samples were.

    `y` says whether targets are "required", "optional" or "unused".
    """
    known = model.metadata_
    origin = origin_of(source, data)
    ds = open_for_model(source, known.get("preprocessing"))
    x = data.x or known.get("x") or "x"
    target = data.y or known.get("y") or "y"
    wanted = y == "required" or (y == "optional" and (data.y or target in ds.variables))
    dim = data.sample_dim or known.get("sample_dim") or getattr(model, "sample_dim", None)
    if not data.sample_dim and x in ds and dim not in ds[x].dims:
        dim = None
    samples = selection_of(ds, x, target if wanted else None, dim, origin=origin)
    return samples.select(data.select)


def predict(model: Any, samples: Selection) -> xr.DataArray:
    """Return labelled predictions, lazy if the samples are."""
    known, predictions = model.metadata_, model.predict(samples.x)
    if units := known.get("units"):
        predictions = predictions.assign_attrs(units=units)
    return predictions.rename(known.get("y") or "y")


def plan_prediction(samples: Selection, predictions: xr.DataArray) -> Plan:
    """Return the route, passes and memory of computing these predictions."""
    chunk = samples.x.nbytes // getattr(samples.x.data, "npartitions", 1)
    return Plan("one product for each chunk", "1", samples.x.nbytes, predictions.nbytes, chunk)


def scores(y_true: xr.DataArray, y_pred: xr.DataArray, *, classes: bool) -> dict[str, float]:
    """Return the scores that suit the targets, the one to quote first."""
    if classes:
        return {"accuracy": 100 * float(np.mean(y_true.values == y_pred.values))}
    found = {}
    if is_pose(y_true):
        found["mean_joint_distance"] = metrics.mean_joint_distance(y_true, y_pred)
    found |= {"mae": metrics.mae(y_true, y_pred), "rmse": metrics.rmse(y_true, y_pred)}
    if _is_head_pose(y_true):
        found["pointing_angle"] = metrics.pointing_angle(y_true, y_pred)
    if is_age(y_true):
        found["cumulative_score"] = metrics.cumulative_score(y_true, y_pred, AGE_TOLERANCE)
    # Some coordinates of a pose barely move, and those would decide a mean of R² over outputs.
    return found if is_pose(y_true) else found | {"r2": metrics.r2(y_true, y_pred)}


def score_title(name: str, attrs: Mapping[Any, Any]) -> str:
    """Return a score's name for people, with the targets' units where it is in them."""
    units = attrs.get("units") if name in _IN_TARGET_UNITS else None
    return f"{SCORE_TITLES[name]} ({units})" if units else SCORE_TITLES[name]


def is_pose(y: xr.DataArray) -> bool:
    """Tell whether the targets are positions of joints."""
    return y.dims[1:] == ("joint", "axis")


def is_age(y: xr.DataArray) -> bool:
    """Tell whether the targets are ages."""
    return y.ndim == 1 and y.attrs.get("units") == "years"


def _is_head_pose(y: xr.DataArray) -> bool:
    if y.ndim != 2 or y.shape[1] > 3:
        return False
    names = {str(label).lower() for label in y[y.dims[1]].values}
    return {"pan", "tilt"} <= names or {"yaw", "pitch"} <= names
