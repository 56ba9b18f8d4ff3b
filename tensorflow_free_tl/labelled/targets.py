"""Values that go with the samples: targets, classes, weights and groups."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from array_api_compat import is_array_api_obj, is_dask_array

from tensorflow_free_tl.algebra.arrays import to_host
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.matching import matched


def per_sample(values: Any, axis: Axes, name: str) -> tuple[np.ndarray, Axes]:
    """Return the values in the samples' order, samples first, and their remaining axes.

    DataArrays are matched by label, and so are pandas objects whose index is named like the
    sample dimension. The remaining axes are labelled if the samples are.
    """
    if isinstance(values, xr.Dataset):
        raise ValueError(f"{name} is a Dataset; pass one of its variables, or its to_dataarray().")
    is_table = isinstance(values, pd.Series | pd.DataFrame)
    if axis.dims and is_table and values.index.name == axis.dims[0]:
        values = xr.DataArray(values, dims=(*axis.dims, "output")[: values.ndim])
    if axis.dims and isinstance(values, xr.DataArray):
        values = matched(values, axis, ("X", name)).transpose(*axis.dims, ...)
        return values.to_numpy(), Axes.of(values, values.dims[1:])
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    foreign = is_array_api_obj(values) and not is_dask_array(values)
    array = to_host(values) if foreign else np.asarray(values)
    if array.shape[:1] != axis.shape:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {axis.shape[0]}, and "
            f"{name} has shape {array.shape}."
        )
    rest = Axes(array.shape[1:])
    return array, rest.with_names("output") if axis.dims else rest


def one_per_sample(values: Any, axis: Axes, name: str) -> np.ndarray:
    """Like `per_sample` for a single value each, which may be given as a coordinate's name."""
    if isinstance(values, str):
        known = [] if axis.coords is None else list(axis.coords.coords)
        if axis.coords is None or values not in known:
            raise ValueError(
                f"{name}={values!r} is not a coordinate along X's samples, which has {known}."
            )
        return axis.coords[values].to_numpy()
    array, rest = per_sample(values, axis, name)
    if rest.shape:
        raise ValueError(f"{name} must have one value per sample, but has shape {array.shape}.")
    return array


def sample_weights(weights: Any, axis: Axes) -> np.ndarray | None:
    """Return checked weights in the samples' order, or None for none."""
    if weights is None:
        return None
    if np.isscalar(weights) and not isinstance(weights, str):
        weights = np.full(axis.shape, weights)
    array = one_per_sample(weights, axis, "sample_weight").astype(float)
    if not (valid := np.isfinite(array) & (array >= 0)).all():
        first = int(valid.argmin())
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {array[first]} for "
            f"sample {first}."
        )
    if not array.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return array
