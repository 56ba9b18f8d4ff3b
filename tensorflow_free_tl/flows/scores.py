"""Which scores suit which targets, and what they are called."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from tensorflow_free_tl import metrics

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
