"""Multiplies a Tucker tensor out: whole or a selection, at once or lazily."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from tensorflow_free_tl.algebra.tucker import TuckerTensor
from tensorflow_free_tl.labelled.axes import Axes

_CHUNK_BYTES = 2**25


def select(axes: Axes, selection: Any) -> tuple[list[np.ndarray], Axes]:
    """Return the chosen positions along each axis, and the axes that remain.

    `selection` is a dict of labels by dimension, as for `sel`, or a NumPy index. Each axis is
    indexed by itself, and a single label or position drops its axis.
    """
    dims: tuple[Hashable, ...] = axes.dims or tuple(range(len(axes.shape)))
    places = xr.Dataset(
        {
            (mode,): ((dim,), np.arange(n))
            for mode, (dim, n) in enumerate(zip(dims, axes.shape, strict=True))
        },
        None if axes.coords is None else axes.coords.coords,
    )
    try:
        if isinstance(selection, Mapping):
            places = places.sel(selection)
        else:
            places = places.isel(_by_dimension(selection, dims))
    except (KeyError, IndexError) as error:
        raise ValueError(f"The selection is not within the tensor: {error}") from error
    if not set(places.dims) <= set(dims):
        raise ValueError("Select along each dimension by itself, with labels, lists or slices.")
    indices = [np.atleast_1d(places[(mode,)].values) for mode in range(len(dims))]
    left = tuple(dim for dim in dims if dim in places.dims)
    shape = tuple(places.sizes[dim] for dim in left)
    return indices, Axes(shape, left, places.coords.to_dataset()) if axes.dims else Axes(shape)


def _by_dimension(index: Any, dims: tuple[Hashable, ...]) -> dict[Hashable, Any]:
    entries = list(index) if isinstance(index, tuple) else [index]
    for place, entry in enumerate(entries):
        if entry is Ellipsis:
            entries[place : place + 1] = [slice(None)] * (len(dims) - len(entries) + 1)
            break
    if len(entries) > len(dims):
        raise IndexError(f"it has {len(entries)} indices for {len(dims)} axes")
    return dict(zip(dims, entries, strict=False))


def multiplied_out(
    model: TuckerTensor, land: np.ndarray | None, indices: list[np.ndarray], dtype: str, lazy: bool
) -> Any:
    """Return the tensor at these positions, with NaN on land."""
    model = model.take(indices)
    if land is not None:
        land = land[
            np.ix_(*(i if n > 1 else [0] for i, n in zip(indices, land.shape, strict=True)))
        ]
    shape = tuple(map(len, indices))
    if 0 in shape:
        return np.empty(shape, dtype)
    if not lazy:
        return _block(dtype, model.core, land, *model.factors)
    import dask.array as da

    wanted = ("auto", *(-1,) * (len(shape) - 1))
    if np.prod(shape[1:]) * np.dtype(dtype).itemsize > _CHUNK_BYTES:
        wanted = ("auto",) * len(shape)
    chunks = da.core.normalize_chunks(wanted, shape, _CHUNK_BYTES, np.dtype(dtype))
    modes = range(len(shape))

    def operand(array: np.ndarray | None, labels: list[int]) -> tuple[Any, Any]:
        """Chunk along the result's axes; a negative label marks an axis that is summed over."""
        if array is None:
            return None, None
        cuts = [chunks[label] if label >= 0 else -1 for label in labels]
        return da.from_array(array, tuple(cuts), name=False), tuple(labels)

    operands = [
        operand(model.core, [m if model.factors[m] is None else ~m for m in modes]),
        operand(land, [m if land is None or land.shape[m] > 1 else ~m - len(shape) for m in modes]),
        *(operand(factor, [m, ~m]) for m, factor in enumerate(model.factors)),
    ]
    arguments = [item for pair in operands for item in pair]
    meta = np.empty((0,) * len(shape), dtype)
    return da.blockwise(_block, tuple(modes), dtype, None, *arguments, concatenate=True, meta=meta)


def _block(dtype: str, core: np.ndarray, land: np.ndarray | None, *factors: Any) -> np.ndarray:
    values = TuckerTensor(core, factors).full(np.empty(0, dtype))
    if land is not None:
        np.copyto(values, np.nan, where=land)
    return values
