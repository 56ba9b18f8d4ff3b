"""Background subtraction, and the histograms of oriented gradients inside a silhouette."""

import logging
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import ndimage

from tensorflow_free_tl.features.base import ImageFeature, Recipe, check_pair, to_grey
from tensorflow_free_tl.features.grids import grid_cells

N_BINS = 9
THRESHOLD_SHARE = 0.08
SMALLEST_PART = 0.05
_FIRST_BIN_DEGREES = 70
_TOUCHING = np.ones((3, 3), dtype=bool)

logger = logging.getLogger(__name__)


class BackgroundSubtraction(ImageFeature):
    """Frames with everything but the silhouette set to 0, in the input's shape and type.

    The silhouette is the largest patch of pixels that differ from the background, together with
    any other patch of at least 5% of its area.

    Parameters
    ----------
    background : array of (rows, columns) or (rows, columns, 3)
        The empty scene.
    threshold : float, optional
        The difference, in any channel, above which a pixel is foreground. By default it is 8% of
        white, which is taken as 1, 255 or 65535 according to the frames' type, or else to the
        background.
    """

    def __init__(self, background: Any, threshold: float | None = None) -> None:
        self.background = background
        self.threshold = threshold

    def _recipe(self, shape: tuple[int, ...], dtype: np.dtype) -> Recipe:
        if self.background is None:
            raise ValueError("Background subtraction needs a background.")
        compute = partial(_masked, _scene(self.background, self.threshold, shape, dtype))
        return Recipe(compute, shape, tuple(range(len(shape))), dtype=dtype)


class SilhouetteHOG(ImageFeature):
    """Poppe's HoG of the silhouette's bounding box, as (n_samples, row, column, bin).

    Each descriptor has unit length, or is all zeros if the frame shows no silhouette.

    Parameters
    ----------
    background, threshold
        As for `BackgroundSubtraction`. Without a background, the silhouette is every pixel that
        is not 0.
    grid : (int, int)
        Rows and columns of cells.
    """

    def __init__(
        self, background: Any = None, threshold: float | None = None, grid: tuple[int, int] = (6, 5)
    ) -> None:
        self.background = background
        self.threshold = threshold
        self.grid = grid

    def _recipe(self, shape: tuple[int, ...], dtype: np.dtype) -> Recipe:
        if self.background is None and self.threshold is not None:
            raise ValueError("threshold needs a background to compare the frames with.")
        scene = None
        if self.background is not None:
            scene = _scene(self.background, self.threshold, shape, dtype)
        grid = check_pair("grid", self.grid, shape)
        compute = partial(_descriptors, scene, grid)
        return Recipe(compute, (*grid, N_BINS), ("row", "column", "bin"))


@dataclass(frozen=True)
class _Scene:
    background: np.ndarray
    threshold: float


def _scene(
    background: Any, threshold: float | None, shape: tuple[int, ...], dtype: np.dtype
) -> _Scene:
    background = np.asarray(background)
    if background.shape != shape:
        raise ValueError(f"The background has shape {background.shape}, but a frame has {shape}.")
    if threshold is None:
        threshold = THRESHOLD_SHARE * _white(background, dtype)
    if not isinstance(threshold, Real) or not 0 <= float(threshold) < np.inf:
        raise ValueError(f"threshold must be a number of at least 0, not {threshold!r}.")
    return _Scene(background.astype(np.float32), float(threshold))


def _white(background: np.ndarray, frame_dtype: np.dtype) -> int:
    if frame_dtype in (np.uint8, np.uint16):
        return int(np.iinfo(frame_dtype).max)
    brightest = background.max()
    if background.dtype == np.uint16 or brightest > 255:
        return 65535
    return 1 if background.dtype.kind in "bf" and brightest <= 1 else 255


def _silhouettes(scene: _Scene | None, frames: np.ndarray) -> np.ndarray:
    changed = frames != 0 if scene is None else np.abs(frames - scene.background) > scene.threshold
    masks = changed[..., 0] | changed[..., 1] | changed[..., 2] if frames.ndim == 4 else changed
    if scene is not None:
        for mask in masks:
            _drop_specks(mask[_bounding_box(mask)])
    return masks


def _drop_specks(mask: np.ndarray) -> None:
    patches, n_patches = ndimage.label(mask, _TOUCHING)
    if n_patches > 1:
        patch = patches[mask]
        areas = np.bincount(patch)
        mask[mask.copy()] = areas[patch] >= SMALLEST_PART * areas.max()


def _bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    used = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(lines[0], lines[-1] + 1) if lines.size else slice(0) for lines in used)


def _masked(scene: _Scene, frames: np.ndarray, first: int) -> np.ndarray:
    masks = _silhouettes(scene, frames)
    return frames * (masks[..., None] if frames.ndim == 4 else masks)


def _descriptors(
    scene: _Scene | None, grid: tuple[int, int], frames: np.ndarray, first: int
) -> np.ndarray:
    descriptors = np.zeros((len(frames), *grid, N_BINS), dtype=np.float32)
    for index, mask in enumerate(_silhouettes(scene, frames)):
        box = _bounding_box(mask)
        if mask[box].size:
            descriptors[index] = _hog(to_grey(frames[index][box][None])[0] * mask[box], grid)
    if (empty := np.flatnonzero(~descriptors.any(axis=(1, 2, 3)))).size:
        logger.warning(
            "No silhouette in %d frames, first in number %d; their HoG is all zeros.",
            empty.size,
            first + empty[0],
        )
    return descriptors


def _hog(crop: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    padded = np.zeros((crop.shape[0] + 2, crop.shape[1] + 2), dtype=crop.dtype)
    padded[1:-1, 1:-1] = crop
    across = padded[1:-1, 2:] - padded[1:-1, :-2]
    down = padded[2:, 1:-1] - padded[:-2, 1:-1]
    voting = (across != 0) | (down != 0)
    across, down = across[voting].astype(np.float64), down[voting]
    degrees = np.degrees(np.arctan2(across, down))
    bins = np.floor((degrees - _FIRST_BIN_DEGREES) / (180 / N_BINS)).astype(np.intp) % N_BINS
    bins += N_BINS * grid_cells(crop.shape, grid)[voting]
    votes = np.bincount(bins, np.hypot(across, down), grid[0] * grid[1] * N_BINS)
    return (votes / (np.linalg.norm(votes) or 1)).reshape(*grid, N_BINS)
