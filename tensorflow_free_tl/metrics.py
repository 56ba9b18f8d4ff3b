"""Errors of predictions.

Every metric takes `y_true` and `y_pred` shaped (n_samples, *outputs), as NumPy, Dask or labelled
arrays. Two DataArrays are matched by label, and `y_true` may cover more than `y_pred`; the samples
are `y_pred`'s first dimension. Targets that are NaN are left out. A prediction that is NaN is not:
it makes the result NaN, so that a model cannot score well by skipping hard samples.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.matching import matched

__all__ = ["cumulative_score", "mae", "mean_joint_distance", "pointing_angle", "r2", "rmse"]

_PAN_AND_TILT = (("pan", "tilt"), ("yaw", "pitch"))


@dataclass(frozen=True)
class Paired:
    """Targets and predictions of one shape, (n_samples, *outputs), in float64."""

    true: np.ndarray
    predicted: np.ndarray
    outputs: Axes

    @property
    def known(self) -> np.ndarray:
        """Where there is a target."""
        return ~np.isnan(self.true)


def paired(y_true: Any, y_pred: Any) -> Paired:
    """Line the targets up with the predictions."""
    if isinstance(y_true, xr.DataArray) and isinstance(y_pred, xr.DataArray):
        if set(y_true.dims) != set(y_pred.dims):
            raise ValueError(f"y_true has dimensions {y_true.dims}, and y_pred has {y_pred.dims}.")
        y_true = matched(y_true, Axes.of(y_pred, y_pred.dims), ("y_pred", "y_true"))
        y_true = y_true.transpose(*y_pred.dims)
    true, predicted = _numbers(y_true, "y_true"), _numbers(y_pred, "y_pred")
    if true.shape != predicted.shape:
        raise ValueError(f"y_true has shape {true.shape}, and y_pred has {predicted.shape}.")
    if np.isnan(true).all():
        raise ValueError("y_true has no value to compare with: it is empty or all NaN.")
    labelled = [y for y in (y_pred, y_true) if isinstance(y, xr.DataArray)]
    outputs = Axes.of(labelled[0], labelled[0].dims[1:]) if labelled else Axes(true.shape[1:])
    return Paired(true, predicted, outputs)


def _numbers(values: Any, name: str) -> np.ndarray:
    array = np.asanyarray(values)
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise ValueError(f"{name} must be an array of real numbers, but has type {array.dtype}.")
    return np.ma.filled(array.astype(np.float64), np.nan)


def _mean(values: np.ndarray, known: Any, axis: int | None = None) -> Any:
    with np.errstate(invalid="ignore"):
        return np.sum(values, axis=axis, where=known) / np.sum(known, axis=axis)


def _summary(values: np.ndarray, pair: Paired, per_output: bool) -> Any:
    if per_output:
        return pair.outputs.label(np.asarray(_mean(values, pair.known, 0)))
    return float(_mean(values, pair.known))


def mae(y_true: Any, y_pred: Any, *, per_output: bool = False) -> Any:
    """Return the mean absolute error: over all values, or an array shaped like the outputs."""
    pair = paired(y_true, y_pred)
    return _summary(np.abs(pair.predicted - pair.true), pair, per_output)


def rmse(y_true: Any, y_pred: Any, *, per_output: bool = False) -> Any:
    """Return the root mean squared error: over all values, or an array shaped like the outputs."""
    pair = paired(y_true, y_pred)
    return _summary((pair.predicted - pair.true) ** 2, pair, per_output) ** 0.5


def r2(y_true: Any, y_pred: Any, *, per_output: bool = False) -> Any:
    """Return the share of variance explained: its mean over outputs, or an array of each one's.

    As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0.
    """
    pair = paired(y_true, y_pred)
    # Measured from one of its own values, a constant target has a variance of exactly zero.
    shifted = pair.true - np.fmax.reduce(pair.true, axis=0)
    variance = _mean((shifted - _mean(shifted, pair.known, 0)) ** 2, pair.known, 0)
    error = _mean((pair.predicted - pair.true) ** 2, pair.known, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = 1 - np.where(variance == 0, np.sign(error), error / variance)
    if per_output:
        return pair.outputs.label(np.asarray(scores))
    return float(_mean(scores, pair.known.any(axis=0)))


def as_joints(pair: Paired) -> Paired:
    """View poses as (n_samples, n_joints, n_axes); a flat pose holds x, y, z for each joint."""
    shape = pair.true.shape
    if len(shape) == 2 and shape[1] % 3 == 0:
        shape = (shape[0], shape[1] // 3, 3)
        return Paired(pair.true.reshape(shape), pair.predicted.reshape(shape), Axes(shape[1:]))
    if len(shape) != 3 or shape[2] > 3:
        raise ValueError(
            "Poses must be shaped (n_samples, n_joints, 2 or 3) or (n_samples, 3 * n_joints), "
            f"but have shape {shape}."
        )
    return pair


def mean_joint_distance(y_true: Any, y_pred: Any, *, per_joint: bool = False) -> Any:
    """Return the mean Euclidean distance between true and predicted joints.

    Parameters
    ----------
    y_true, y_pred : arrays of (n_samples, n_joints, 2 or 3) or (n_samples, 3 * n_joints)
        A joint that lacks any coordinate in `y_true` is left out of that sample.
    per_joint : bool
        Return an array of (n_joints,) instead of one number.
    """
    pair = as_joints(paired(y_true, y_pred))
    distances = np.linalg.norm(pair.predicted - pair.true, axis=2)
    known = pair.known.all(axis=2)
    if per_joint:
        return pair.outputs.pick(0).label(_mean(distances, known, 0))
    return float(_mean(distances, known))


def pointing_angle(y_true: Any, y_pred: Any) -> float:
    """Return the mean angle, in degrees, between the directions in which two heads point.

    Parameters
    ----------
    y_true, y_pred : arrays of (n_samples, 2 or 3), in degrees
        The columns labelled "pan" and "tilt", or "yaw" and "pitch", are used; without labels,
        the first two. Roll does not move the pointing vector.
    """
    pair = paired(y_true, y_pred)
    if pair.true.ndim != 2 or pair.true.shape[1] not in (2, 3):
        raise ValueError(f"Angles must be shaped (n_samples, 2 or 3), not {pair.true.shape}.")
    columns = _pan_and_tilt(pair.outputs)
    true, predicted = _direction(pair.true[:, columns]), _direction(pair.predicted[:, columns])
    # The arccosine of the inner product would lose half the digits of a small angle.
    sine = np.linalg.norm(np.cross(true, predicted), axis=1)
    angles = np.degrees(np.arctan2(sine, np.sum(true * predicted, axis=1)))
    return float(_mean(angles, pair.known[:, columns].all(axis=1)))


def _pan_and_tilt(outputs: Axes) -> list[int]:
    labels = outputs.coords.indexes.get(outputs.dims[0]) if outputs.dims else None  # type: ignore[union-attr]
    if labels is None or labels.dtype.kind in "iuf":
        return [0, 1]
    names = [str(label).strip().lower() for label in labels]
    for wanted in _PAN_AND_TILT:
        if set(wanted) <= set(names):
            return [names.index(name) for name in wanted]
    raise ValueError(f"Angles must be labelled pan and tilt, or yaw and pitch; got {names}.")


def _direction(degrees: np.ndarray) -> np.ndarray:
    pan, tilt = np.radians(degrees).T
    return np.stack([np.sin(pan) * np.cos(tilt), np.sin(tilt), np.cos(pan) * np.cos(tilt)], axis=1)


def cumulative_score(y_true: Any, y_pred: Any, tolerance: Any = 5.0) -> Any:
    """Return the percentage of predictions whose absolute error is at most `tolerance`.

    An array of tolerances gives an array of percentages.
    """
    pair = paired(y_true, y_pred)
    errors = np.sort(np.abs(pair.predicted - pair.true)[pair.known])
    scores = 100 * np.searchsorted(errors, tolerance, side="right") / errors.size
    scores = np.where(np.isnan(errors[-1]), np.nan, scores)
    return scores if scores.ndim else float(scores)
