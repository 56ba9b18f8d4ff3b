"""Synthetic regression problems with a known answer."""

from functools import reduce

import numpy as np


def planted(n=200, shape=(5, 4, 3), rank=2, noise=0.3, seed=0, correlation=0.0):
    """Return X, y and the true weights; the noiseless y has unit variance."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, *shape))
    for mode, size in enumerate(shape if correlation else (), 1):
        lags = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
        X = np.moveaxis(np.tensordot(X, np.linalg.cholesky(correlation**lags), (mode, 1)), -1, mode)
    X = np.ascontiguousarray(X)
    weights = sum(
        reduce(np.multiply.outer, [rng.standard_normal(size) for size in shape])
        for _ in range(rank)
    )
    signal = X.reshape(n, -1) @ weights.ravel()
    return X, signal / signal.std() + noise * rng.standard_normal(n), weights / signal.std()


def penalty_of(factors, penalty):
    """Evaluate a penalty from its definition, for factors of (mode size, component)."""
    if penalty == "frobenius":
        return np.sum(tensor_of(factors) ** 2)
    squares = sum(np.sum(factor**2, axis=0) for factor in factors)
    return np.sum(squares if penalty == "factor" else np.sqrt(squares))


def tensor_of(factors):
    return sum(
        reduce(np.multiply.outer, vectors) for vectors in zip(*(f.T for f in factors), strict=True)
    )


def mode_design(X, factors, mode):
    """Project each sample on the other modes' factors, as (samples, mode size, component)."""
    letters = "abcdefg"[: len(factors)]
    others = [i for i in range(len(factors)) if i != mode]
    terms = ",".join(f"{letters[i]}r" for i in others)
    return np.einsum(
        f"n{letters},{terms}->n{letters[mode]}r", X, *(factors[i] for i in others), optimize=True
    )
