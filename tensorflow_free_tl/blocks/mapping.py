"""Applies a kernel to every sample: at once in memory, lazily on Dask."""

import uuid
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_dask_array

from tensorflow_free_tl.algebra.arrays import Array
from tensorflow_free_tl.blocks import memo
from tensorflow_free_tl.blocks.base import BLOCK_BYTES, Job
from tensorflow_free_tl.blocks.block import Block, Kernel, Placed, assembled
from tensorflow_free_tl.blocks.opening import open_blocks, working_dtype
from tensorflow_free_tl.blocks.threads import serial_blas

_TINY = 2**18


def map_samples(
    kernel: Kernel,
    array: Array,
    shape: tuple[int, ...],
    dtype: Any,
    *,
    device: str = "cpu",
    block_dtype: str | None = None,
    block_bytes: int = BLOCK_BYTES,
    one_product: bool = False,
) -> Array:
    """Return the kernel's results for all samples, stacked; lazily if `array` is Dask.

    Parameters
    ----------
    kernel : callable
        Takes a `Block` of n whole samples, and returns an array of (n, *shape).
    array : array of (n_samples, ...)
    shape, dtype
        Those of one sample's result.
    block_dtype : str, optional
        The type that the kernel receives; by default a floating-point one.
    one_product : bool
        Whether the kernel is a single matrix product, which BLAS spreads over the cores itself.
    """
    block_dtype = block_dtype or working_dtype(array)
    job = Job(kernel, block_dtype, device, block_bytes)
    if _is_one_block(array, job, one_product):
        return _at_once(array, 0, job).astype(dtype, copy=False)
    if not is_dask_array(array):
        blocks = open_blocks(array, device=device, dtype=block_dtype)
        placing = partial(_placed, kernel, 0, array.shape[0])
        # A result as long as the data is no use in a checkpoint.
        with memo.using(None):
            return blocks.sum(placing, block_bytes=block_bytes).astype(dtype, copy=False)
    if array.npartitions > array.numblocks[0]:
        array = array.rechunk({0: "auto", **dict.fromkeys(range(1, array.ndim), -1)})
    from dask.array import blockwise
    from dask.layers import ArraySliceDep

    inner, outer = range(1, array.ndim), range(array.ndim, array.ndim + len(shape))
    return blockwise(
        _Chunkwise(job, shape, dtype, one_product),
        (0, *outer),
        *(array, (0, *inner), ArraySliceDep(array.chunks[:1]), (0,)),
        new_axes=dict(zip(outer, shape, strict=True)),
        adjust_chunks={0: array.chunks[0]},
        align_arrays=False,
        meta=np.empty((0,) * (1 + len(shape)), dtype),
        name=f"tftl-map-{uuid.uuid4().hex}",
    )


def _is_one_block(array: Array, job: Job, one_product: bool) -> bool:
    """Tell whether cutting the array into blocks would cost more than it could save."""
    if not isinstance(array, np.ndarray) or job.device != "cpu":
        return False
    needs_no_copy = array.dtype == job.dtype and array.flags.c_contiguous
    return array.nbytes < _TINY or (one_product and needs_no_copy)


def _at_once(array: np.ndarray, first: int, job: Job) -> np.ndarray:
    origin = (first, *(0,) * (array.ndim - 1))
    return job.kernel(Block(np.ascontiguousarray(array, job.dtype), origin))


def _placed(kernel: Kernel, first: int, n_rows: int, block: Block) -> Placed:
    return Placed(kernel(block), (block.origin[0] - first,), (n_rows,))


@dataclass(frozen=True)
class _Chunkwise:
    job: Job
    shape: tuple[int, ...]
    dtype: Any
    one_product: bool

    def __call__(self, chunk: Any, rows: tuple[slice]) -> np.ndarray:
        # Dask wraps the chunk in one list for each axis that the result lacks.
        while isinstance(chunk, list):
            (chunk,) = chunk
        if not chunk.shape[0]:
            return np.empty((0, *self.shape), self.dtype)
        first = int(rows[0].start)
        with serial_blas():
            if _is_one_block(chunk, self.job, self.one_product):
                return _at_once(chunk, first, self.job).astype(self.dtype, copy=False)
            job = replace(self.job, kernel=partial(_placed, self.job.kernel, first, chunk.shape[0]))
            total = job.run([Block(chunk, (first, *(0,) * (chunk.ndim - 1)))])
        return assembled(total).astype(self.dtype, copy=False)
