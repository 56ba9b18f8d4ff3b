"""What every feature shares: checking images, mapping over them, and naming the result's axes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, TransformerMixin

from tensorflow_free_tl.blocks.base import BLOCK_BYTES
from tensorflow_free_tl.blocks.block import Block
from tensorflow_free_tl.blocks.mapping import map_samples
from tensorflow_free_tl.storage.chunks import CHUNK_BYTES, rows_per_chunk

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


@dataclass(frozen=True)
class Recipe:
    """How a feature is computed for images of one shape.

    Attributes
    ----------
    compute
        Takes float32 images and the position of the first among all samples; returns (n, *shape).
    dims
        A name for each axis of `shape`, or the number of the image's axis that it carries on.
    batch
        Most images to give `compute` at once, so that its work stays in the processor's cache.
    """

    compute: Callable[[np.ndarray, int], np.ndarray]
    shape: tuple[int, ...]
    dims: tuple[str | int, ...]
    coords: Mapping[str, np.ndarray] = field(default_factory=dict)
    dtype: Any = np.float32
    batch: int | None = None


class ImageFeature(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A transformer that treats each image on its own, and so has nothing to learn."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters against the images, and return the transformer."""
        images = as_images(X)
        self._recipe(images.shape[1:], images.dtype)
        return self

    def transform(self, X: Any) -> Any:
        """Return the features of each image.

        Parameters
        ----------
        X : NumPy array, Dask array or DataArray
            Of (n_samples, rows, columns), or (n_samples, rows, columns, 3) for colour.

        Returns
        -------
        array of the same kind as `X`, lazy if `X` is.
        """
        images = as_images(X)
        return apply(self._recipe(images.shape[1:], images.dtype), images)

    def _recipe(self, shape: tuple[int, ...], dtype: np.dtype) -> Recipe:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def as_images(X: Any) -> Any:
    """Return `X` as an array of images, with named dimensions put in the readers' order."""
    if not isinstance(X, xr.DataArray | da.Array):
        X = np.asarray(X)
    if isinstance(X, xr.DataArray) and {"row", "column"} <= set(X.dims):
        X = X.transpose(..., "row", "column", "channel", missing_dims="ignore")
    if X.ndim not in (3, 4) or X.shape[3:] not in ((), (3,)) or 0 in X.shape:
        raise ValueError(
            "Features need images shaped (n_samples, rows, columns) or "
            f"(n_samples, rows, columns, 3), not {X.shape}."
        )
    if X.dtype.kind not in "buif":
        raise ValueError(f"Features need images of real numbers, not of {X.dtype}.")
    return X


def apply(recipe: Recipe, images: Any) -> Any:
    """Compute a recipe for all images, and label the result if they are labelled."""
    result = _map(recipe, images.data if isinstance(images, xr.DataArray) else images)
    if not isinstance(images, xr.DataArray):
        return result
    kept = [images.dims[0], *(images.dims[1 + d] for d in recipe.dims if isinstance(d, int))]
    dims = [images.dims[0], *(images.dims[1 + d] if isinstance(d, int) else d for d in recipe.dims)]
    coords = {name: c.variable for name, c in images.coords.items() if set(c.dims) <= set(kept)}
    if taken := [name for name in recipe.dims if name in coords]:
        raise ValueError(f"The feature has an axis {taken[0]!r}; rename the images' coordinate.")
    return xr.DataArray(result, coords | dict(recipe.coords), dims, name=images.name)


def _map(recipe: Recipe, images: Any) -> Any:
    # A feature can be a hundred times the size of its image, so the result sizes the blocks.
    rows = rows_per_chunk((len(images), *recipe.shape), np.dtype(recipe.dtype), CHUNK_BYTES)
    kernel = partial(_in_batches, recipe, images.dtype.kind == "f")
    if isinstance(images, da.Array):
        images = images.rechunk({0: rows}) if rows < max(images.chunks[0]) else images
        return map_samples(kernel, images, recipe.shape, recipe.dtype, block_dtype="float32")
    result = np.empty((len(images), *recipe.shape), recipe.dtype)

    def fill(block: Block) -> np.ndarray:
        """Write in place, since gathering the blocks afterwards would double the memory."""
        result[block.origin[0] : block.origin[0] + len(block.values)] = kernel(block)
        return np.empty((len(block.values), 0))

    block_bytes = min(BLOCK_BYTES, 4 * rows * images[0].size)
    map_samples(fill, images, (0,), recipe.dtype, block_dtype="float32", block_bytes=block_bytes)
    return result


def _in_batches(recipe: Recipe, check_finite: bool, block: Block) -> np.ndarray:
    images, first = block.values, block.origin[0]
    if check_finite and not np.isfinite(images).all():
        sample, *pixel = np.argwhere(~np.isfinite(images))[0].tolist()
        raise ValueError(f"Image {first + sample} holds NaN or infinity at pixel {tuple(pixel)}.")
    result = np.empty((len(images), *recipe.shape), recipe.dtype)
    step = recipe.batch or len(images)
    for start in range(0, len(images), step):
        result[start : start + step] = recipe.compute(images[start : start + step], first + start)
    return result


def to_grey(images: np.ndarray) -> np.ndarray:
    """Return (n, rows, columns) for grey or RGB images."""
    if images.ndim == 3:
        return images
    return sum(weight * images[..., channel] for channel, weight in enumerate(_LUMA))  # type: ignore[return-value]


def check_count(name: str, value: Any, most: int) -> int:
    """Return a parameter that has to be a whole number from 1 to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")
    return int(value)


def check_pair(name: str, value: Any, most: tuple[int, ...]) -> tuple[int, int]:
    """Return a parameter that counts rows and then columns."""
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be two numbers, rows and columns, not {value!r}.")
    return (
        check_count(f"The rows of {name}", value[0], most[0]),
        check_count(f"The columns of {name}", value[1], most[1]),
    )
