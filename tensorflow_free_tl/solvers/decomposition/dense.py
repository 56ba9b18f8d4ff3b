"""HOSVD and HOOI of a tensor that is small enough for the driver."""

import numpy as np

from tensorflow_free_tl.algebra.modes import mode_product, project, squared_norm
from tensorflow_free_tl.algebra.tucker import (
    Bases,
    Ranks,
    TuckerTensor,
    leading_vectors,
)

_MAX_SWEEPS = 100


def hosvd(tensor: np.ndarray, ranks: Ranks) -> TuckerTensor:
    """Return the sequentially truncated HOSVD. Short modes go first, which eases the long."""
    factors: list[np.ndarray | None] = [None] * tensor.ndim
    for mode in sorted(range(tensor.ndim), key=tensor.shape.__getitem__):
        if rank := ranks[mode]:
            factors[mode] = factor = leading_vectors(tensor, mode, rank)
            tensor = mode_product(tensor, factor.T, mode)
    return TuckerTensor(tensor, factors)


def sweep(tensor: np.ndarray, ranks: Ranks, start: Bases) -> TuckerTensor:
    """Update each factor once, in turn."""
    factors = list(start)
    core = _sweep(tensor, ranks, factors, [mode for mode, rank in enumerate(ranks) if rank])
    return TuckerTensor(core, factors)


def hooi(tensor: np.ndarray, ranks: Ranks, start: Bases, energy: float, tol: float) -> TuckerTensor:
    """Sweep from `start` until the error falls by less than the fraction `tol`.

    `energy` is the squared norm that the error refers to. It exceeds the tensor's own if that is
    a compressed form of larger data.
    """
    kept = -np.inf
    for _ in range(_MAX_SWEEPS):
        result = sweep(tensor, ranks, start)
        start, before, kept = result.factors, kept, squared_norm(result.core)
        if kept - before <= 2 * tol * (energy - kept) + 1e-15 * energy:
            break
    return result


def _sweep(tensor: np.ndarray, ranks: Ranks, factors: list, modes: list[int]) -> np.ndarray:
    """Update the factors of `modes` in turn, sharing partial products, and return the core."""
    if len(modes) == 1:
        factors[modes[0]] = leading_vectors(tensor, modes[0], ranks[modes[0]] or 0)
        return project(tensor, factors, modes)
    left, right = modes[: len(modes) // 2], modes[len(modes) // 2 :]
    _sweep(project(tensor, factors, right), ranks, factors, left)
    return _sweep(project(tensor, factors, left), ranks, factors, right)
