"""Fits a cohort's models of one rank along its route, for any number of strengths in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import solve_triangular

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.cohorts import Cohort, ridge_solutions
from tensorflow_free_tl.solvers.regression.iterative import Iterative
from tensorflow_free_tl.solvers.regression.lockstep import Steps
from tensorflow_free_tl.solvers.regression.loop import minimise
from tensorflow_free_tl.solvers.regression.routes import Route
from tensorflow_free_tl.solvers.regression.sources import Held, pivoted_root, selected

Fitter: TypeAlias = Callable[[Batch], Steps[Batch]]
"""Returns the fitted models, with their dense ``tensors``."""


def needs_start(route: Route, objective: Objective) -> bool:
    """Tell whether the route iterates; plain ridge mostly has a closed form."""
    plain = len(route.shape) == 1 and objective.loss.quadratic
    return not (plain and route.name in ("moments", "dual"))


def fitter(cohort: Cohort, route: Route, objective: Objective) -> Steps[Fitter]:
    """Do the work that all strengths share."""
    if len(route.shape) == 1 and route.name == "moments":
        return partial(_ridge_from_moments, cohort)
    if len(route.shape) == 1 and route.name == "dual":
        found = yield from cohort.passes.sum(partial(_gathered, int(cohort.outputs[0])))
        assert cohort.passes.centre is not None
        samples = np.subtract(found.pop("x").T, cohort.passes.centre, dtype=float)
        rows = {name: values.T for name, values in found.items()}
        if objective.loss.quadratic:
            root = np.sqrt(rows.get("weight", np.ones(len(samples))))[:, None]
            if "weight" in rows:
                samples *= root
            return partial(
                _ridge_from_kernel, cohort, samples, samples @ samples.T, rows["y"], root
            )
        return partial(
            _in_span, samples, *pivoted_root(samples @ samples.T), rows, route, objective
        )
    system = Iterative(cohort.covariance) if isinstance(route.system, Iterative) else route.system

    def fit(models: Batch) -> Steps[Batch]:
        models = yield from minimise(models, objective, cohort.stand_in or cohort.passes, system)
        return models | {"tensors": cp.dense(models["factors"], route.shape)}

    return fit


def _gathered(output: int, block: Block) -> dict[str, Any] | None:
    chosen = selected(block, ~np.isnan(block.rows["y"][:, output]))
    if chosen is None:
        return None
    arrays = {"x": chosen.values, **chosen.rows}
    return {name: Placed(values.T, chosen.origin[:1], ()) for name, values in arrays.items()}


def _solved(models: Batch, tensors: np.ndarray, objective: np.ndarray) -> Batch:
    objective = np.maximum(objective, 0)
    return models | {
        "factors": tensors[:, None],
        "tensors": tensors,
        "objective": objective,
        "history": objective[:, None],
        "n_iter": np.ones(len(tensors), int),
        "converged": np.ones(len(tensors), bool),
    }


def _ridge_from_moments(cohort: Cohort, models: Batch) -> Steps[Batch]:
    yield from ()
    moments, which = cohort.moments, np.searchsorted(cohort.outputs, models["output"])
    assert moments.gram is not None
    cross = moments.cross[:, which]
    tensors = ridge_solutions(moments.gram, cross, models["strength"])
    return _solved(models, tensors, moments.squares[which] - np.vecdot(tensors, cross.T))


def _ridge_from_kernel(
    cohort: Cohort,
    samples: np.ndarray,
    kernel: np.ndarray,
    y: np.ndarray,
    root: np.ndarray,
    models: Batch,
) -> Steps[Batch]:
    yield from ()
    mean = cohort.moments.mean_y[np.searchsorted(cohort.outputs, models["output"])]
    targets = root * (y[:, models["output"]] - mean)
    duals = ridge_solutions(kernel, targets, models["strength"])
    return _solved(models, duals @ samples, np.vecdot(targets.T - duals @ kernel, targets.T))


def _in_span(
    samples: np.ndarray,
    features: np.ndarray,
    pivots: np.ndarray,
    rows: dict[str, np.ndarray],
    route: Route,
    objective: Objective,
    models: Batch,
) -> Steps[Batch]:
    """Fit in an orthonormal basis of the samples' span, where the best weights lie."""
    triangle = partial(solve_triangular, features[pivots], lower=True, check_finite=False)
    start = triangle((samples @ models["factors"][:, 0].T)[pivots]).T
    models = yield from minimise(
        models | {"factors": start[:, None]},
        replace(objective, shape=(len(pivots),)),
        Held(Block(features, (0,), rows)),
        route.system,
    )
    duals = np.zeros((len(start), len(samples)))
    duals[:, pivots] = triangle(models["factors"][:, 0].T, trans="T").T
    tensors = duals @ samples
    return models | {"factors": tensors[:, None], "tensors": tensors}
