"""Dask arrays whose chunks are read from users' files."""

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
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


@dataclass(frozen=True)
class Part:
    """Rows of an array that lie in one file; `read` takes a slice of them."""

    path: Path
    n_rows: int
    read: Callable[[slice], np.ndarray]


def lazy_slabs(parts: Sequence[Part], shape: tuple[int, ...], dtype: np.dtype) -> da.Array:
    """Join parts into (n_rows, *shape), cut as a store is, so that no chunk waits for another."""
    edges = [0, *accumulate(part.n_rows for part in parts)]
    whole = (edges[-1], *shape)
    if not prod(whole):
        return da.empty(whole, dtype=dtype, chunks=-1)
    cuts = [*range(0, whole[0], rows_per_chunk(whole, dtype, CHUNK_BYTES)), whole[0]]
    loads = []
    for start, stop in pairwise(cuts):
        pieces = [
            (parts[i], slice(max(start - edges[i], 0), min(stop, edges[i + 1]) - edges[i]))
            for i in range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
        ]
        loads.append(partial(_read_slab, pieces, (stop - start, *shape), dtype))
    return lazy_stack(loads, np.diff(cuts).tolist(), shape, dtype)


def _read_slab(
    pieces: list[tuple[Part, slice]], shape: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    slab, filled = np.empty(shape, dtype), 0
    for part, rows in pieces:
        with reading(part.path):
            slab[filled : filled + rows.stop - rows.start] = part.read(rows)
        filled += rows.stop - rows.start
    return slab
