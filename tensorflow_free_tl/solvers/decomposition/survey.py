"""One pass that finds the mean along an axis, and the cells that are missing all along it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorflow_free_tl.algebra.arrays import namespace
from tensorflow_free_tl.blocks.base import Blocks
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.blocks.missing import land_mask, without_gaps


@dataclass(frozen=True)
class Survey:
    """Arrays shaped like one sample. `mean` is zero on land, and `land` None if there is none."""

    mean: np.ndarray
    land: np.ndarray | None


def survey(blocks: Blocks, axis: int = 0) -> Survey:
    """Survey along the blocks' first axis, refusing any gap that is not land.

    `axis` is that axis's number in the data, which keeps surveys apart in a checkpoint.
    """
    totals = blocks.sum(partial(_totals, blocks.shape[1:], axis))
    return Survey(totals["sum"] / blocks.shape[0], land_mask(blocks, totals["gaps"]))


def _totals(cells: tuple[int, ...], axis: int, block: Block) -> dict[str, Placed | None]:
    xp = namespace(block.values)
    with np.errstate(invalid="ignore"):
        total, gaps = xp.sum(block.values, axis=0, dtype=xp.float64), None
    if not xp.all(xp.isfinite(total)):
        values, gaps = without_gaps(block.values)
        total = xp.sum(values, axis=0, dtype=xp.float64)
    corner = block.origin[1:]
    return {
        "sum": Placed(total, corner, cells),
        "gaps": None if gaps is None else Placed(gaps, corner, cells),
    }
