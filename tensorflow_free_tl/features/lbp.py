"""Histograms of uniform local binary patterns, for many maps at once.

The patterns are those of scikit-image's ``local_binary_pattern(P=8, R=1, method="nri_uniform")``.
"""

from functools import cache, lru_cache
from itertools import pairwise
from math import prod

import numpy as np

from tensorflow_free_tl.features.grids import grid_cells

N_PATTERNS = 59
# A diagonal neighbour is interpolated from the corner pixel, two side pixels and the centre.
# Only its sign relative to the centre matters, so the weights are scaled to leave the sides at 1.
_CORNER_WEIGHT = np.float32(0.70711 / (1 - 0.70711))
_BIT_VALUES = 2 ** np.arange(8, dtype=np.uint8)[:, None]


@cache
def _pattern_of_code() -> np.ndarray:
    """Number the codes that are one circular run of ones by length and start; the rest are 58."""
    patterns = np.full(256, N_PATTERNS - 1, dtype=np.intp)
    patterns[0], patterns[255] = 0, N_PATTERNS - 2
    for length in range(1, 8):
        for turn in range(8):
            code = sum(1 << (bit - turn) % 8 for bit in range(length))
            patterns[code] = 1 + 8 * (length - 1) + turn
    return patterns


def binary_patterns(maps: np.ndarray) -> np.ndarray:
    """Return each pixel's pattern, 0 to 58, for maps (n, rows, columns, n_maps), 0 outside."""
    n_images, rows, columns, n_maps = maps.shape
    # Laid end to end, with zeros after each row and each image, every neighbour is a fixed offset
    # away, and each step below is one long contiguous loop.
    padded = (n_images, rows + 1, columns + 1, n_maps)
    right, down = n_maps, (columns + 1) * n_maps
    length, margin = prod(padded), down + right
    flat = np.zeros(length + 2 * margin, dtype=maps.dtype)
    flat[margin:-margin].reshape(padded)[:, :rows, :columns] = maps

    def shifted(offset: int) -> np.ndarray:
        return flat[margin + offset : margin + offset + length]

    centre, diagonal = shifted(0), np.empty(length, maps.dtype)
    sides = {offset: shifted(offset) - centre for offset in (right, -down, -right, down)}
    bits = np.empty((8, length), dtype=bool)
    # The bits run anticlockwise from the right-hand neighbour.
    for turn, (side, next_side) in enumerate(pairwise([*sides, right])):
        np.subtract(shifted(side + next_side), centre, out=diagonal)
        diagonal *= _CORNER_WEIGHT
        diagonal += sides[side]
        diagonal += sides[next_side]
        np.greater_equal(sides[side], 0, out=bits[2 * turn])
        np.greater_equal(diagonal, 0, out=bits[2 * turn + 1])
    weighted = bits.view(np.uint8)
    weighted *= _BIT_VALUES
    codes = np.bitwise_or.reduce(weighted)
    return _pattern_of_code().take(codes.reshape(padded)[:, :rows, :columns])


def pattern_histograms(maps: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """Return each region's share of each pattern, as (n, n_regions * 59, n_maps).

    The regions divide maps (n, rows, columns, n_maps) into `grid` nearly equal parts, and are
    listed row by row.
    """
    offsets, areas = _bin_layout(maps.shape, grid)
    bins = binary_patterns(maps)
    bins *= maps.shape[3]
    bins += offsets
    counts = np.bincount(bins.ravel(), minlength=len(maps) * areas.size)
    return np.divide(counts.reshape(-1, *areas.shape), areas, dtype=np.float32)


@lru_cache(maxsize=4)
def _bin_layout(shape: tuple[int, ...], grid: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin of each pixel's pattern 0, and the area of each bin's region."""
    n_images, rows, columns, n_maps = shape
    cells = grid_cells((rows, columns), grid)
    regions = np.arange(n_images)[:, None, None] * prod(grid) + cells
    offsets = regions[..., None] * (N_PATTERNS * n_maps) + np.arange(n_maps)
    areas = np.bincount(cells.ravel()).repeat(N_PATTERNS * n_maps).astype(np.float32)
    return offsets, areas.reshape(-1, n_maps)
