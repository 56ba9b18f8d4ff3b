"""Fits every output on some subsets, at given ranks and strengths."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.batch import Batch, joined, take, widened
from tensorflow_free_tl.solvers.regression.cohorts import Cohort
from tensorflow_free_tl.solvers.regression.fitters import fitter, needs_start
from tensorflow_free_tl.solvers.regression.lockstep import Steps, Work
from tensorflow_free_tl.solvers.regression.problem import Problem
from tensorflow_free_tl.solvers.regression.routes import Rank, Route

FULL = -1
"""The rank reported for an unconstrained weight tensor."""


@dataclass(frozen=True)
class Choice:
    """Settings for each output of one subset.

    `strengths` is (outputs, steps): a path that is walked from the left, NaN where it has ended.
    A row of NaN asks for the default. `starts` has factors to go on from, or None, by output.
    """

    subset: int
    ranks: list[Rank]
    strengths: np.ndarray
    starts: list[np.ndarray | None]


def fit(problem: Problem, choices: list[Choice]) -> list[Batch]:
    """Return each subset's models in the order of the outputs, with intercepts at X = 0.

    Full-rank models have zero factors, and `FULL` as their ``rank``.
    """
    work, owners = [], []
    for index, choice in enumerate(choices):
        for group, outputs in enumerate(problem.groups):
            cohort = problem.cohorts[choice.subset, group]
            if cohort is None:
                work.append(Work(_constant(problem, outputs), 0))
                owners.append(index)
                continue
            for rank in dict.fromkeys(choice.ranks[output] for output in outputs):
                route, copies = problem.routes[choice.subset, rank], problem.settings.n_init
                chosen = np.flatnonzero([choice.ranks[output] == rank for output in outputs])
                for which in problem.batches(chosen, route, copies):
                    steps = _fit_batch(problem, cohort, route, which, choice)
                    identity = (
                        rank,
                        choice.subset,
                        outputs[which],
                        choice.strengths[outputs[which]],
                    )
                    starts = [choice.starts[output] for output in outputs[which]]
                    size = len(which) * copies * route.n_bytes
                    work.append(problem.work(steps, size, (identity, starts)))
                    owners.append(index)
    results = problem.run(work, "Fitting")
    batches = [
        joined([result for result, owner in zip(results, owners, strict=True) if owner == index])
        for index in range(len(choices))
    ]
    return [take(batch, np.argsort(batch["output"])) for batch in batches]


def _fit_batch(
    problem: Problem, cohort: Cohort, route: Route, which: np.ndarray, choice: Choice
) -> Steps[Batch]:
    settings, objective = problem.settings, problem.objective(route)
    path = choice.strengths[cohort.outputs[which]]
    default = cohort.default_strength(which, objective, route.rank)
    strength = np.where(np.isnan(path[:, 0]), default, path[:, 0])
    n_init = settings.n_init if len(route.shape) > 1 else 1
    models = joined([cohort.models(which, objective, strength, settings.epsilon)] * n_init)
    if needs_start(route, objective):
        starts = [
            cohort.start(which, objective, strength, route.rank, settings.seed, attempt)
            for attempt in range(n_init)
        ]
        for fresh, output in zip(starts[0], cohort.outputs[which], strict=True):
            _go_on(fresh, choice.starts[output], objective.penalty.prunes)
        models["factors"] = np.concatenate(starts)
    fit_at = yield from fitter(cohort, route, objective)
    models = yield from fit_at(models)
    best = models["objective"].reshape(n_init, -1).argmin(axis=0)
    models = take(models, best * len(which) + np.arange(len(which)))
    finished = []
    for strengths in path.T[1:]:
        going = ~np.isnan(strengths[np.searchsorted(cohort.outputs[which], models["output"])])
        if not going.any():
            break
        finished.append(take(models, ~going))
        strength = strengths[np.searchsorted(cohort.outputs[which], models["output"][going])]
        models = yield from fit_at(continued(take(models, going), strength))
    return _reported(joined([*finished, models]), cohort, route, problem.shape)


def continued(models: Batch, strength: np.ndarray) -> Batch:
    """Prepare fitted models for another strength: their kinks must be rounded more again."""
    kept = {name: values for name, values in models.items() if name not in ("tensors", "history")}
    return kept | {"strength": strength, "h": np.minimum(10 * models["h"], models["widest_h"])}


def _go_on(fresh: np.ndarray, previous: np.ndarray | None, prunes: bool) -> None:
    """Overwrite fresh factors with earlier ones; components that these lack start small."""
    if previous is not None and previous.shape[1] == fresh.shape[1]:
        previous = widened(previous[None, : len(fresh)], len(fresh))[0]
        alive = previous.any(axis=1)
        if alive.any():
            fresh[:] = np.where(alive[:, None], previous, 0 if prunes else 0.3 * fresh)


def _reported(models: Batch, cohort: Cohort, route: Route, shape: cp.Shape) -> Batch:
    result = {name: models[name] for name in _REPORTED}
    result["intercept"] = models["intercept"] - models["tensors"] @ cohort.moments.mean_x
    if route.shape != shape:
        result["factors"] = np.zeros((len(models["output"]), 0, sum(shape)))
        return result | {"rank": np.full(len(models["output"]), FULL)}
    result["factors"] = cp.canonical(cp.balanced(models["factors"], shape), shape)
    return result | {"rank": result["factors"].any(axis=2).sum(axis=1)}


_REPORTED = (
    "output",
    "strength",
    "epsilon",
    "tensors",
    "objective",
    "n_iter",
    "converged",
    "history",
)


def _constant(problem: Problem, outputs: np.ndarray) -> Steps[dict[str, Any]]:
    """Predict the overall mean where a subset has no sample of these outputs."""
    yield from ()
    zeros = np.zeros(len(outputs))
    return dict.fromkeys(("strength", "epsilon", "objective"), zeros * np.nan) | {
        "output": outputs,
        "tensors": np.zeros((len(outputs), np.prod(problem.shape))),
        "n_iter": zeros.astype(int),
        "converged": zeros == 0,
        "history": zeros[:, None],
        "intercept": np.nanmean(problem.blocks.rows["y"][:, outputs], axis=0, dtype=float),
        "factors": np.zeros((len(outputs), 0, sum(problem.shape))),
        "rank": zeros.astype(int),
    }
