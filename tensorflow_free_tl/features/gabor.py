"""Log-Gabor filtering of images that are mirrored at their borders.

Mirroring keeps the jump between opposite borders from showing as an edge. It also makes an image
a sum of cosines, so filtering is a few real matrix products, which beat a padded FFT on faces.
"""

from functools import lru_cache

import numpy as np

SHORTEST_WAVELENGTH = 3.0
WAVELENGTH_RATIO = 1.7
# A Gaussian of this width in log frequency spans about 1.5 octaves, so neighbouring scales overlap.
RADIAL_SIGMA = -np.log(0.65)
SPACING_PER_ANGULAR_SIGMA = 0.8


def wavelengths(n_scales: int) -> np.ndarray:
    """Return the wavelength, in pixels, that each scale responds to most."""
    return SHORTEST_WAVELENGTH * WAVELENGTH_RATIO ** np.arange(n_scales)


def orientations(n_orientations: int) -> np.ndarray:
    """Return the direction in which each filter's wave runs, in degrees anticlockwise from x."""
    return 180 * np.arange(n_orientations) / n_orientations


@lru_cache(maxsize=2)
def _filter_parts(shape: tuple[int, int], n_scales: int, n_orientations: int) -> np.ndarray:
    """Split the transfer functions by their parities, as (2, 2, rows, columns, filters).

    A part that is even in a frequency turns its cosine into a cosine, and an odd one into i sine.
    The first axis says whether a part gives the response's real or imaginary half, and the second
    whether it is even or odd in the vertical frequency.
    """
    down, right = np.meshgrid(*(np.arange(size) / (2 * size) for size in shape), indexing="ij")
    radius = np.hypot(down, right)[..., None]
    radius[0, 0] = 1
    log_distance = np.log(radius * wavelengths(n_scales))
    # The roll-off keeps the spectrum's corners from favouring diagonal orientations.
    radial = np.exp(-0.5 * (log_distance / RADIAL_SIGMA) ** 2) / (1 + (radius / 0.45) ** 30)
    radial[0, 0] = 0
    signs = np.array([1, -1])
    direction = np.arctan2(-signs[:, None, None, None] * down, signs[:, None, None] * right)
    turn = np.degrees(direction)[..., None] - orientations(n_orientations)
    sigma = 180 / n_orientations / SPACING_PER_ANGULAR_SIGMA
    angular = np.exp(-0.5 * (((turn + 180) % 360 - 180) / sigma) ** 2)
    parity = np.array([[1, 1], [1, -1]]) / 2
    by_parity = np.einsum("pa,qb,abrco->pqrco", parity, parity, angular, optimize=True)
    angular = by_parity[[[0, 1], [0, 1]], [[0, 1], [1, 0]]]
    parts = np.multiply(radial[..., None], angular[..., None, :], dtype=np.float32)
    parts[np.abs(parts) < 1e-12] = 0  # subnormal products would be very slow
    return np.ascontiguousarray(parts.reshape(*parts.shape[:4], -1))


@lru_cache(maxsize=4)
def _waves(size: int) -> np.ndarray:
    """Return the orthonormal DCT-II cosines and their sines, as (2, position, frequency)."""
    phase = np.pi / size * np.outer(np.arange(size) + 0.5, np.arange(size))
    norms = np.sqrt(np.where(np.arange(size) > 0, 2, 1) / size)
    return (np.stack([np.cos(phase), np.sin(phase)]) * norms).astype(np.float32)


def log_gabor_magnitudes(images: np.ndarray, n_scales: int, n_orientations: int) -> np.ndarray:
    """Filter grey float32 images (n, rows, columns) into (n, rows, columns, scale, orientation)."""
    n_images, rows, columns = images.shape
    down, (cosines, sines) = _waves(rows), _waves(columns)
    # Removing the offset first keeps its rounding error out of faint responses.
    spectra = down[0].T @ (images - images[:, :1, :1]) @ cosines
    parts = _filter_parts((rows, columns), n_scales, n_orientations)
    filtered = parts * spectra[:, None, None, :, :, None]
    halfway = np.empty((n_images, 2, rows, 2, parts[0, 0, 0].size), np.float32)
    np.matmul(down, filtered.reshape(n_images, 2, 2, rows, -1), out=halfway.swapaxes(2, 3))
    across = np.stack([np.hstack([cosines, -sines]), np.hstack([sines, cosines])])
    responses = across[:, None] @ halfway.reshape(n_images, 2, rows, 2 * columns, -1)
    np.square(responses, out=responses)
    magnitudes = responses[:, 0] + responses[:, 1]
    return np.sqrt(magnitudes, out=magnitudes).reshape(*images.shape, n_scales, n_orientations)
