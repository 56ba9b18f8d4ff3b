"""Histograms of uniform local binary patterns, for many maps at once.

The patterns are those of scikit-image's ``local_binary_pattern(P=8, R=1, method="nri_uniform")``.
"""

from functools import cache

import numpy as np

from tensorflow_free_tl.features.grids import grid_cells

N_PATTERNS = 59
# A diagonal neighbour is interpolated from the corner pixel, two side pixels and the centre.
# Only its sign relative to the centre matters, so the weights are scaled to leave the sides at 1.
_CORNER_WEIGHT = np.float32(0.70711 / (1 - 0.70711))


@cache
def _pattern_of_code() -> np.ndarray:
    """Number the codes that are one circular run of ones by length and start; the rest are 58."""
    patterns = np.full(256, N_PATTERNS - 1, dtype=np.uint8)
    patterns[0], patterns[255] = 0, N_PATTERNS - 2
    for length in range(1, 8):
        for turn in range(8):
            code = sum(1 << (bit - turn) % 8 for bit in range(length))
            patterns[code] = 1 + 8 * (length - 1) + turn
    return patterns


def binary_patterns(maps: np.ndarray) -> np.ndarray:
    """Return each pixel's pattern, 0 to 58, for maps (n, rows, columns) that are 0 outside."""
    n_maps, rows, columns = maps.shape
    # Laid end to end with one zero between rows and a zero row between maps, every neighbour is a
    # fixed offset away, and each step below is one long contiguous loop.
    stride = columns + 1
    length, margin = n_maps * (rows + 1) * stride, stride + 1
    flat = np.zeros(length + 2 * margin, dtype=maps.dtype)
    centre = flat[margin:-margin]
    centre.reshape(n_maps, rows + 1, stride)[:, :rows, :columns] = maps

    def rise(offset: int) -> np.ndarray:
        return flat[margin + offset : margin + offset + length] - centre

    sides = {offset: rise(offset) for offset in (1, -stride, -1, stride)}
    codes = np.zeros(length, dtype=np.uint8)
    # From the highest bit down: the bits run anticlockwise from the right-hand neighbour.
    for side, next_side in ((stride, 1), (-1, stride), (-stride, -1), (1, -stride)):
        diagonal = rise(side + next_side)
        diagonal *= _CORNER_WEIGHT
        diagonal += sides[side]
        diagonal += sides[next_side]
        for neighbour in (diagonal, sides[side]):
            codes += codes
            codes += (neighbour >= 0).view(np.uint8)
    return _pattern_of_code().take(codes.reshape(n_maps, rows + 1, stride)[:, :rows, :columns])


def pattern_histograms(maps: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """Return each region's share of each pattern, (n, n_regions * 59), for (n, rows, columns).

    The regions divide a map into `grid` nearly equal parts, and are listed row by row.
    """
    n_maps, rows, columns = maps.shape
    region = grid_cells((rows, columns), grid)
    n_bins = grid[0] * grid[1] * N_PATTERNS
    bins = binary_patterns(maps) + region * N_PATTERNS
    bins += n_bins * np.arange(n_maps)[:, None, None]
    counts = np.bincount(bins.ravel(), minlength=n_maps * n_bins).reshape(n_maps, n_bins)
    areas = np.bincount(region.ravel()).repeat(N_PATTERNS)
    return np.divide(counts, areas, dtype=np.float32)
