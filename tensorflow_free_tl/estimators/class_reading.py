"""Reads the samples of each class, many classes at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from array_api_compat import is_dask_array

from tensorflow_free_tl.algebra.arrays import Array, like, namespace
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.blocks.missing import masked
from tensorflow_free_tl.blocks.opening import open_blocks


def rows_at(values: Array, rows: np.ndarray) -> Array:
    """Return some samples; lazily, for a Dask array."""
    if isinstance(values, np.ndarray) or is_dask_array(values):
        return values[rows]
    xp = namespace(values)
    return xp.take(values, like(rows, values, xp.int64), axis=0)


def read_classes(
    values: Array, classes: Sequence[np.ndarray], land: np.ndarray | None, dtype: str
) -> list[np.ndarray]:
    """Return the samples at each array of rows, zero on land, reading any chunk at most once."""
    rows = np.sort(np.concatenate(classes))
    # The rows keep these sums apart from those of other samples in a checkpoint.
    blocks = open_blocks(rows_at(values, rows), rows={"row": rows}, dtype=dtype)
    samples = blocks.sum(partial(_copied, land, len(rows)))
    return [samples[np.searchsorted(rows, members)] for members in classes]


def _copied(land: np.ndarray | None, n_rows: int, block: Block) -> Placed:
    return Placed(masked(block.values, land), block.origin[:1], (n_rows,))


def batches(sizes: Sequence[int], limit: int) -> Iterator[list[int]]:
    """Group the classes in order, up to a total size; a larger class is a batch of its own."""
    batch: list[int] = []
    total = 0
    for index, size in enumerate(sizes):
        if batch and total + size > limit:
            yield batch
            batch, total = [], 0
        batch.append(index)
        total += size
    yield batch
