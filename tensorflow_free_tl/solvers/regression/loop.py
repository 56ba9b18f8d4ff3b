"""Damped Newton steps over all modes at once, for a batch of independent models."""

import math
from collections.abc import Sequence

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective, put, take, widened
from tensorflow_free_tl.solvers.regression.kernels import FEWEST_DRAWN, N_LOTS
from tensorflow_free_tl.solvers.regression.lockstep import Steps
from tensorflow_free_tl.solvers.regression.points import evaluated
from tensorflow_free_tl.solvers.regression.sources import Source
from tensorflow_free_tl.solvers.regression.systems import System

# Smoothing costs at most its gap, and in practice a fraction of it.
_GAP_ALLOWANCE = 3
# Newton's extra term helps near a minimum and misleads far from one.
_NEAR = 0.005
_STUCK = 1e7
_CARRIED = ("output", "strength", "epsilon", "null", "unit", "index", "source")


def minimise(
    models: Batch, objective: Objective, sources: Sequence[Source], system: System
) -> Steps[Batch]:
    """Fit the models from their present factors. Each iteration costs one sum over the samples.

    Only the primal system takes several sources; ``source`` then has each model's, in order.
    """
    n_models, source = len(models["output"]), sources[0]
    result = {name: values.copy() for name, values in models.items()} | {
        "objective": np.empty(n_models),
        "n_iter": np.zeros(n_models, int),
        "converged": np.zeros(n_models, bool),
    }
    history = []
    lots = _lots(models, objective, min(s.n_drawable for s in sources), system)
    point = yield from evaluated(_first(models, objective), objective, sources, system.form, lots)
    system.prepare(point, objective)
    for iteration in range(1, objective.max_iter + 2):
        history.append(np.full(n_models, np.nan))
        history[-1][point["index"]] = point["objective"]
        proposal = yield from _proposal(point, objective, source, system)
        converged = _converged(point, proposal, objective, source)
        done = converged | (proposal["damping"] > _STUCK) | (iteration > objective.max_iter)
        if done.any():
            _record(result, take(point, done), objective)
            result["converged"][point["index"]] = converged
            result["n_iter"][point["index"]] = min(iteration, objective.max_iter)
            if done.all():
                break
            point, proposal = take(point, ~done), take(proposal, ~done)
        moved = _moved(point, proposal, objective)
        moved = yield from system.corrected(moved, point, objective, source)
        # A fit that takes many steps may be held back by what the drawn samples lack.
        lots = min(N_LOTS, 2 * lots) if iteration > 6 else lots
        trial = yield from evaluated(moved, objective, sources, system.form, lots)
        point = _better(point, trial, proposal, objective, system)
    return result | {"history": np.column_stack(history)}


def _lots(models: Batch, objective: Objective, n_drawable: float, system: System) -> int:
    """Return how many lots give a Hessian good enough to step by; the minimum is unaffected."""
    if system.form != "matrix" or len(objective.shape) == 1 or n_drawable < FEWEST_DRAWN:
        return N_LOTS
    wanted = max(FEWEST_DRAWN, 30 * models["factors"][0].size)
    # Under the insensitive loss only the few samples near a kink have any curvature.
    share = wanted * (1 if objective.loss.quadratic else 8) / n_drawable
    return math.ceil(N_LOTS * share) if share < 0.5 else N_LOTS


def _first(models: Batch, objective: Objective) -> Batch:
    factors = cp.canonical(cp.balanced(models["factors"], objective.shape), objective.shape)
    factors = factors[:, : max(1, factors.any(axis=2).sum(axis=1).max())]
    if len(objective.shape) == 1:
        damping = 0.0 if objective.loss.quadratic else 1e-3
    else:
        # Going on from a finished fit at another strength, a bold step nearly always overshoots.
        damping = 0.1 if "n_iter" in models else 1e-3
    return models | {
        "factors": factors,
        "index": np.arange(len(factors)),
        "damping": np.full(len(factors), damping),
        "near": np.zeros(len(factors), bool),
        "previous_tensors": cp.dense(factors, objective.shape),
        "previous_intercept": models["intercept"],
        # This makes the first step a cautious one, of reweighted least squares.
        "previous_h": 100 * models["h"],
    }


def _proposal(point: Batch, objective: Objective, source: Source, system: System) -> Steps[Batch]:
    proposal = yield from system.solve(point, objective, source)
    share = 1 / (1 + proposal["damping"])
    drift = -point["slope"] / point["curvature"]
    proposal["shift"] = share * drift - np.vecdot(point["mean_design"], proposal["step"])
    proposal["gain"] -= 0.5 * share * (2 - share) * drift * point["slope"]
    return proposal


def _converged(point: Batch, proposal: Batch, objective: Objective, source: Source) -> np.ndarray:
    """Tell where the next step promises less than `tol` of the objective, or than rounding."""
    noise = source.precision * point["null"]
    if objective.loss.quadratic:
        noise = np.sqrt(noise * source.precision * point["objective"]) + source.precision * noise
    enough = objective.tol * point["objective"] + noise
    # If even the shortest steps fail, a small promise is the rounding error of the gradient.
    enough *= np.where(proposal["damping"] > _STUCK, 100, 1)
    settled = proposal["gain"] * (1 + proposal["damping"]) <= enough
    return settled & (point["gap"] <= _GAP_ALLOWANCE * enough)


def _record(result: Batch, point: Batch, objective: Objective) -> None:
    point["factors"] = widened(point["factors"], result["factors"].shape[1])
    if objective.loss.quadratic:
        drift = -point["slope"] / point["curvature"]
        point["intercept"] += drift
        point["objective"] += 0.5 * drift * point["slope"]
    put(result, point["index"], point)


def _moved(point: Batch, proposal: Batch, objective: Objective) -> Batch:
    gap, value = point["gap"], point["objective"]
    # A model that nearly interpolates must find its valley while the kinks are still round.
    settled = np.where(gap > 0.3 * value, 1e-3 * value + 1e-6 * gap, 0.4 * gap)
    sharpen = proposal["gain"] * (1 + proposal["damping"]) ** 2 < settled
    sharpen &= gap > 0.5 * _GAP_ALLOWANCE * objective.tol * value
    return {name: point[name] for name in _CARRIED} | {
        "damping": proposal["damping"],
        "factors": point["factors"] + proposal["step"].reshape(point["factors"].shape),
        "intercept": point["intercept"] + proposal["shift"],
        "h": point["h"] * np.where(sharpen, 0.3, 1),
        "near": proposal["gain"] < _NEAR * point["smooth"],
        "previous_tensors": point["tensors"],
        "previous_intercept": point["intercept"],
        "previous_h": point["h"],
    }


def _better(
    point: Batch, trial: Batch, proposal: Batch, objective: Objective, system: System
) -> Batch:
    """Keep the trials that lowered the objective, and set the damping by how well each did."""
    # A step that changes nothing must pass, or the kinks could not be sharpened any further.
    rounding = 1e-14 * point["smooth"] + 1e-300
    ratio = (point["smooth"] - trial["compared"] + rounding) / (np.abs(proposal["gain"]) + rounding)
    accepted = ratio > 0
    damping = proposal["damping"]
    eased = damping * np.maximum(0.3, 1 - (2 * np.clip(ratio, 0, 1) - 1) ** 3)
    # The worse a step failed, the more damping the next one needs.
    raised = np.maximum(3 * damping, np.clip(2 * (1 - ratio) * damping, 1e-6, 0.3))
    if not objective.loss.quadratic:
        # Here a failed step has usually jumped over kinks, which only a much shorter one avoids.
        raised = np.maximum(raised, 0.5)
    if accepted.all():
        system.prepare(point := trial, objective)
    elif accepted.any():
        system.prepare(trial := take(trial, accepted), objective)
        # Some arrays are shared with the caller or with each other; the large one is not.
        point = {name: a if name == "normal" else a.copy() for name, a in point.items()}
        put(point, accepted, trial)
    return point | {"damping": np.where(accepted, np.maximum(eased, 1e-10), raised)}
