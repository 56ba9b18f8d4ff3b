"""Picks the blocks implementation for an array."""

from collections.abc import Mapping
from math import prod

import numpy as np
from array_api_compat import is_cupy_array, is_dask_array

from tensorflow_free_tl.algebra.arrays import Array
from tensorflow_free_tl.blocks.base import Blocks
from tensorflow_free_tl.blocks.in_memory import MemoryBlocks

_SMALL = 2**24


def numpy_dtype(array: Array) -> np.dtype:
    """Return the NumPy type that matches the array's, whatever its library."""
    dtype = array.dtype
    return dtype if isinstance(dtype, np.dtype) else np.dtype(str(dtype).rpartition(".")[2])


def working_dtype(array: Array) -> str:
    """Return the precision to compute in: the data's own, and float32 for many small integers."""
    dtype = numpy_dtype(array)
    if dtype.kind == "f":
        return "float32" if dtype.itemsize <= 4 else "float64"
    return "float32" if dtype.itemsize <= 2 and prod(array.shape) > _SMALL else "float64"


def open_blocks(
    array: Array,
    *,
    rows: Mapping[str, np.ndarray] | None = None,
    device: str = "cpu",
    dtype: str | None = None,
    tiles: bool = False,
) -> Blocks:
    """Open an array for passes along its first axis; nothing is read yet.

    Parameters
    ----------
    array : NumPy, CuPy, Dask or other array-API array
    rows : dict of arrays with one row per sample
        Sliced along with the blocks.
    device : {"cpu", "cuda"}
        An array that is already on a GPU is computed on there either way.
    dtype : {"float32", "float64"}, optional
        What kernels receive; by default `working_dtype`.
    tiles : bool
        Whether the kernels also accept blocks that are cut along other axes. That spares
        rechunking an array whose rows of chunks are too large for a task.
    """
    dtype = dtype or working_dtype(array)
    if is_cupy_array(getattr(array, "_meta", array)):
        device = "cuda"
    if is_dask_array(array):
        from tensorflow_free_tl.blocks.on_dask import DaskBlocks

        return DaskBlocks(array, dtype, device, rows or {}, tiles)
    nbytes = prod(array.shape) * numpy_dtype(array).itemsize
    return MemoryBlocks(array, nbytes, dtype, device, rows or {})
