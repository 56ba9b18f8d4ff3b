"""Cells that are missing in every sample, such as land, and refusal of any other gap."""

import math
from functools import partial
from typing import Any

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, like, namespace, to_host
from tensorflow_free_tl.blocks.base import Blocks
from tensorflow_free_tl.blocks.block import Block


def without_gaps(values: Array) -> tuple[Array, Array | None]:
    """Zero what is not finite, and count it for each cell; the count is None if all is finite.

    An infinity counts for more than any number of samples, so that it never passes for land.
    """
    xp = namespace(values)
    finite = xp.isfinite(values)
    if xp.all(finite):
        return values, None
    gaps = xp.sum(xp.astype(~finite, xp.int32), axis=0, dtype=xp.int64)
    gaps = gaps + xp.astype(xp.any(xp.isinf(values), axis=0), xp.int64) * 2**40
    return xp.where(finite, values, like(0, values)), gaps


def land_mask(blocks: Blocks, gaps: np.ndarray | None) -> np.ndarray | None:
    """Return the cells missing throughout, given the summed counts of `without_gaps`.

    Any other gap is refused, after one more pass to find where it is.
    """
    if gaps is None:
        return None
    land = gaps == blocks.shape[0]
    if land.all():
        raise ValueError("X is NaN everywhere.")
    if gaps[~land].any():
        found = blocks.sum(partial(_strays, land))
        first = min(tuple(map(int, index.split(","))) for index in found["first"])
        raise ValueError(gap_message(int(found["count"]), first))
    return land


def masked(values: Array, land: np.ndarray | None) -> Array:
    """Zero the land cells of a block of samples."""
    if land is None:
        return values
    xp = namespace(values)
    return xp.where(like(land, values, xp.bool), like(0, values), values)


def refuse_gaps(block: Block, land: np.ndarray | None) -> None:
    """Raise if the block has NaN or infinity outside the land cells."""
    if land is None:
        flat = namespace(block.values).reshape(block.values, (-1,))
        # One product clears most blocks, several times faster than a test of each value.
        with np.errstate(over="ignore", invalid="ignore"):
            if math.isfinite(float(flat @ flat)):
                return
    if found := _strays(land, block):
        (first,) = found["first"]
        last = block.origin[0] + block.values.shape[0] - 1
        scope = f" in samples {block.origin[0]} to {last}"
        raise ValueError(gap_message(found["count"], tuple(map(int, first.split(","))), scope))


def gap_message(count: int, first: tuple[int, ...], scope: str = "") -> str:
    """Describe gaps that are not land."""
    return (
        f"X contains {count} NaN or infinite value{'s' * (count != 1)}{scope}, the first in sample "
        f"{first[0]} at cell {first[1:]}. Only cells that are NaN in every training sample are "
        "left out: fill the others, or drop their samples."
    )


def _strays(land: np.ndarray | None, block: Block) -> dict[str, Any] | None:
    bad = to_host(~namespace(block.values).isfinite(block.values))
    if land is not None:
        box = zip(block.origin[1:], bad.shape[1:], strict=True)
        bad = bad & ~land[tuple(slice(start, start + size) for start, size in box)]
    if not bad.any():
        return None
    index = np.add(np.unravel_index(bad.argmax(), bad.shape), block.origin)
    return {"count": int(bad.sum()), "first": {",".join(map(str, index)): 1}}
