"""Division of an image into a grid of cells."""

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=8)
def grid_cells(shape: tuple[int, ...], grid: tuple[int, int]) -> np.ndarray:
    """Return the number of the cell, counted row by row, that each pixel lies in."""
    row, column = (np.arange(size) * cells // size for size, cells in zip(shape, grid, strict=True))
    return row[:, None] * grid[1] + column
