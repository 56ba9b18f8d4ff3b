"""Splits any accepted input into plain values, its sample axis and its cells."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj, is_dask_array
from sklearn.utils import check_array

from tensorflow_free_tl.algebra.arrays import Array, namespace
from tensorflow_free_tl.blocks.opening import numpy_dtype
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.matching import conformed


@dataclass(frozen=True)
class Samples:
    """`values` has the samples on its first axis, which `axis` describes; `cells` has the rest."""

    values: Array
    axis: Axes
    cells: Axes


def numeric_values(X: Any, name: str = "X") -> Array:
    """Return the real numbers of an array, DataArray or table, without computing or copying."""
    if isinstance(X, xr.Dataset):
        raise ValueError(f"{name} is a Dataset; pass one of its variables: {list(X.data_vars)}.")
    if isinstance(X, xr.DataArray):
        # A variable opened from a file without chunks would otherwise be loaded whole.
        X = (X if X.variable._in_memory or X.chunks else X.chunk("auto")).data
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    if not is_array_api_obj(X) or X.dtype == object or isinstance(X, np.matrix):
        X = check_array(X, ensure_2d=False, allow_nd=True, ensure_all_finite=False, input_name=name)
    kind = numpy_dtype(X).kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: {name} has type {X.dtype}.")
    if kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, but has type {X.dtype}.")
    if is_dask_array(X) and np.isnan(X.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() first.")
    if 0 in X.shape:
        what = "feature" if X.shape[0] else "sample"
        raise ValueError(
            f"{name} is empty: 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    return np.asarray(X) if isinstance(X, np.ndarray) else X


def split_samples(X: Any, sample_dim: Hashable | None) -> Samples:
    """Bring the samples to the front. `sample_dim` is a name, an axis number or None (first)."""
    values = numeric_values(X)
    if values.ndim < 2:
        raise ValueError(
            f"X must have a sample axis and at least one more, but has shape {values.shape}. "
            "Reshape your data with X.reshape(-1, 1) if each sample is one number."
        )
    dims = X.dims if isinstance(X, xr.DataArray) else None
    axis = _sample_axis(dims, values.ndim, sample_dim)
    if axis:
        values = namespace(values).moveaxis(values, axis, 0)
    if dims is None:
        return Samples(values, Axes(tuple(values.shape[:1])), Axes(tuple(values.shape[1:])))
    return Samples(values, Axes.of(X, [dims[axis]]), Axes.of(X, dims[:axis] + dims[axis + 1 :]))


def _sample_axis(dims: tuple[Hashable, ...] | None, ndim: int, sample_dim: Hashable | None) -> int:
    if dims and sample_dim in dims:
        return dims.index(sample_dim)
    if sample_dim is None:
        return 0
    if isinstance(sample_dim, int | np.integer) and -ndim <= sample_dim < ndim:
        return int(sample_dim) % ndim
    choices = dims or tuple(range(ndim))
    raise ValueError(f"X has no dimension {sample_dim!r}; set sample_dim to one of {choices}.")


def split_like(X: Any, cells: Axes, sample_dim: Hashable | None, owner: str) -> Samples:
    """Split new input for a fitted model, with its cells in the order that the model knows."""
    if isinstance(X, xr.DataArray) and cells.dims is not None:
        extra = [dim for dim in X.dims if dim not in cells.dims]
        if len(extra) != 1 or len(X.dims) != len(cells.dims) + 1:
            raise ValueError(
                f"X has dimensions {X.dims}, but {owner} needs {cells.dims} and one of samples."
            )
        X = conformed(X, cells)
        values = numeric_values(X)
        values = namespace(values).permute_dims(values, X.get_axis_num((*extra, *cells.dims)))
        return Samples(values, Axes.of(X, extra), cells)
    plain = not isinstance(X, xr.DataArray) and isinstance(sample_dim, str)
    samples = split_samples(X, None if plain else sample_dim)
    if samples.cells.shape != cells.shape:
        raise ValueError(
            f"X has {samples.cells.size} features, but {owner} is expecting {cells.size} features "
            f"as input: its samples have shape {samples.cells.shape}, not {cells.shape}."
        )
    return samples
