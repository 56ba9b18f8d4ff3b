"""One regression problem: the data, its subsets, and the passes that all its fits share."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorflow_free_tl.blocks.base import BLOCK_BYTES, Blocks
from tensorflow_free_tl.blocks.memo import remembered
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.blocks.threads import serial_blas, thread_map
from tensorflow_free_tl.solvers.regression import routes
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.cohorts import Cohort
from tensorflow_free_tl.solvers.regression.kernels import (
    FEWEST_DRAWN,
    N_LOTS,
    Linearisation,
    errors,
)
from tensorflow_free_tl.solvers.regression.lockstep import Steps, Work, run_all
from tensorflow_free_tl.solvers.regression.losses import Loss
from tensorflow_free_tl.solvers.regression.penalties import PENALTIES, Penalty
from tensorflow_free_tl.solvers.regression.points import residuals_of
from tensorflow_free_tl.solvers.regression.routes import Rank, Route
from tensorflow_free_tl.solvers.regression.samples import Subsets, missing_together, robust_scale
from tensorflow_free_tl.solvers.regression.sources import PRECISION, Passes, SharedPass, stand_in
from tensorflow_free_tl.solvers.regression.starts import Kronecker
from tensorflow_free_tl.solvers.regression.statistics import (
    covariances_of,
    rounds,
    sum_bytes,
    summarise,
)

# A batch of models should keep its matrices in the processor's cache.
BATCH_BYTES = 2**23


@dataclass(frozen=True)
class Settings:
    """What all the fits have in common; `epsilon` follows the data if it is None."""

    loss: Loss
    penalty: Penalty
    epsilon: float | None
    tol: float
    max_iter: int
    n_init: int
    seed: int


class Problem:
    """Plans on construction, which reads nothing; `read` then makes the first pass.

    The blocks' rows hold "y" (samples, outputs; NaN where missing), and "weight" and "part"
    where they apply. Models of each of `ranks` will be fitted to the subsets in `trained`.
    """

    def __init__(
        self,
        blocks: Blocks,
        subsets: Subsets,
        settings: Settings,
        ranks: list[Rank],
        trained: list[int],
    ) -> None:
        self.blocks, self.subsets, self.settings = blocks, subsets, settings
        self.ranks, self.trained = ranks, trained
        self.shape, memory, y = blocks.shape[1:], blocks.memory, blocks.rows["y"]
        cells, (n_subsets, n_parts) = prod(self.shape), subsets.members.shape
        self.sizes = subsets.members @ np.bincount(subsets.part, minlength=n_parts)
        routes.check_outputs(cells, y.shape[1], n_parts, memory)
        most = max(1, memory.task // (2 * routes.COPIES * sum_bytes(cells, 1, n_parts, False) // 3))
        self.groups = missing_together(y, most)
        self.with_gram = routes.gram_is_worthwhile(
            self.shape, self.sizes[trained].max(), ranks, y.shape[1] * len(trained), settings.loss
        ) and routes.gram_fits(cells, n_parts, n_subsets * len(self.groups), memory)
        self.from_moments = self.with_gram and settings.loss.quadratic
        self.routes = {
            (subset, rank): routes.choose(
                self.shape, rank, int(self.sizes[subset]), self.from_moments, memory
            )
            for subset in trained
            for rank in ranks
        }

    def plan(self) -> Plan:
        """Describe the work."""
        blocks, cells, n_parts = self.blocks, prod(self.shape), self.subsets.members.shape[1]
        first = len(rounds(self.groups, cells, n_parts, self.with_gram, blocks.memory.task))
        names = sorted({route.name for route in self.routes.values()})
        each = "up to 200 a step" if "iterative" in names else "one or two a step"
        passes = f"{first}" if self.from_moments else f"{first}, then {each} (often 3 to 30 steps)"
        n_outputs = blocks.rows["y"].shape[1]
        sums = routes.COPIES * sum_bytes(cells, n_outputs, n_parts, self.with_gram)
        models = routes.COPIES * n_outputs * sum(route.n_bytes for route in self.routes.values())
        in_task = min(blocks.memory.task, max(sums, 0 if self.from_moments else models))
        on_driver = sums + min(models, blocks.memory.driver) + blocks.rows["y"].nbytes
        return Plan(" and ".join(names), passes, blocks.nbytes, on_driver, in_task)

    def blas_limit(self) -> AbstractContextManager:
        """Hold BLAS to one thread unless the driver has large matrices to factorise.

        Its idle threads spin after each call, on the cores that our own threads need.
        """
        gram = 8 * prod(self.shape) ** 2 * self.with_gram
        largest = max(gram, *(route.n_bytes for route in self.routes.values()))
        return serial_blas() if largest < BATCH_BYTES else nullcontext()

    def read(self) -> None:
        """Make the first pass, and with it the `cohorts`: by subset and group, None if empty."""
        blocks, y = self.blocks, self.blocks.rows["y"]
        if not self.from_moments:
            if len(y) > 2 * FEWEST_DRAWN:
                lot = np.random.default_rng(0).integers(N_LOTS, size=len(y), dtype=np.uint8)
                blocks.rows = {**blocks.rows, "lot": lot}
            blocks.keep()
        limits = None
        if not self.settings.loss.quadratic:
            # The first pass serves only the start, which outliers must not lead astray.
            middle, spread = robust_scale(y, blocks.rows.get("weight"))
            limits = middle + np.array([[-4], [4]]) * spread
        n_subsets, n_parts = self.subsets.members.shape
        self._summary = summarise(blocks, self.groups, n_parts, self.with_gram, limits)
        self.land = self._summary.land
        everything = self._summary.moments(0, np.ones(n_parts, bool))
        assert everything is not None
        if not np.isfinite([everything.trace, *everything.squares]).all():
            raise ValueError("The values of X or y are too large to square; rescale them.")
        # A mean far larger than the variation would use up the digits of every product.
        offset = everything.weight * np.sum(everything.mean_x**2) * PRECISION[blocks.dtype]
        far = offset > 1e-4 * everything.trace
        self.shift = everything.mean_x.astype(blocks.dtype) if far else None
        covariances = self._summary.covariances
        self._covariance = covariances and Kronecker.of(covariances, self.shape)
        keys = [(subset, group) for subset in range(n_subsets) for group in range(len(self.groups))]
        self.cohorts = dict(zip(keys, thread_map(self._cohort, keys), strict=True))

    def _cohort(self, key: tuple[int, int]) -> Cohort | None:
        subset, group = key
        moments = self._summary.moments(group, self.subsets.members[subset])
        if moments is None:
            return None
        outputs = self.groups[group]
        spread = np.sqrt(moments.squares / moments.weight)
        spread[spread == 0] = 1
        n_drawable, rows = 0.0, self.blocks.rows
        if subset in self.trained and not self.from_moments:
            counted = self.subsets.members[subset][self.subsets.part]
            counted &= ~np.isnan(rows["y"][:, outputs[0]])
            weights = counted * rows["weight"] if "weight" in rows else counted
            n_drawable = moments.weight / weights.max() if "lot" in rows else 0
            if not self.settings.loss.quadratic:
                spread = robust_scale(rows["y"][:, outputs], weights)[1]
        centre = moments.mean_x if self.shift is None else moments.mean_x - self.shift
        passes = Passes(subset, n_drawable, centre, PRECISION[self.blocks.dtype])
        held, covariance = None, self._covariance or None
        low_rank = any(len(routes.as_cp(self.shape, rank)[0]) > 1 for rank in self.ranks)
        if moments.gram is not None and low_rank and subset in self.trained:
            covariance = Kronecker.of(covariances_of(moments.gram, self.shape), self.shape)
            if self.from_moments:
                held = stand_in(moments.gram, moments.cross, moments.squares, outputs)
        return Cohort(outputs, moments, spread, passes, held, covariance)

    def objective(self, route: Route, tol: float | None = None) -> Objective:
        """Return what the route's models minimise. With one mode, every penalty is plain ridge."""
        settings = self.settings
        penalty = PENALTIES["frobenius"] if len(route.shape) == 1 else settings.penalty
        return Objective(
            route.shape, settings.loss, penalty, tol or settings.tol, settings.max_iter
        )

    def batches(self, which: np.ndarray, route: Route, copies: int = 1) -> list[np.ndarray]:
        """Split outputs so that each batch, fitted `copies` times over, is quick and fits."""
        room = self.blocks.memory.task // routes.COPIES // copies
        if len(route.shape) == 1 and self.settings.loss.quadratic and route.name != "passes":
            count = -(-len(which) * route.n_bytes // room)
        else:
            count = -(-len(which) * route.n_bytes // min(room, BATCH_BYTES))
        return np.array_split(which, min(count, len(which)))

    def work(self, steps: Steps[Any], n_bytes: int, identity: Any) -> Work:
        """Wrap a fit. One that makes no pass is checkpointed whole, under `identity`."""
        if not self.from_moments:
            return Work(steps, n_bytes)

        def at_once() -> Steps[Any]:
            yield from ()
            return remembered(
                lambda: (self.blocks.identity, self.subsets.members, self.settings, identity),
                lambda: run_all([Work(steps, 0)], 0, self._one_pass, None)[0],
            )

        return Work(at_once(), n_bytes)

    def run(self, work: Sequence[Work], title: str) -> list:
        """Finish the work, sharing passes."""
        return run_all(work, self.blocks.memory.task // routes.COPIES, self._one_pass, title)

    def _one_pass(self, requests: list[tuple[int, Callable]]) -> list[Any]:
        row_bytes = prod(self.shape) * np.dtype(self.blocks.dtype).itemsize
        cached = max(1, BLOCK_BYTES // row_bytes)
        wanted = [k.rows_wanted(cached) for _, k in requests if isinstance(k, Linearisation)]
        # Each kernel sees only its own subset's share of a block.
        dilution = self.blocks.shape[0] / max(self.sizes[subset] for subset, _ in requests)
        size = int(max(wanted, default=cached) * dilution) * row_bytes
        kernel = SharedPass(requests, self.subsets.members, self.land, self.shift)
        return self.blocks.sum(kernel, block_bytes=min(size, self.blocks.memory.task // 4))

    def errors(self, models: Batch, trained: Cohort, tested: Cohort) -> Steps[np.ndarray]:
        """Return the models' root mean square error, or under the insensitive loss their MAE."""
        moments, tensors, power = tested.moments, models["tensors"], self.settings.loss.degree
        level = models["intercept"] + tensors @ (moments.mean_x - trained.moments.mean_x)
        if self.from_moments:
            which = np.searchsorted(tested.outputs, models["output"])
            total = moments.squares[which] + moments.weight * (moments.mean_y[which] - level) ** 2
            total += np.vecdot(tensors @ moments.gram - 2 * moments.cross.T[which], tensors)
        else:
            residuals = residuals_of(models["output"], tensors[None], level[None], tested.passes)
            total = yield from tested.passes.sum(partial(errors, residuals, power))
        return (np.maximum(total, 0) / moments.weight) ** (1 / power)
