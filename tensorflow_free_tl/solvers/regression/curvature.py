"""The parts of the Hessian that need no data: the penalty's, and the bend of the CP map."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.penalties import gram_products


def add_penalty(
    matrix: np.ndarray, point: Batch, objective: Objective, modes: Sequence[int]
) -> None:
    """Add the penalty's Gauss-Newton matrix, in the columns of the given modes.

    `matrix` is (models, components, entries, components, entries of those modes).
    """
    shape, factors = objective.shape, point["factors"]
    rows, columns = cp.spans(shape), cp.spans(tuple(shape[mode] for mode in modes))
    for mode, span in zip(modes, columns, strict=True):
        block = matrix[:, :, rows[mode], :, span]
        np.einsum("brisi->brsi", block)[...] += point["metrics"][:, mode, :, :, None]
    if not objective.penalty.on_dense or len(shape) == 1:
        return
    pairs = [{left, right} for left in range(len(shape)) for right in modes]
    products = gram_products(factors, shape, pairs)
    products *= np.array([len(pair) == 2 for pair in pairs])[:, None, None]
    products *= 2 * point["strength"][:, None, None, None]
    products = products.reshape(len(factors), len(shape), len(modes), *products.shape[2:])
    # Entry (r, i; s, j) is products[r, s] * factors[s, i] * factors[r, j].
    products, factors = (a.astype(matrix.dtype, copy=False) for a in (products, factors))
    left = np.repeat(products.transpose(0, 3, 1, 4, 2), shape, axis=2)
    left *= factors.mT[:, None, :, :, None]
    coupling = np.repeat(left, [shape[mode] for mode in modes], axis=4)
    coupling *= np.concatenate([factors[..., rows[mode]] for mode in modes], 2)[:, :, None, None]
    matrix += coupling


def bend(point: Batch, shape: cp.Shape, modes: Sequence[int]) -> np.ndarray:
    """Return what Newton's method adds to Gauss-Newton, in the columns of the given modes.

    It couples only the vectors of one component, so it is (models, components, entries, entries
    of those modes).
    """
    factors, rows = point["factors"], cp.spans(shape)
    sizes = tuple(shape[mode] for mode in modes)
    columns = dict(zip(modes, cp.spans(sizes), strict=True))
    result = np.zeros((*factors.shape, sum(sizes)))
    for low, high in combinations(range(len(shape)), 2):
        block = cp.contracted(point["dense_gradient"], factors, shape, (low, high))
        if high in columns:
            result[:, :, rows[low], columns[high]] = block
        if low in columns:
            result[:, :, rows[high], columns[low]] = block.mT
    return result * (factors.any(axis=2) & point["near"][:, None])[..., None, None]
