"""What the kernels need beyond the array API standard."""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_array

Array: TypeAlias = Any
"""An array of any library that follows the array API standard."""


def namespace(array: Array) -> Any:
    """Return the array's library; NumPy conforms by itself, and wrapping it only costs time."""
    return np if isinstance(array, np.ndarray | np.generic) else array_namespace(array)


def like(values: Any, model: Array, dtype: Any = None) -> Array:
    """Return `values` in the library and on the device of `model`, by default in its dtype."""
    dtype = model.dtype if dtype is None else dtype
    if isinstance(model, np.ndarray):
        return np.asarray(values, dtype=dtype)
    return namespace(model).asarray(values, dtype=dtype, device=device(model))


def to_host(array: Array) -> np.ndarray:
    """Return the array as NumPy, copying it only if it lives on another device."""
    if isinstance(array, np.ndarray | np.generic | int | float):
        return np.asarray(array)
    return array.get() if is_cupy_array(array) else np.from_dlpack(array)


def rows_times(rows: Array, matrix: Array) -> Array:
    """Return ``rows @ matrix``. BLAS takes two or three rows faster in turn than all at once."""
    if isinstance(matrix, np.ndarray) and rows.shape[0] < 4:
        # Unlike @, dot lets other threads run even when the result is short.
        return np.array([np.dot(row, matrix) for row in rows])
    return rows @ matrix
