"""The Gauss-Newton step by conjugate gradients, when no matrix of it fits in memory.

Each product with the Hessian is a pass over the data.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.kernels import Form
from tensorflow_free_tl.solvers.regression.lockstep import Steps
from tensorflow_free_tl.solvers.regression.points import linearisation, residuals_of
from tensorflow_free_tl.solvers.regression.sources import Source
from tensorflow_free_tl.solvers.regression.starts import Kronecker
from tensorflow_free_tl.solvers.regression.systems import FLOOR, System

_MAX_PRODUCTS = 200


@dataclass(frozen=True)
class Iterative(System):
    """Preconditions by the diagonal, or at full rank by the cells' `covariance`."""

    covariance: Kronecker | None = None
    name: ClassVar[str] = "iterative"
    form: ClassVar[Form] = "diagonal"

    def n_bytes(self, shape: cp.Shape, rank: int, n_samples: int) -> int:
        return 8 * 4 * rank * sum(shape)

    def prepare(self, point: Batch, objective: Objective) -> None:
        data = point["normal"] - point["curvature"][:, None] * point["mean_design"] ** 2
        penalty = np.repeat(np.einsum("bmrr->brm", point["metrics"]), objective.shape, axis=2)
        diagonal = np.maximum(data, 0) + penalty.reshape(data.shape)
        point["diagonal"] = np.where(diagonal > 0, diagonal, 1)

    def solve(self, point: Batch, objective: Objective, source: Source) -> Steps[Batch]:
        damping = point["damping"]
        added = (FLOOR + damping[:, None]) * point["diagonal"]
        step, residual = np.zeros_like(point["gradient"]), -point["gradient"]
        direction = self._preconditioned(residual, point, objective)
        size = np.vecdot(residual, direction)
        # Where one step is the whole answer it is solved tightly; otherwise it is one of many.
        exact = len(objective.shape) == 1 and objective.loss.quadratic
        enough = size * (max(1e-14, 10 * source.precision**2) if exact else 1e-4)
        for _ in range(_MAX_PRODUCTS):
            if not (going := size > enough).any():
                break
            image = (yield from _times(direction, point, objective, source)) + added * direction
            length = _ratio(size, np.vecdot(direction, image), going)
            step, residual = step + length * direction, residual - length * image
            shaped = self._preconditioned(residual, point, objective)
            size, before = np.vecdot(residual, shaped), size
            direction = shaped + _ratio(size, before, going) * direction
        gain = 0.5 * np.vecdot(step, added * step - point["gradient"])
        return {"step": step, "gain": gain, "damping": damping}

    def _preconditioned(self, vector: np.ndarray, point: Batch, objective: Objective) -> np.ndarray:
        if self.covariance is None or len(objective.shape) > 1:
            return vector / point["diagonal"]
        ridge = point["metrics"][:, 0, 0, 0] / point["diagonal"].mean(axis=1)
        return self.covariance.solved(vector, ridge + point["damping"] + 1e-4)


def _ratio(top: np.ndarray, bottom: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=where & (bottom > 0))[:, None]


def _times(
    vector: np.ndarray, point: Batch, objective: Objective, source: Source
) -> Steps[np.ndarray]:
    """Apply the Gauss-Newton matrix, with the intercept eliminated."""
    shape, factors = objective.shape, point["factors"]
    step = vector.reshape(factors.shape)
    tensors = cp.pushed_forward(step, factors, shape)
    shift = -np.vecdot(point["mean_design"], vector)
    change = residuals_of(point["output"], tensors[None], shift[None], source)
    kernel = linearisation(point, objective, source, "diagonal")
    sums = yield from source.sum(partial(kernel.curvature_times, change))
    pull = sums["gradient"]
    if source.centre is not None:
        pull = pull - sums["slope"][:, None] * source.centre
    if objective.penalty.on_dense:
        image = cp.pulled_back(pull + 2 * point["strength"][:, None] * tensors, factors, shape)
    else:
        image = cp.pulled_back(pull, factors, shape) + point["metrics"][:, 0] @ step
    return image.reshape(vector.shape)
