"""Log-Gabor filtering in the frequency domain."""

from functools import lru_cache

import numpy as np
import scipy.fft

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


@lru_cache(maxsize=4)
def filter_bank(shape: tuple[int, int], n_scales: int, n_orientations: int) -> np.ndarray:
    """Return transfer functions (n_scales, n_orientations, rows, columns) in FFT order."""
    down, right = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
    radius = np.hypot(down, right)
    radius[0, 0] = 1
    log_distance = np.log(radius * wavelengths(n_scales)[:, None, None])
    # The roll-off keeps the spectrum's corners from favouring diagonal orientations.
    radial = np.exp(-0.5 * (log_distance / RADIAL_SIGMA) ** 2) / (1 + (radius / 0.45) ** 30)
    radial[:, 0, 0] = 0
    turn = np.arctan2(-down, right) - np.radians(orientations(n_orientations))[:, None, None]
    sigma = np.pi / n_orientations / SPACING_PER_ANGULAR_SIGMA
    angular = np.exp(-0.5 * (np.angle(np.exp(1j * turn)) / sigma) ** 2)
    bank = radial[:, None] * angular
    bank[bank < 1e-12] = 0  # subnormal products would slow the FFT
    return bank.astype(np.float32)


def log_gabor_magnitudes(images: np.ndarray, n_scales: int, n_orientations: int) -> np.ndarray:
    """Filter grey images (n, rows, columns) into (n, n_scales, n_orientations, rows, columns)."""
    rows, columns = images.shape[1:]
    # A mirrored margin keeps the jump between opposite borders from showing as an edge.
    margin = int(np.ceil(wavelengths(n_scales)[-1] / 2))
    height, width = (scipy.fft.next_fast_len(size + 2 * margin) for size in (rows, columns))
    padding = ((0, 0), (margin, height - rows - margin), (margin, width - columns - margin))
    # Removing the offset first keeps its rounding error out of faint responses.
    spectra = scipy.fft.fft2(np.pad(images - images[:, :1, :1], padding, "symmetric"))
    bank = filter_bank((height, width), n_scales, n_orientations)
    responses = scipy.fft.ifft(spectra[:, None, None] * bank, axis=-2, overwrite_x=True)
    responses = scipy.fft.ifft(responses[..., margin : margin + rows, :], overwrite_x=True)
    return np.abs(responses)[..., margin : margin + columns]
