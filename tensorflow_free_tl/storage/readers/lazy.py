"""Dask arrays whose chunks are read from users' files."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from tensorflow_free_tl.storage.chunks import CHUNK_BYTES, rows_per_chunk
from tensorflow_free_tl.storage.readers.files import reading


def lazy_stack(
    loads: Sequence[Callable[[], np.ndarray]],
    lengths: Sequence[int],
    shape: tuple[int, ...],
    dtype: Any,
) -> da.Array:
    """Stack blocks of (length, *shape), each returned by its own call without arguments."""
    # Files can change under the same names, so the keys must never repeat.
    name = f"read-{uuid.uuid4().hex}"
    graph = {(name, index, *[0] * len(shape)): (load,) for index, load in enumerate(loads)}
    chunks = (tuple(lengths), *((size,) for size in shape))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def lazy_slabs(
    read: Callable[[slice], Any], shape: tuple[int, ...], dtype: np.dtype, path: Path
) -> da.Array:
    """Return an array that `read` gives slices of, cut along its first axis as a store is."""
    if not prod(shape):
        return da.empty(shape, dtype=dtype, chunks=-1)
    step = rows_per_chunk(shape, dtype, CHUNK_BYTES)
    slabs = [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]
    loads = [partial(_read_slab, read, slab, path) for slab in slabs]
    return lazy_stack(loads, [slab.stop - slab.start for slab in slabs], shape[1:], dtype)


def _read_slab(read: Callable[[slice], Any], slab: slice, path: Path) -> np.ndarray:
    with reading(path):
        return np.asarray(read(slab))
