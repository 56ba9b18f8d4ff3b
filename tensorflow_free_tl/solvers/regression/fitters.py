"""Fits a cohort's models of one rank along its route, for any number of strengths in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import solve_triangular

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.blocks.threads import thread_count, thread_map
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective, joined, take
from tensorflow_free_tl.solvers.regression.cohorts import Cohort, ridge_solutions
from tensorflow_free_tl.solvers.regression.iterative import Iterative
from tensorflow_free_tl.solvers.regression.lockstep import Steps, together
from tensorflow_free_tl.solvers.regression.loop import minimise
from tensorflow_free_tl.solvers.regression.routes import Route
from tensorflow_free_tl.solvers.regression.sources import Held, Source, pivoted_root, selected
from tensorflow_free_tl.solvers.regression.systems import Primal, System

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
        samples = found.pop("x").T.astype(float, copy=False)
        samples -= cohort.passes.centre
        rows = {name: values.T for name, values in found.items()}
        if objective.loss.quadratic:
            root = np.sqrt(rows.get("weight", np.ones(len(samples))))[:, None]
            if "weight" in rows:
                samples *= root
            return partial(_ridge_from_kernel, cohort, samples, _kernel(samples), rows["y"], root)
        return partial(_in_span, samples, *pivoted_root(_kernel(samples)), rows, route, objective)
    system = Iterative(cohort.covariance) if isinstance(route.system, Iterative) else route.system
    return _Descent(objective, [cohort.stand_in or cohort.passes], system)


@dataclass(frozen=True)
class _Descent:
    objective: Objective
    sources: list[Source]
    system: System

    def __call__(self, models: Batch) -> Steps[Batch]:
        models = yield from minimise(models, self.objective, self.sources, self.system)
        return models | {"tensors": cp.dense(models["factors"], self.objective.shape)}


def fit_each(fitters: Sequence[Fitter], batches: Sequence[Batch], most: int) -> Steps[list[Batch]]:
    """Fit each batch by its own fitter, all to one objective.

    Small batches are joined, up to `most` models, since their time goes on calls and not on sums.
    """
    descents = [f for f in fitters if isinstance(f, _Descent) and isinstance(f.system, Primal)]
    each = most // max(len(batch["output"]) for batch in batches)
    if len(descents) < len(fitters) or each < 2:
        return (yield from together([f(b) for f, b in zip(fitters, batches, strict=True)]))
    groups, fits = np.array_split(np.arange(len(batches)), -(-len(batches) // each)), []
    for group in groups:
        models = joined([batches[i] for i in group])
        models["source"] = np.repeat(group - group[0], [len(batches[i]["output"]) for i in group])
        fits.append(replace(descents[0], sources=[descents[i].sources[0] for i in group])(models))
    pairs = zip(groups, (yield from together(fits)), strict=True)
    return [take(found, found["source"] == i) for group, found in pairs for i in range(len(group))]


def _gathered(output: int, block: Block) -> dict[str, Any] | None:
    chosen = selected(block, ~np.isnan(block.rows["y"][:, output]))
    if chosen is None:
        return None
    arrays = {"x": chosen.values, **chosen.rows}
    return {name: Placed(values.T, chosen.origin[:1], ()) for name, values in arrays.items()}


def _kernel(samples: np.ndarray) -> np.ndarray:
    """Return the samples' inner products. If those are few, threads each sum some of the cells."""
    parts = np.array_split(samples, thread_count() if len(samples) < 2000 else 1, axis=1)
    return reduce(np.add, thread_map(lambda part: part @ part.T, parts))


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
        [Held(Block(features, (0,), rows))],
        route.system,
    )
    duals = np.zeros((len(start), len(samples)))
    duals[:, pivots] = triangle(models["factors"][:, 0].T, trans="T").T
    tensors = duals @ samples
    return models | {"factors": tensors[:, None], "tensors": tensors}
