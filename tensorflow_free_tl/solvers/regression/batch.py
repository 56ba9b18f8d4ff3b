"""A batch of independent models, and what they have in common."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.losses import Loss
from tensorflow_free_tl.solvers.regression.penalties import Penalty

Batch: TypeAlias = dict[str, np.ndarray]
"""Arrays with one model per row. The models' definition is in these:

- ``output``: the column of y. ``source``: which samples, if the batch is fitted to several sets.
- ``strength``: multiplies the penalty; the loss has weight one.
- ``epsilon`` and ``h``: the insensitive loss's half-width, and how far its kinks are rounded
  (at first by ``widest_h``).
- ``null``: about the loss of predicting a constant.
- ``unit``: the least norm of a weight tensor that can explain the targets' variance.
- ``factors`` (see `algebra.cp`) and ``intercept``, the prediction at the mean of X.

A fit adds ``objective``, ``n_iter``, ``converged`` and ``history``.
"""


@dataclass(frozen=True)
class Objective:
    """What is minimised, and how far."""

    shape: cp.Shape
    loss: Loss
    penalty: Penalty
    tol: float
    max_iter: int


def take(batch: Batch, which: np.ndarray | slice) -> Batch:
    """Return some of the models."""
    return {name: values[which] for name, values in batch.items()}


def put(batch: Batch, which: np.ndarray, source: Batch) -> None:
    """Overwrite some of the models, in the arrays that both have."""
    for name in batch.keys() & source.keys():
        batch[name][which] = source[name]


def joined(batches: list[Batch]) -> Batch:
    """Stack batches, padding factors with zero components and histories with NaN."""
    result = {}
    for name in batches[0]:
        arrays = [batch[name] for batch in batches]
        if name in ("factors", "history"):
            width = max(array.shape[1] for array in arrays)
            arrays = [widened(a, width, 0 if name == "factors" else np.nan) for a in arrays]
        result[name] = np.concatenate(arrays)
    return result


def widened(array: np.ndarray, width: int, fill: float = 0) -> np.ndarray:
    """Pad the second axis to `width`."""
    result = np.full((len(array), width, *array.shape[2:]), fill, dtype=float)
    result[:, : array.shape[1]] = array
    return result
