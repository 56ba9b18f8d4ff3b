"""The Newton step when the longest mode has more coefficients than there are samples.

That mode is eliminated through a samples-by-samples system (Woodbury), which leaves a small one
for the other modes. Such models nearly interpolate, so the objective is a narrow, curved valley.
Solving for the long mode again after each step (variable projection) keeps the fit on its floor.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.curvature import add_penalty, bend
from tensorflow_free_tl.solvers.regression.kernels import Form
from tensorflow_free_tl.solvers.regression.lockstep import Steps
from tensorflow_free_tl.solvers.regression.points import linearisation, tidied
from tensorflow_free_tl.solvers.regression.sources import Source
from tensorflow_free_tl.solvers.regression.systems import (
    System,
    damped_steps,
    floor_diagonal,
    same_mode,
)
from tensorflow_free_tl.solvers.regression.woodbury import Woodbury


def _longest(shape: cp.Shape) -> tuple[int, slice, np.ndarray]:
    """Return the longest mode, its span of a component, and the other modes' entries."""
    mode = int(np.argmax(shape))
    return mode, cp.spans(shape)[mode], np.repeat(np.arange(len(shape)), shape) != mode


def _centred(design: np.ndarray, root: np.ndarray, mean: np.ndarray, rank: int) -> np.ndarray:
    """Eliminate the intercept, and shape the design as (models, components, entries, samples)."""
    if mean.any():
        design = design - mean.astype(design.dtype)[:, :, None] * root[:, None, :]
    return design.reshape(len(design), rank, -1, root.shape[1])


def _extra_columns(point: Batch, objective: Objective) -> np.ndarray:
    """Return the Hessian's data-free part, as (models, components, entries, short coefficients)."""
    shape, modes = objective.shape, cp.shorter_modes(objective.shape)
    n_models, rank, entries = point["factors"].shape
    extra = np.zeros((n_models, rank, entries, rank, entries - max(shape)))
    add_penalty(extra, point, objective, modes)
    np.einsum("brirj->brij", extra)[...] += bend(point, shape, modes)
    return extra.reshape(n_models, rank, entries, -1)


@dataclass(frozen=True)
class Dual(System):
    """Works on the projected design, which is smaller than its normal equations."""

    name: ClassVar[str] = "dual"
    form: ClassVar[Form] = "design"

    def n_bytes(self, shape: cp.Shape, rank: int, n_samples: int) -> int:
        return 8 * rank * sum(shape) * (n_samples + rank * (sum(shape) - max(shape)))

    def prepare(self, point: Batch, objective: Objective) -> None:
        shape, modes = objective.shape, cp.shorter_modes(objective.shape)
        longest, span, short = _longest(shape)
        n_models, rank, entries = point["factors"].shape
        design = _centred(point.pop("normal"), point.pop("root"), point["mean_design"], rank)
        if "cholesky" in point:
            long = Woodbury(point.pop("whiten"), point.pop("white"), point.pop("cholesky"))
        else:
            long = Woodbury.of(design[:, :, span], point["metrics"][:, longest])
            design = design[:, :, short]
        point["fitted"] = long.fitted(point["factors"][..., span])

        extra = _extra_columns(point, objective)
        n_short = extra.shape[3]
        short_extra = extra[:, :, short].reshape(n_models, n_short, n_short)
        gradient = point["gradient"].reshape(n_models, rank, entries)
        coupling = long.whitened(np.concatenate([extra, gradient[..., None]], axis=3)[:, :, span])
        rest = -long.times(coupling)
        rest[..., :-1] += design.reshape(n_models, n_short, -1).mT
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
        kernel = linearisation(
            point | {"factors": factors}, objective, source, self.form, (longest,)
        )
        sums = yield from source.sum(kernel)
        shifts = source.has_intercept and not objective.loss.quadratic
        mean = sums["mean_design"] * (shifts / point["curvature"][:, None])
        design = _centred(sums["normal"], sums["root"], mean, factors.shape[1])
        metric = objective.penalty.metrics(factors, shape)[:, longest]
        metric = 2 * moved["strength"][:, None, None] * metric
        long = Woodbury.of(design, metric)

        share = _share(moved["damping"], objective)
        old = point["factors"][..., span]
        mean, old_mean = (
            mean.reshape(old.shape),
            point["mean_design"].reshape(factors.shape)[..., span],
        )
        pull = cp.contracted(point["loss_gradient"], factors, shape, (longest,))
        pull = (point["slope"][:, None, None] * mean - pull) * share[:, None, None]
        pull += (1 - share[:, None, None]) * (point["metrics"][:, longest] @ old)
        white = long.whitened(pull[..., None])
        solution, _ = long.solve(point["fitted"][..., None] - long.times(white), white)
        factors[..., span] = solution[..., 0] * factors.any(axis=2, keepdims=True)
        level = point["intercept"] + np.sum(old_mean * old - mean * factors[..., span], axis=(1, 2))
        moved["intercept"] = level - share * point["slope"] / point["curvature"]
        if objective.loss.quadratic:
            # The curvature never changes, so the next step can use the same factorisation.
            return moved | vars(long)
        return tidied(moved, objective)


def _share(damping: np.ndarray, objective: Objective) -> np.ndarray:
    """Return how much of its Newton step the long mode takes: all, if that step is exact."""
    return np.ones_like(damping) if objective.loss.quadratic else 1 / (1 + damping)
