"""Solves one mode's ridge system through the smaller samples-by-samples one."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs

from tensorflow_free_tl.solvers.regression.systems import FLOOR

# Rounding the kernel matrix moves its eigenvalues by about eps * trace / sqrt(samples). Beyond this
# ratio, that would show in float32 beside the identity that is added.
_FLOAT32_LIMIT = 5e3


@dataclass(frozen=True)
class Woodbury:
    """``H = A'A + B``, for a batch of models, in coordinates where the penalty B is the identity.

    `white` is A' there, as (models, coefficients, samples), and `cholesky` factorises ``AA' + I``.
    """

    whiten: np.ndarray
    white: np.ndarray
    cholesky: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray, metric: np.ndarray) -> "Woodbury":
        """Take A' as (models, components, size, samples), and B as (models, components, same)."""
        n_models, rank, _, n_samples = design.shape
        design = design.reshape(n_models, rank, -1)
        gram = np.vecdot(design[:, :, None], design[:, None]).astype(float)
        floor = np.einsum("brr->br", 1e-12 * gram + FLOOR * metric)
        floor = np.where(floor > 0, floor, 1.0)
        whiten = np.linalg.inv(np.linalg.cholesky(metric + floor[..., None] * np.eye(rank)))
        trace = np.sum((whiten @ gram) * whiten, axis=(1, 2)).max()
        mild = trace < _FLOAT32_LIMIT * np.sqrt(n_samples)
        white = whiten.astype(design.dtype if mild else float) @ design
        white = white.reshape(n_models, -1, n_samples)
        kernels = white.mT @ white
        np.einsum("bii->bi", kernels)[...] += 1
        factorise = get_lapack_funcs("potrf", [kernels])
        for kernel in kernels:
            factorise(kernel.T, lower=True, overwrite_a=True, clean=False)
        return cls(whiten, white, kernels)

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        """Bring gradients of (models, components, size, k) to these coordinates."""
        n_models, rank, _, k = columns.shape
        return (self.whiten @ columns.reshape(n_models, rank, -1)).reshape(n_models, -1, k)

    def times(self, columns: np.ndarray) -> np.ndarray:
        """Apply A to (models, coefficients, k) in these coordinates."""
        return (self.white.mT @ columns.astype(self.white.dtype, copy=False)).astype(float)

    def fitted(self, factor: np.ndarray) -> np.ndarray:
        """Apply A to the mode's factor, (models, components, size)."""
        white = np.linalg.solve(self.whiten.mT, factor)
        return self.times(white.reshape(len(factor), -1, 1))[..., 0]

    def solve(self, rest: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ``H^-1 (A' (rest + A columns) + columns)`` as factors, and its multipliers."""
        substitute = get_lapack_funcs("potrs", [self.cholesky])
        pairs = zip(self.cholesky, rest, strict=True)
        multipliers = np.stack([substitute(c.T, right, lower=True)[0] for c, right in pairs])
        solution = columns + self.white @ multipliers
        solution = self.whiten.mT @ solution.reshape(*self.whiten.shape[:2], -1)
        return solution.reshape(*self.whiten.shape[:2], -1, rest.shape[2]), multipliers
