"""What one block of samples contributes to a batch of models, in any array library.

Blocks arrive flat, as (samples, cells).
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.algebra.arrays import Array, like, namespace, rows_times
from tensorflow_free_tl.algebra.projection import Projector
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.blocks.threads import thread_count, thread_map
from tensorflow_free_tl.solvers.regression.losses import Loss, Terms

Form: TypeAlias = Literal["matrix", "design", "diagonal"]

N_LOTS = 256
"""Samples are dealt into this many lots at random, by their index."""

FEWEST_DRAWN = 10_000
_CACHE_BYTES = 2**22


@dataclass(frozen=True)
class Residuals:
    """Linear models of some outputs: `tensors` is (points, models, cells); one or two points."""

    output: np.ndarray
    tensors: np.ndarray
    intercepts: np.ndarray

    def of(self, block: Block) -> tuple[list[Array], Array]:
        """Return each point's residuals and the weights, as float64 (models, samples)."""
        samples = block.values
        xp = namespace(samples)
        targets = block.rows["y"][:, self.output].T
        weights = block.rows["weight"][None] if "weight" in block.rows else np.ones((1, 1))
        if (missing := np.isnan(targets)).any():
            targets, weights = np.where(missing, 0, targets), weights * ~missing
        n_points, n_models, n_cells = self.tensors.shape
        products = rows_times(like(self.tensors.reshape(-1, n_cells), samples), samples.T)
        residuals = like(targets - self.intercepts[..., None], samples, xp.float64) - xp.reshape(
            xp.astype(products, xp.float64, copy=False), (n_points, n_models, -1)
        )
        weights = like(np.broadcast_to(weights, targets.shape), residuals)
        return [residuals[point, ...] for point in range(n_points)], weights


def errors(residuals: Residuals, power: int, block: Block) -> Array:
    """Return each model's weighted sum of ``|r| ** power``."""
    (residual,), weights = residuals.of(block)
    xp = namespace(residual)
    return xp.sum(weights * xp.abs(residual) ** power, axis=1)


@dataclass(frozen=True)
class Linearisation:
    """Sums the loss, its gradient by the dense tensors, and the normal equations of all modes.

    `form` says what to keep of the normal equations: their matrix, the weighted design that it
    is the square of, or its diagonal. `centre` is the design of the mean sample, which is taken
    off first so that float32 keeps its digits. Only samples whose "lot" is below `lots` enter
    the normal equations; the loss and its gradient always take in all. Given `modes`, the
    normal equations are of those alone, and if `single` they are in float32.
    """

    residuals: Residuals
    loss: Loss
    widths: np.ndarray
    factors: np.ndarray
    shape: cp.Shape
    centre: np.ndarray | None
    form: Form
    lots: int = N_LOTS
    modes: cp.Shape | None = None
    single: bool = False

    def __call__(self, block: Block) -> dict[str, Any]:
        samples = block.values
        xp = namespace(samples)
        terms, weights = self._terms(block)
        slope, curvature = weights * terms.slope, weights * terms.curvature
        sums = {name: xp.sum(weights * value, axis=1) for name, value in terms.values.items()}
        sums["gradient"] = rows_times(xp.astype(slope, samples.dtype, copy=False), samples)
        sums["slope"], sums["curvature"] = xp.sum(slope, axis=1), xp.sum(curvature, axis=1)
        if self.lots < N_LOTS:
            drawn = like(np.flatnonzero(block.rows["lot"] < self.lots), samples, xp.int64)
            if not drawn.shape[0]:
                return sums
            samples, curvature = xp.take(samples, drawn, axis=0), xp.take(curvature, drawn, axis=1)
            sums["drawn"] = xp.sum(curvature, axis=1)
        if self.single:
            samples = xp.astype(samples, xp.float32)
        root = xp.astype(xp.sqrt(curvature), samples.dtype, copy=False)
        sums["mean_design"], sums["normal"] = self._normal_equations(samples, root)
        if self.form == "design":
            sums["normal"] = Placed(sums["normal"], block.origin[:1], ())
            sums["root"] = Placed(root, block.origin[:1], ())
        return sums

    def rows_wanted(self, cached_rows: int) -> int:
        """Return a good height for blocks, given how many samples fit in the cache."""
        n_models, rank, entries = self.factors.shape
        matrix = (rank * entries) ** 2 * (self.form == "matrix")
        # A large matrix costs as much to add up for few samples as for many.
        least = 8 + 400 * matrix // (matrix + 20 * rank * self.residuals.tensors.shape[2])
        most = min(cached_rows, 2**16 // n_models, 4096)
        return max(least, most) * min(4, N_LOTS // self.lots)

    def _terms(self, block: Block) -> tuple[Terms, Array]:
        residuals, weights = self.residuals.of(block)
        return self.loss.terms(residuals, self.widths), weights

    def _normal_equations(self, samples: Array, root: Array) -> tuple[Array, Array]:
        """Go through the models a few at a time, so that their designs stay in the cache."""
        xp = namespace(samples)
        n_models, rank, entries = self.factors.shape
        projector = Projector(samples, self.shape, n_models * rank)

        def of(models: slice) -> tuple[Array, Array]:
            design = projector.design(like(self.factors[models], samples), self.modes)
            if self.centre is not None:
                design -= like(self.centre[models, :, None], design)
            design *= root[models, None, :]
            total = (design @ root[models, :, None])[..., 0]
            if self.form == "diagonal":
                return total, xp.vecdot(design, design)
            return total, design @ design.mT if self.form == "matrix" else design

        n_bytes = 8 * n_models * rank * entries * samples.shape[0]
        threads = thread_count() if n_bytes > _CACHE_BYTES // 4 else 1
        count = threads * -(-n_bytes // (_CACHE_BYTES * threads)) if xp is np else 1
        edges = sorted({n_models * part // count for part in range(count + 1)})
        if len(edges) == 2:
            return of(slice(None))
        totals, normals = zip(
            *thread_map(of, [slice(*ends) for ends in pairwise(edges)]), strict=True
        )
        return xp.concat(totals), xp.concat(normals)

    def curvature_times(self, change: Residuals, block: Block) -> dict[str, Array]:
        """Apply the loss's curvature to a change of the dense tensors and intercepts."""
        samples = block.values
        xp = namespace(samples)
        terms, weights = self._terms(block)
        moved = like(change.tensors[0], samples) @ samples.T + like(change.intercepts.T, samples)
        pull = xp.astype(weights * terms.curvature, samples.dtype) * moved
        return {"gradient": pull @ samples, "slope": xp.sum(pull, axis=1)}
