"""The Newton step when the longest mode has more coefficients than there are samples.

That mode is eliminated through a samples-by-samples system (Woodbury), which leaves a small one
for the other modes. Such models nearly interpolate, so the objective is a narrow, curved valley.
Solving for the long mode again after each step (variable projection) keeps the fit on its floor.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.curvature import add_penalty, bend
from tensorflow_free_tl.solvers.regression.kernels import Form
from tensorflow_free_tl.solvers.regression.lockstep import Steps
from tensorflow_free_tl.solvers.regression.points import centre_design, linearisation, tidied
from tensorflow_free_tl.solvers.regression.sources import Source
from tensorflow_free_tl.solvers.regression.systems import (
    FLOOR,
    System,
    damped_steps,
    floor_diagonal,
    same_mode,
)


def _longest(shape: cp.Shape) -> tuple[int, slice, np.ndarray]:
    """Return the longest mode, its span of a component, and the other modes' entries."""
    mode = int(np.argmax(shape))
    return mode, cp.spans(shape)[mode], np.repeat(np.arange(len(shape)), shape) != mode


@dataclass(frozen=True)
class _LongMode:
    """The long mode's design, (models, samples, coefficients), whitened by its penalty."""

    whiten: np.ndarray
    design: np.ndarray
    cholesky: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray, metric: np.ndarray) -> "_LongMode":
        """Take a design of (models, components, size, samples) and the penalty's matrix B."""
        n_models, rank, _, n_samples = design.shape
        design = design.reshape(n_models, rank, -1)
        floor = 1e-12 * np.vecdot(design, design) + FLOOR * np.einsum("brr->br", metric)
        floor = np.where(floor > 0, floor, 1.0)
        whiten = np.linalg.inv(np.linalg.cholesky(metric + floor[..., None] * np.eye(rank)))
        white = (whiten @ design).reshape(n_models, -1, n_samples).mT
        kernels = white @ white.mT
        np.einsum("bii->bi", kernels)[...] += 1
        for kernel in kernels:
            lapack.dpotrf(kernel.T, lower=True, overwrite_a=True, clean=False)
        return cls(whiten, white, kernels)

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        """Bring gradients of (models, components, size, k) to these coordinates."""
        n_models, rank, _, k = columns.shape
        return (self.whiten @ columns.reshape(n_models, rank, -1)).reshape(n_models, -1, k)

    def solve(self, rest: np.ndarray, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ``H^-1 (A' (rest + A white) + white)`` as factors, and the multipliers."""
        pairs = zip(self.cholesky, rest, strict=True)
        multipliers = np.stack([lapack.dpotrs(c.T, right, lower=True)[0] for c, right in pairs])
        solution = white + self.design.mT @ multipliers
        solution = self.whiten.mT @ solution.reshape(*self.whiten.shape[:2], -1)
        return solution.reshape(*self.whiten.shape[:2], -1, rest.shape[2]), multipliers


def _centred(design: np.ndarray, root: np.ndarray, mean: np.ndarray, rank: int) -> np.ndarray:
    """Eliminate the intercept, and shape the design as (models, components, entries, samples)."""
    centred = np.multiply(mean[:, :, None], -root[:, None, :], dtype=float)
    centred += design
    return centred.reshape(len(mean), rank, -1, root.shape[1])


@dataclass(frozen=True)
class Dual(System):
    """Works on the projected design, which is smaller than its normal equations."""

    name: ClassVar[str] = "dual"
    form: ClassVar[Form] = "design"

    def n_bytes(self, shape: cp.Shape, rank: int, n_samples: int) -> int:
        return 8 * rank * sum(shape) * (n_samples + rank * (sum(shape) - max(shape)))

    def prepare(self, point: Batch, objective: Objective) -> None:
        shape = objective.shape
        longest, span, short = _longest(shape)
        modes = [mode for mode in range(len(shape)) if mode != longest]
        n_models, rank, entries = point["factors"].shape
        n_short = rank * int(short.sum())
        extra = np.zeros((n_models, rank, entries, rank, n_short // rank))
        add_penalty(extra, point, objective, modes)
        np.einsum("brirj->brij", extra)[...] += bend(point, shape, modes)
        extra = extra.reshape(n_models, rank, entries, n_short)
        short_extra = extra[:, :, short].reshape(n_models, n_short, n_short)
        gradient = point["gradient"].reshape(n_models, rank, entries)

        design = _centred(point.pop("normal"), point.pop("root"), point["mean_design"], rank)
        if "cholesky" in point:
            long = _LongMode(point.pop("whiten"), point.pop("white"), point.pop("cholesky"))
        else:
            long = _LongMode.of(design[:, :, span], point["metrics"][:, longest])
        point["fitted"] = (point["factors"][:, :, None, span] @ design[:, :, span]).sum(axis=(1, 2))
        coupling = long.whitened(np.concatenate([extra, gradient[..., None]], axis=3)[:, :, span])
        rest = -(long.design @ coupling)
        rest[..., :-1] += design[:, :, short].reshape(n_models, n_short, -1).mT
        point["response"], multipliers = long.solve(rest, coupling)
        seen = rest.mT @ multipliers
        schur = seen - coupling.mT @ coupling
        point["schur"] = schur[:, :-1, :-1] + short_extra
        point["short_gradient"] = gradient[:, :, short].reshape(n_models, -1) + schur[:, :-1, -1]
        point["long_gain"] = -0.5 * schur[:, -1, -1]
        own = (seen[:, :-1, :-1] + short_extra) * same_mode(tuple(shape[m] for m in modes), rank)
        np.einsum("bii->bi", point["schur"])[...] += floor_diagonal(own)
        point["own"] = own

    def solve(self, point: Batch, objective: Objective, source: Source) -> Steps[Batch]:
        yield from ()
        _, span, short = _longest(objective.shape)
        found = damped_steps(
            point["schur"], point["own"], point["short_gradient"], point["damping"]
        )
        # Far from the valley's floor, as at the start, only the long mode's step can be trusted.
        far = point["long_gain"] > 0.3 * point["smooth"]
        found["step"][far], found["gain"][far], found["damping"][far] = 0, 0, point["damping"][far]
        share = _share(found["damping"], objective)
        step = np.empty_like(point["factors"])
        step[..., short] = found["step"].reshape(*step.shape[:2], -1)
        moves = np.column_stack([found["step"], share])
        step[..., span] = -np.vecdot(point["response"], moves[:, None, None])
        gain = found["gain"] + point["long_gain"] * share * (2 - share)
        return found | {"step": step.reshape(len(step), -1), "gain": gain}

    def corrected(
        self, moved: Batch, point: Batch, objective: Objective, source: Source
    ) -> Steps[Batch]:
        """Minimise over the long mode the loss's quadratic model at `point`."""
        # A partial step starts from the old long mode, so it needs the old scaling too.
        moved = tidied(moved, objective) if objective.loss.quadratic else moved
        shape, factors = objective.shape, moved["factors"]
        longest, span, _ = _longest(shape)
        kernel = linearisation(point, objective, source, self.form)
        sums = yield from source.sum(
            replace(kernel, factors=factors, centre=centre_design(factors, shape, source))
        )
        mean = sums["mean_design"] * (source.has_intercept / point["curvature"][:, None])
        design = _centred(sums["normal"], sums["root"], mean, factors.shape[1])[:, :, span]
        metric = objective.penalty.metrics(factors, shape)[:, longest]
        metric = 2 * moved["strength"][:, None, None] * metric
        long = _LongMode.of(design, metric)

        share = _share(moved["damping"], objective)
        mean, old_mean = (m.reshape(factors.shape)[..., span] for m in (mean, point["mean_design"]))
        old = point["factors"][..., span]
        pull = cp.contracted(point["loss_gradient"], factors, shape, (longest,))
        pull = (point["slope"][:, None, None] * mean - pull) * share[:, None, None]
        pull += (1 - share[:, None, None]) * (point["metrics"][:, longest] @ old)
        white = long.whitened(pull[..., None])
        solution, _ = long.solve(point["fitted"][..., None] - long.design @ white, white)
        factors[..., span] = solution[..., 0] * factors.any(axis=2)[..., None]
        level = point["intercept"] + np.sum(old_mean * old - mean * factors[..., span], axis=(1, 2))
        moved["intercept"] = level - share * point["slope"] / point["curvature"]
        if objective.loss.quadratic:
            # The curvature never changes, so the next step can use the same factorisation.
            return moved | {"whiten": long.whiten, "white": long.design, "cholesky": long.cholesky}
        return tidied(moved, objective)


def _share(damping: np.ndarray, objective: Objective) -> np.ndarray:
    """Return how much of its Newton step the long mode takes: all, if that step is exact."""
    return np.ones_like(damping) if objective.loss.quadratic else 1 / (1 + damping)
