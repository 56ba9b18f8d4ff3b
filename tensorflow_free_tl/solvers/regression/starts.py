"""First factors: a CP fit of the ridge solution, in a metric close to the data's own.

The covariance of the cells is taken to be the Kronecker product of one matrix per mode.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.algebra.modes import mode_product
from tensorflow_free_tl.solvers.regression.penalties import gram_products

_SWEEPS = 10
_TWINS = 0.98
_LONGEST_EIGENPROBLEM = 256


@dataclass(frozen=True)
class Kronecker:
    """Each mode's eigenvalues, with mean one, and eigenvectors; None stands for the identity."""

    shape: cp.Shape
    values: list[np.ndarray]
    vectors: list[np.ndarray | None]

    @classmethod
    def of(cls, covariances: list[np.ndarray | None], shape: cp.Shape) -> "Kronecker":
        """Decompose each mode's covariance, where there is one."""
        values, vectors = [], []
        for covariance, size in zip(covariances, shape, strict=True):
            spectrum, basis = np.ones(size), None
            if covariance is not None and covariance.trace() > 0:
                spectrum, basis = np.linalg.eigh(covariance)
            values.append(np.maximum(spectrum / spectrum.mean(), 1e-9))
            vectors.append(basis)
        return cls(shape, values, vectors)

    def rotated(self, tensors: np.ndarray, back: bool = False) -> np.ndarray:
        """Express (models, cells) in the eigenvectors, or back."""
        result = tensors.reshape(-1, *self.shape)
        for mode, basis in enumerate(self.vectors, 1):
            if basis is not None:
                result = mode_product(result, basis if back else basis.T, mode)
        return result.reshape(tensors.shape)

    def solved(self, tensors: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        """Apply the inverse of this covariance plus each model's `ridge` times the identity."""
        spectrum = reduce(np.multiply.outer, self.values).ravel()
        return self.rotated(self.rotated(tensors) / (spectrum + ridge[:, None]), back=True)


def first_factors(
    tensors: np.ndarray,
    covariance: Kronecker,
    ridge: np.ndarray,
    rank: int,
    seed: int,
    attempt: int,
) -> np.ndarray:
    """Approximate each tensor; attempts after the first differ at random, alike for all models."""
    shape = covariance.shape
    roots = [np.sqrt(values + ridge[:, None, None]) for values in covariance.values]
    white = covariance.rotated(tensors) * cp.khatri_rao(roots)[:, 0]
    factors = _distinct(white, shape, rank, seed, attempt)
    for mode, root, basis in zip(
        cp.by_mode(factors, shape), roots, covariance.vectors, strict=True
    ):
        mode[...] = mode / root if basis is None else (mode / root) @ basis.T
    return factors


def _distinct(
    tensors: np.ndarray, shape: cp.Shape, rank: int, seed: int, attempt: int
) -> np.ndarray:
    """Fit factors, and spend any that only repeat another on what the rest leave unexplained.

    The ridge in `_alternated` likes to halve a dominant component. Such twins are a saddle.
    """
    scale = np.linalg.norm(tensors, axis=1)
    unit = tensors / np.where(scale > 0, scale, 1)[:, None]
    factors = _alternated(unit, shape, _guess(unit, shape, rank, seed, attempt), attempt)
    gram = gram_products(factors, shape, [set()])[:, 0]
    norms = np.sqrt(np.einsum("bii->bi", gram))
    twin = np.triu(gram > _TWINS * norms[:, :, None] * norms[:, None], 1).any(axis=1)
    if (some := twin.any(axis=1)).any():
        kept, twin = factors[some] * ~twin[some, :, None], twin[some]
        gram = gram_products(kept, shape, [set()])[:, 0] + 1e-12 * np.eye(rank)
        weights = np.linalg.solve(gram, cp.contracted(unit[some], kept, shape, ())[..., None])
        kept[..., cp.spans(shape)[0]] *= weights
        left = unit[some] - cp.dense(kept, shape)
        spare = _distinct(left, shape, twin.sum(axis=1).max(), seed, attempt)
        kept[twin] = spare[np.nonzero(twin)[0], np.cumsum(twin, axis=1)[twin] - 1]
        factors[some] = cp.balanced(kept, shape)
    return factors * scale[:, None, None] ** (1 / len(shape))


def _guess(tensors: np.ndarray, shape: cp.Shape, rank: int, seed: int, attempt: int) -> np.ndarray:
    random = np.random.default_rng([seed, attempt]).normal(size=(rank, sum(shape)))
    factors = np.repeat(random[None], len(tensors), axis=0)
    cube = tensors.reshape(-1, *shape)
    for mode, vectors in enumerate(cp.by_mode(factors, shape)):
        if not attempt and mode != np.argmax(shape) and shape[mode] <= _LONGEST_EIGENPROBLEM:
            unfolded = np.moveaxis(cube, mode + 1, 1).reshape(len(tensors), shape[mode], -1)
            leading = np.linalg.eigh(unfolded @ unfolded.mT)[1].mT[:, ::-1][:, :rank]
            vectors[:, : leading.shape[1]] = leading
    return factors


def _alternated(
    tensors: np.ndarray, shape: cp.Shape, factors: np.ndarray, attempt: int
) -> np.ndarray:
    """Run alternating least squares on tensors of norm one, the longest mode first."""
    order = np.argsort(np.negative(shape), kind="stable")
    identity = np.eye(factors.shape[1])
    for _ in range(2 if attempt or len(shape) == 2 else _SWEEPS):
        for mode in map(int, order):
            gram = gram_products(factors, shape, [{mode}])[:, 0]
            # The ridge keeps components from growing large and cancelling each other.
            gram = gram * (1 + 0.02 * identity) + 1e-30 * identity
            target = cp.contracted(tensors, factors, shape, (mode,))
            factors[..., cp.spans(shape)[mode]] = np.linalg.inv(gram) @ target
    return cp.balanced(factors, shape)
