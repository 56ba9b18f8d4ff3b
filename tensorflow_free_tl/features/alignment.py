"""Piecewise affine warping of faces onto a common template of landmarks."""

from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from PIL import Image
from scipy import ndimage, sparse
from scipy.spatial import Delaunay, QhullError
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tensorflow_free_tl.features.base import Recipe, apply, as_images, check_pair

MAX_SIDE = 512
_SUBSAMPLES = 2
_PROCRUSTES_ROUNDS = 5


class FaceAligner(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Warps each face so that its landmarks fall on those of a template.

    Every triangle of the template's Delaunay mesh is mapped affinely. Pixels outside the mesh
    are 0, and landmarks outside an image take the colour of its border.

    Parameters
    ----------
    size : (int, int)
        Rows and columns of the result.
    template : array of (n_points, 2), optional
        Landmarks as x, y in the result's pixels. By default `fit` takes the mean shape.

    Attributes
    ----------
    template_ : ndarray of (n_points, 2)
    """

    def __init__(self, size: tuple[int, ...] = (32, 32), template: Any = None) -> None:
        self.size = size
        self.template = template

    def fit(self, X: Any, y: Any = None, *, landmarks: Any = None) -> Self:
        """Find the template from landmarks (n_samples, n_points, 2); `X` is not read."""
        size = check_pair("size", self.size, (MAX_SIDE, MAX_SIDE))
        if self.template is None:
            self.template_ = mean_shape(_checked(landmarks), size)
        else:
            self.template_ = _checked([self.template])[0]
        _weights(self.template_.tobytes(), size, 1)
        return self

    def transform(self, X: Any, *, landmarks: Any) -> Any:
        """Align images (n_samples, rows, columns), grey or colour, by their landmarks.

        Parameters
        ----------
        X : NumPy array, Dask array or DataArray
        landmarks : array of (n_samples, n_points, 2)
            Each as x, y, with the centre of the top left pixel at 0, 0.

        Returns
        -------
        float32 array of (n_samples, *size), of the same kind as `X` and with its channels.
        """
        check_is_fitted(self)
        images, landmarks = as_images(X), _checked(landmarks)
        expected = (images.shape[0], *self.template_.shape)
        if landmarks.shape != expected:
            raise ValueError(f"landmarks must have shape {expected}, not {landmarks.shape}.")
        dims = ("row", "column", 2)[: images.ndim - 1]
        compute = partial(_aligned, self, landmarks)
        return apply(Recipe(compute, (*self.size, *images.shape[3:]), dims), images)

    def fit_transform(self, X: Any, y: Any = None, *, landmarks: Any) -> Any:
        """Find the template and align the images to it."""
        return self.fit(X, landmarks=landmarks).transform(X, landmarks=landmarks)

    def align(self, image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Align one image of any size, given its landmarks (n_points, 2)."""
        if landmarks.shape != self.template_.shape:
            raise ValueError(
                f"The template has {len(self.template_)} landmarks, but a face has "
                f"{len(landmarks)}."
            )
        if image.ndim == 3:
            return np.dstack([self.align(plane, landmarks) for plane in image.transpose(2, 0, 1)])
        rows, columns = self.size
        # Shrinking a face by sampling it would alias, so each pixel averages a grid of samples.
        shrink = (np.ptp(landmarks, axis=0) / np.ptp(self.template_, axis=0)).max()
        if (factor := min(int(shrink / _SUBSAMPLES), *image.shape)) > 1:
            image = np.asarray(Image.fromarray(image.astype(np.float32)).reduce(factor))
            landmarks, shrink = (landmarks + 0.5) / factor - 0.5, shrink / factor
        fine = int(np.clip(round(shrink), 1, 2 * _SUBSAMPLES))
        inside, weights = _weights(self.template_.tobytes(), (rows, columns), fine)
        samples = np.zeros(inside.size, dtype=np.float32)
        samples[inside] = ndimage.map_coordinates(
            image, (weights @ landmarks[:, ::-1]).T, np.float32, order=1, mode="nearest"
        )
        return samples.reshape(rows, fine, columns, fine).mean(axis=(1, 3))


def _aligned(
    aligner: FaceAligner, landmarks: np.ndarray, images: np.ndarray, first: int
) -> np.ndarray:
    return np.stack([aligner.align(image, landmarks[first + i]) for i, image in enumerate(images)])


def _checked(landmarks: Any) -> np.ndarray:
    points = np.array(landmarks, dtype=np.float64)
    if points.ndim != 3 or points.shape[1] < 3 or points.shape[2] != 2:
        raise ValueError(f"landmarks must have shape (n_samples, n_points, 2), not {points.shape}.")
    spread = (points.max(axis=1) > points.min(axis=1)).all(axis=1)
    usable = spread & np.isfinite(points).all(axis=(1, 2))
    if not usable.all():
        raise ValueError(f"The landmarks of sample {usable.argmin()} are not finite, or coincide.")
    return points


def mean_shape(landmarks: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the Procrustes mean of (n_samples, n_points, 2), stretched to fill an image."""
    shapes = landmarks[..., 0] + 1j * landmarks[..., 1]
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    mean = shapes.mean(axis=0)
    for _ in range(_PROCRUSTES_ROUNDS):
        # With points as complex numbers, the best rotation is the phase of an inner product.
        mean = (shapes * np.exp(1j * np.angle(shapes.conj() @ mean))[:, None]).mean(axis=0)
    points = np.stack([mean.real, mean.imag], axis=1)
    return (points - points.min(axis=0)) / np.ptp(points, axis=0) * size[::-1] - 0.5


@lru_cache(maxsize=8)
def _weights(template: bytes, size: tuple[int, int], fine: int) -> tuple[np.ndarray, Any]:
    """Return which sample points lie in the mesh, and those as blends of the landmarks.

    The blends are the same for every face, so one sparse product replaces a search per image.
    """
    corners = np.frombuffer(template).reshape(-1, 2)
    try:
        mesh = Delaunay(corners)
    except QhullError:
        raise ValueError("The template's landmarks lie on one line.") from None
    axes = [(np.arange(length * fine) + 0.5) / fine - 0.5 for length in size[::-1]]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    triangle = mesh.find_simplex(points)
    inside = triangle >= 0
    affine = mesh.transform[triangle[inside]]
    shares = np.einsum("pij,pj->pi", affine[:, :2], points[inside] - affine[:, 2])
    shares = np.column_stack([shares, 1 - shares.sum(axis=1)])
    layout = (
        shares.ravel(),
        mesh.simplices[triangle[inside]].ravel(),
        3 * np.arange(len(shares) + 1),
    )
    return inside, sparse.csr_array(layout, shape=(len(shares), len(corners)))
