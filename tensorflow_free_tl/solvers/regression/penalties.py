"""Penalties on CP factors of (models, components, entries).

Each gives its value, its gradient (by the dense tensor, by the factors, or both), and the matrix
B of each mode, for which it is ``tr(U B U')`` while the other modes stand still.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from tensorflow_free_tl.algebra import cp


class Penalty(Protocol):
    """`on_dense` says that it is the dense tensor's squared norm; `prunes`, that it drops rank."""

    on_dense: ClassVar[bool]
    prunes: ClassVar[bool]

    def value(self, factors: np.ndarray, tensors: np.ndarray) -> np.ndarray:
        """Return the penalty of each model, given also its dense tensor."""

    def metrics(self, factors: np.ndarray, shape: cp.Shape) -> np.ndarray:
        """Return B as (models, modes, components, components)."""

    def of_size(self, norm: np.ndarray, n_modes: int) -> np.ndarray:
        """Return the penalty of a balanced rank-one tensor with this norm."""


def gram_products(factors: np.ndarray, shape: cp.Shape, without: list[set[int]]) -> np.ndarray:
    """Multiply the modes' Gram matrices elementwise, leaving out each set of modes in turn."""
    grams = [mode @ mode.mT for mode in cp.by_mode(factors, shape)]
    products = np.ones((len(factors), len(without), *grams[0].shape[1:]))
    for index, left_out in enumerate(without):
        for mode in set(range(len(shape))) - left_out:
            products[:, index] *= grams[mode]
    return products


def _diagonal(entries: np.ndarray, n_modes: int) -> np.ndarray:
    return np.repeat((entries[..., None] * np.eye(entries.shape[1]))[:, None], n_modes, axis=1)


@dataclass(frozen=True)
class FrobeniusPenalty:
    """The squared norm of the whole weight tensor (Guo et al., eq. 13)."""

    on_dense: ClassVar[bool] = True
    prunes: ClassVar[bool] = False

    def value(self, factors: np.ndarray, tensors: np.ndarray) -> np.ndarray:
        return np.vecdot(tensors, tensors)

    def metrics(self, factors: np.ndarray, shape: cp.Shape) -> np.ndarray:
        return gram_products(factors, shape, [{mode} for mode in range(len(shape))])

    def of_size(self, norm: np.ndarray, n_modes: int) -> np.ndarray:
        return norm**2


@dataclass(frozen=True)
class FactorPenalty:
    """The squared norms of the factors (Guo et al., eq. 17)."""

    on_dense: ClassVar[bool] = False
    prunes: ClassVar[bool] = False

    def value(self, factors: np.ndarray, tensors: np.ndarray) -> np.ndarray:
        return np.vecdot(factors, factors).sum(axis=1)

    def metrics(self, factors: np.ndarray, shape: cp.Shape) -> np.ndarray:
        return _diagonal(np.ones(factors.shape[:2]), len(shape))

    def of_size(self, norm: np.ndarray, n_modes: int) -> np.ndarray:
        return n_modes * norm ** (2 / n_modes)


@dataclass(frozen=True)
class GroupPenalty:
    """Shrinks whole components to zero (Guo et al., eq. 24); B is the bound of their Lemma 1."""

    on_dense: ClassVar[bool] = False
    prunes: ClassVar[bool] = True

    def value(self, factors: np.ndarray, tensors: np.ndarray) -> np.ndarray:
        return np.sqrt(np.vecdot(factors, factors)).sum(axis=1)

    def metrics(self, factors: np.ndarray, shape: cp.Shape) -> np.ndarray:
        eta = np.sqrt(np.vecdot(factors, factors))
        return _diagonal(0.5 / np.where(eta > 0, eta, np.inf), len(shape))

    def of_size(self, norm: np.ndarray, n_modes: int) -> np.ndarray:
        return np.sqrt(n_modes) * norm ** (1 / n_modes)


PENALTIES: dict[str, Penalty] = {
    "frobenius": FrobeniusPenalty(),
    "factor": FactorPenalty(),
    "group": GroupPenalty(),
}
