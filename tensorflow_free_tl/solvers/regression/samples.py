"""What the driver knows of the samples without reading X: subsets, gaps and the targets' scale."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# The robust scale needs a sort, and this many samples pin it down well enough.
_ROBUST_SAMPLES = 100_000


@dataclass(frozen=True)
class Subsets:
    """Overlapping sets of samples, such as folds and clusters, as unions of disjoint parts.

    `part` has each sample's part, and `members` is (subsets, parts).
    """

    part: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, n_samples: int, subsets: Iterable[np.ndarray | slice]) -> "Subsets":
        """Take each subset's indices."""
        part, members = np.zeros(n_samples, np.int32), np.zeros((0, 1), bool)
        for indices in subsets:
            part *= 2
            part[indices] |= 1
            used = np.bincount(part) > 0
            codes = np.flatnonzero(used)
            part = (np.cumsum(used, dtype=np.int32) - 1)[part]
            members = np.vstack([members[:, codes // 2], codes % 2 == 1])
        return cls(part.astype(np.min_scalar_type(members.shape[1])), members)


def missing_together(y: np.ndarray, most: int) -> list[np.ndarray]:
    """Group the outputs, at most `most` at a time, by the samples that they lack."""
    groups: dict[bytes, list[int]] = {}
    missing = np.isnan(y)
    for output, pattern in enumerate(np.packbits(missing[missing.any(axis=1)], axis=0).T):
        groups.setdefault(pattern.tobytes(), []).append(output)
    return [part for g in groups.values() for part in np.array_split(g, -(-len(g) // most))]


def robust_scale(y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median, and a spread that gross outliers do not inflate.

    The spread is the standard deviation if the column is normal, and is never zero.
    """
    weights = np.ones(len(y), bool) if weights is None else weights
    centres, spreads = np.zeros(y.shape[1]), np.ones(y.shape[1])
    for index, column in enumerate(y.T):
        (usable,) = np.nonzero(~np.isnan(column) & (weights > 0))
        usable = usable[:: 1 + len(usable) // _ROBUST_SAMPLES]
        if usable.size:
            values, shares = column[usable].astype(float), weights[usable]
            centres[index] = _median(values, shares)
            distance = np.abs(values - centres[index])
            typical = np.average(distance, weights=shares)
            # When most values are alike, the median distance says nothing about the others.
            middle = 1.4826 * _median(distance, shares)
            spreads[index] = middle if middle > 1e-3 * typical else typical or 1
    return centres, spreads


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    ends = np.searchsorted(below, below[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return values[order[ends]].mean()
