"""The face features: normalised intensity, log-Gabor magnitudes, and their LBP histograms."""

from functools import partial

import numpy as np

from tensorflow_free_tl.features.base import ImageFeature, Recipe, check_count, check_pair, to_grey
from tensorflow_free_tl.features.gabor import log_gabor_magnitudes, orientations, wavelengths
from tensorflow_free_tl.features.lbp import N_PATTERNS, pattern_histograms

MAX_SCALES = 8
MAX_ORIENTATIONS = 32
MAX_RESPONSES = 2**24
_RESPONSES_IN_CACHE = 2**16


class NormalisedIntensity(ImageFeature):
    """Each image with zero mean and unit variance; a blank image becomes all zeros.

    The result has the shape of the input.
    """

    def _recipe(self, shape: tuple[int, ...], dtype: np.dtype) -> Recipe:
        return Recipe(_normalise, shape, tuple(range(len(shape))))


def _normalise(images: np.ndarray, first: int) -> np.ndarray:
    pixels = images.reshape(len(images), -1)
    centred = pixels - pixels.mean(axis=1, keepdims=True, dtype=np.float64)
    spread = np.sqrt(np.einsum("np,np->n", centred, centred) / pixels.shape[1])[:, None]
    return (centred / np.where(spread > 0, spread, 1)).reshape(images.shape)


class LogGabor(ImageFeature):
    """Magnitudes of log-Gabor responses, as (n_samples, rows, columns, scale, orientation).

    Parameters
    ----------
    n_scales : int
        Wavelengths start at 3 pixels and grow by a factor of 1.7.
    n_orientations : int
        Spread evenly over 180 degrees.
    """

    def __init__(self, n_scales: int = 4, n_orientations: int = 8) -> None:
        self.n_scales = n_scales
        self.n_orientations = n_orientations

    def _recipe(self, shape: tuple[int, ...], dtype: np.dtype) -> Recipe:
        bank = _checked_bank(self.n_scales, self.n_orientations, shape)
        return _bank_recipe(partial(_magnitudes, bank), shape[:2], (0, 1), bank, shape)


def _magnitudes(bank: tuple[int, int], images: np.ndarray, first: int) -> np.ndarray:
    return log_gabor_magnitudes(to_grey(images), *bank)


class LogGaborLBP(ImageFeature):
    """Histograms of local binary patterns in each log-Gabor magnitude.

    The result is (n_samples, pattern, scale, orientation), by default 944×4×8 for each image:
    16 regions of 59 uniform patterns. Each region's histogram sums to 1.

    Parameters
    ----------
    n_scales, n_orientations : int
        As for `LogGabor`.
    grid : (int, int)
        Rows and columns of regions.
    sqrt : bool
        Whether to take the histograms' square roots, which evens out the variance of their bins.
    """

    def __init__(
        self,
        n_scales: int = 4,
        n_orientations: int = 8,
        grid: tuple[int, int] = (4, 4),
        sqrt: bool = False,
    ) -> None:
        self.n_scales = n_scales
        self.n_orientations = n_orientations
        self.grid = grid
        self.sqrt = sqrt

    def _recipe(self, shape: tuple[int, ...], dtype: np.dtype) -> Recipe:
        bank = _checked_bank(self.n_scales, self.n_orientations, shape)
        grid = check_pair("grid", self.grid, shape)
        compute = partial(_histograms, bank, grid, self.sqrt)
        return _bank_recipe(compute, (grid[0] * grid[1] * N_PATTERNS,), ("pattern",), bank, shape)


def _histograms(
    bank: tuple[int, int], grid: tuple[int, int], sqrt: bool, images: np.ndarray, first: int
) -> np.ndarray:
    maps = log_gabor_magnitudes(to_grey(images), *bank)
    histograms = pattern_histograms(maps.reshape(*maps.shape[:3], -1), grid)
    if sqrt:
        np.sqrt(histograms, out=histograms)
    return histograms.reshape(len(images), -1, *bank)


def _checked_bank(n_scales: int, n_orientations: int, shape: tuple[int, ...]) -> tuple[int, int]:
    bank = (
        check_count("n_scales", n_scales, MAX_SCALES),
        check_count("n_orientations", n_orientations, MAX_ORIENTATIONS),
    )
    if _n_responses(bank, shape) > MAX_RESPONSES:
        raise MemoryError(
            f"Images of {shape[0]}×{shape[1]} pixels are too large for {bank[0] * bank[1]} "
            f"filters: the limit is {MAX_RESPONSES:,} responses each. Set size when ingesting."
        )
    return bank


def _n_responses(bank: tuple[int, int], shape: tuple[int, ...]) -> int:
    return bank[0] * bank[1] * shape[0] * shape[1]


def _bank_recipe(
    compute: partial[np.ndarray],
    leading: tuple[int, ...],
    dims: tuple[str | int, ...],
    bank: tuple[int, int],
    image_shape: tuple[int, ...],
) -> Recipe:
    return Recipe(
        compute,
        (*leading, *bank),
        (*dims, "scale", "orientation"),
        {"scale": wavelengths(bank[0]).round(2), "orientation": orientations(bank[1])},
        batch=max(1, _RESPONSES_IN_CACHE // _n_responses(bank, image_shape)),
    )
