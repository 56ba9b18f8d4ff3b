"""CP tensors, in batches.

A batch is one array `factors` of (models, components, sum of the mode sizes): each component's
vectors lie end to end. A dense tensor is a row of (models, cells).
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from math import prod
from typing import TypeAlias

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, namespace

Shape: TypeAlias = tuple[int, ...]


@cache
def spans(shape: Shape) -> list[slice]:
    """Return where each mode's vector lies in a component."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(shape, initial=0))]


def by_mode(factors: Array, shape: Shape) -> list[Array]:
    """Return a view of (models, components, mode size) for each mode."""
    return [factors[..., span] for span in spans(shape)]


def max_rank(shape: Shape) -> int:
    """Return a rank that is enough for any tensor of this shape."""
    return prod(shape) // max(shape)


def shorter_modes(shape: Shape) -> Shape:
    """Return all modes but the longest."""
    return tuple(mode for mode in range(len(shape)) if mode != np.argmax(shape))


def khatri_rao(vectors: Sequence[Array]) -> Array:
    """Return the flattened outer product along the last axis, for each leading index."""
    product = vectors[-1]
    for vector in reversed(vectors[:-1]):
        outer = vector[..., :, None] * product[..., None, :]
        product = namespace(outer).reshape(outer, (*outer.shape[:-2], -1))
    return product


@cache
def halfway(shape: Shape) -> int:
    """Return where to cut the modes so that both sides have few cells."""
    return min(range(1, len(shape)), key=lambda cut: prod(shape[:cut]) + prod(shape[cut:]))


def dense(factors: Array, shape: Shape) -> Array:
    """Return the tensors themselves, as (models, cells)."""
    xp = namespace(factors)
    if len(shape) == 1:
        return xp.sum(factors, axis=1)
    modes, cut = by_mode(factors, shape), halfway(shape)
    matrices = khatri_rao(modes[:cut]).mT @ khatri_rao(modes[cut:])
    return xp.reshape(matrices, (factors.shape[0], prod(shape)))


def contracted(tensors: np.ndarray, factors: np.ndarray, shape: Shape, keep: Shape) -> np.ndarray:
    """Contract each model's tensor with each of its components, on all modes but those kept.

    The result is (models, components, *sizes of the kept modes).
    """
    n_models, rank, _ = factors.shape
    modes = by_mode(factors, shape)
    rest = [mode for mode in range(len(shape)) if mode not in keep]
    sizes = [shape[mode] for mode in keep]
    if not rest:
        return np.broadcast_to(tensors.reshape(n_models, 1, *sizes), (n_models, rank, *sizes))
    ordered = tensors.reshape(n_models, *shape).transpose(0, *(m + 1 for m in (*rest, *keep)))
    product = khatri_rao([modes[m] for m in rest]) @ ordered.reshape(n_models, -1, prod(sizes))
    return product.reshape(n_models, rank, *sizes)


def pulled_back(tensors: np.ndarray, factors: np.ndarray, shape: Shape) -> np.ndarray:
    """Turn gradients with respect to the dense tensors into gradients by the factors."""
    parts = [contracted(tensors, factors, shape, (mode,)) for mode in range(len(shape))]
    return np.concatenate(parts, axis=2)


def pushed_forward(step: np.ndarray, factors: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the first-order change of the dense tensors when the factors move by `step`."""
    varied = [factors.copy() for _ in shape]
    for copy, span in zip(varied, spans(shape), strict=True):
        copy[..., span] = step[..., span]
    return dense(np.concatenate(varied, axis=1), shape)


def mode_norms(factors: np.ndarray, shape: Shape) -> np.ndarray:
    """Return each vector's length, as (models, components, modes)."""
    return np.sqrt(np.add.reduceat(factors**2, [span.start for span in spans(shape)], axis=2))


def balanced(factors: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the same tensors with equally long vectors in each component.

    That minimises the factor and group penalties. Matrices get their singular vectors, which
    also minimises them over all other ways to write the same matrix.
    """
    if len(shape) == 1:
        return factors
    if len(shape) == 2 and factors.shape[1] > 1:
        (left, upper), (right, lower) = (np.linalg.qr(mode.mT) for mode in by_mode(factors, shape))
        u, values, vt = np.linalg.svd(upper @ lower.mT)
        values[values <= 1e-14 * values[:, :1]] = 0
        return np.sqrt(values)[..., None] * np.concatenate([(left @ u).mT, vt @ right.mT], axis=2)
    norms = mode_norms(factors, shape)
    common = np.prod(norms ** (1 / len(shape)), axis=2, keepdims=True)
    return factors * np.repeat(common / np.where(norms > 0, norms, 1), shape, axis=2)


def canonical(factors: np.ndarray, shape: Shape) -> np.ndarray:
    """Order the components by size, and leave each one's sign to its first mode."""
    order = np.argsort(-mode_norms(factors, shape).prod(axis=2), axis=1, kind="stable")
    factors = np.take_along_axis(factors, order[..., None], axis=1)
    first, *others = by_mode(factors, shape)
    for vectors in others:
        largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=2)[..., None], axis=2)
        sign = np.where(largest < 0, -1.0, 1.0)
        vectors *= sign
        first *= sign
    return factors
