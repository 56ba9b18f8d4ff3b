"""Tucker values: a core, and a factor for each mode that is not left alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, like
from tensorflow_free_tl.algebra.modes import expand, mode_gram, mode_product, unfold

Ranks: TypeAlias = tuple[int | None, ...]
"""A rank for each mode; None leaves the mode alone."""

Bases: TypeAlias = Sequence[np.ndarray | None]
"""A matrix of (size, width) for each mode; None stands for the identity."""

# Above this ratio of eigenvalues, a Gram matrix costs the result under 1e-12 of its norm.
_GRAM_RANGE = 1e-7


@dataclass(frozen=True)
class TuckerTensor:
    """The tensor ``core x_0 factors[0] x_1 factors[1] ...``, in NumPy arrays."""

    core: np.ndarray
    factors: Bases

    def take(self, indices: Sequence[slice | np.ndarray]) -> "TuckerTensor":
        """Return the part at these indices, one slice or array for each mode."""
        core = self.core
        for mode, factor in enumerate(self.factors):
            if factor is None:
                core = core[(slice(None),) * mode + (indices[mode],)]
        return TuckerTensor(core, rows_at(self.factors, indices))

    def full(self, model: Array) -> Array:
        """Multiply out, in the type and on the device of `model`."""
        return expand(like(self.core, model), self.factors)

    def transpose(self, order: Sequence[int]) -> "TuckerTensor":
        """Put the modes in another order."""
        core = np.ascontiguousarray(self.core.transpose(order))
        return TuckerTensor(core, [self.factors[mode] for mode in order])

    def within(self, bases: Bases) -> "TuckerTensor":
        """Read this as coordinates in `bases`, and return the tensor that they stand for."""
        factors = [
            outer if inner is None else inner if outer is None else outer @ inner
            for outer, inner in zip(bases, self.factors, strict=True)
        ]
        return TuckerTensor(self.core, factors)

    def ordered(self) -> "TuckerTensor":
        """Rotate the factors so that the core is all-orthogonal, with its largest slices first."""
        core, factors = self.core, list(self.factors)
        for mode, factor in enumerate(factors):
            if factor is not None:
                rotation = leading_vectors(core, mode, core.shape[mode])
                core, factors[mode] = mode_product(core, rotation.T, mode), factor @ rotation
        return TuckerTensor(core, factors)

    def fix_signs(self) -> "TuckerTensor":
        """Make the factors' large entries positive. They are changed in place, to spare a copy."""
        core = self.core
        for mode, factor in enumerate(self.factors):
            if factor is not None:
                flips = signs(factor)
                factor *= flips
                core = mode_product(core, np.diag(flips), mode)
        return TuckerTensor(core, self.factors)

    def singular_values(self, mode: int) -> np.ndarray:
        """Return the norms of the core's slices: singular values, if the core is ordered."""
        return np.linalg.norm(unfold(self.core, mode), axis=1)


def rows_at(bases: Bases, indices: Sequence[slice | np.ndarray]) -> Bases:
    """Return each basis's rows at its own index."""
    return [None if b is None else b[index] for b, index in zip(bases, indices, strict=True)]


def signs(factor: np.ndarray) -> np.ndarray:
    """Return the sign of each column's first entry that is nearly its largest.

    The very largest would not do: symmetric data has ties, which rounding breaks either way.
    """
    firsts = [column[np.argmax(abs(column) >= 0.937 * abs(column).max())] for column in factor.T]
    return np.where(np.array(firsts) < 0, -1.0, 1.0)


def attainable(ranks: Ranks, shape: Sequence[int]) -> Ranks:
    """Lower each rank to its mode's size, and to the product of the other ranks."""
    sizes = [min(rank or size, size) for rank, size in zip(ranks, shape, strict=True)]
    return tuple(
        rank and min(size, prod(sizes) // size) for rank, size in zip(ranks, sizes, strict=True)
    )


def spectrum(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of a Gram matrix, largest first, and its eigenvectors."""
    values, vectors = np.linalg.eigh(gram)
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def orthonormal(matrix: np.ndarray) -> np.ndarray:
    """Return orthonormal columns whose first k span the matrix's first k, for every k."""
    return np.linalg.qr(matrix)[0]


def leading_vectors(tensor: np.ndarray, mode: int, count: int) -> np.ndarray:
    """Return the unfolding's first left singular vectors, (size, count).

    The work is done on the unfolding's shorter side. Beyond its rank, the vectors are arbitrary
    but still orthonormal.
    """
    size = tensor.shape[mode]
    others = tensor.size // size
    if count <= others:
        tall = unfold(tensor, mode) if size > others else None
        values, vectors = spectrum(mode_gram(tensor, mode) if tall is None else tall.T @ tall)
        if values[count - 1] > _GRAM_RANGE * values[0]:
            vectors = np.ascontiguousarray(vectors[:, :count])
            return vectors if tall is None else _polished(tall @ (vectors / values[:count] ** 0.5))
    matrix = unfold(tensor, mode)
    if others > size:
        matrix = np.transpose(np.linalg.qr(matrix.T, mode="r"))
    vectors = np.linalg.svd(matrix, full_matrices=False)[0][:, :count]
    if count > others:
        vectors = orthonormal(np.pad(vectors, ((0, 0), (0, count - others))))
    return np.ascontiguousarray(vectors)


def _polished(vectors: np.ndarray) -> np.ndarray:
    """Take nearly orthonormal columns the rest of the way, by one Newton step."""
    return vectors @ (1.5 * np.eye(vectors.shape[1]) - 0.5 * (vectors.T @ vectors))
