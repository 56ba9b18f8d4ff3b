"""Validates one rank along a path of strengths, each fit going on from the last."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorflow_free_tl.solvers.regression.batch import Batch, Objective, take
from tensorflow_free_tl.solvers.regression.cohorts import Cohort
from tensorflow_free_tl.solvers.regression.fitters import Fitter, fit_each, fitter, needs_start
from tensorflow_free_tl.solvers.regression.fitting import continued
from tensorflow_free_tl.solvers.regression.lockstep import Steps, together
from tensorflow_free_tl.solvers.regression.problem import BATCH_BYTES, Problem
from tensorflow_free_tl.solvers.regression.routes import Rank, Route

N_STRENGTHS = 16
_TRAPPED = 0.98


@dataclass(frozen=True)
class Study:
    """The subset that the final models are for, and its (training, validation) subsets."""

    whole: int
    folds: list[tuple[int, int]]


def _grid(cohort: Cohort, which: np.ndarray, route: Route, objective: Objective) -> np.ndarray:
    """Return default strengths, strongest first, as (strengths, outputs)."""
    weight, cells = cohort.moments.weight, len(cohort.moments.mean_x)
    if objective.penalty.on_dense:
        # Correlated cells can put most of the variance along one direction, hence the upper end.
        high, low = float(cells), min(1e-5 * cells / weight, 1e-3)
    else:
        high = 2.0
        low = min(0.01 * sum(route.shape) / weight, 0.01) * (
            1 if objective.penalty.prunes else 0.01
        )
    return np.geomspace(high, low, N_STRENGTHS)[:, None] * cohort.balance(which, objective)


def validated_path(
    problem: Problem,
    study: Study,
    rank: Rank,
    group: int,
    which: np.ndarray,
    given: np.ndarray | None,
) -> Steps[dict[str, Any]]:
    """Return the ``strengths``, their ``errors`` by fold, and ``starts`` for the best of them."""
    whole, route = problem.cohorts[study.whole, group], problem.routes[study.whole, rank]
    assert whole is not None
    # Candidates only have to be told apart; the final fit is the one that must be tight.
    objective = problem.objective(route, 10 * problem.settings.tol)
    grid = (
        _grid(whole, which, route, objective)
        if given is None
        else np.tile(given[:, None], len(which))
    )
    errors = np.full((len(grid), len(study.folds), len(which)), np.nan)
    pairs = [[problem.cohorts[subset, group] for subset in fold] for fold in study.folds]
    usable = {i: (train, test) for i, (train, test) in enumerate(pairs) if train and test}
    if not usable:
        return {"errors": errors, "strengths": grid, "starts": [None] * len(which)}
    folds = yield from together(
        [_Fold.of(problem, *pair, rank, objective) for pair in usable.values()]
    )
    impatient = given is None and objective.penalty.on_dense and needs_start(route, objective)
    found, objectives, starts = yield from _walk(folds, which, grid, impatient)
    if len(route.shape) > 1 and not objective.penalty.prunes:
        trapped = yield from _restart(folds, which, grid, found, objectives)
        starts = [None if bad else start for start, bad in zip(starts, trapped, strict=True)]
    errors[:, list(usable)] = found
    return {"errors": errors, "strengths": grid, "starts": starts}


def _restart(
    folds: list["_Fold"],
    which: np.ndarray,
    grid: np.ndarray,
    errors: np.ndarray,
    objectives: np.ndarray,
) -> Steps[np.ndarray]:
    """Flag the outputs whose path followed a local minimum, and correct their best `errors`.

    The best point is fitted afresh on the fold where it did worst, and if that helps, on all.
    """
    best, outputs = np.nanargmin(errors.mean(axis=1), axis=0), np.arange(len(which))
    reached = objectives[best, :, outputs].T
    warm = best != _order(grid, folds[0].objective)[0]
    totals = np.array([fold.train.moments.weight for fold in folds])[:, None]
    worst = np.arange(len(folds))[:, None] == (reached / totals).argmax(axis=0)
    trapped = np.zeros(len(which), bool)
    for probing in (True, False):
        wanted = worst & warm if probing else ~worst & trapped
        if not (jobs := [(i, np.flatnonzero(row)) for i, row in enumerate(wanted) if row.any()]):
            break
        fresh = [folds[i].fresh(which[some], grid[best[some], some]) for i, some in jobs]
        fitted = yield from _validated([folds[i] for i, _ in jobs], fresh)
        for (i, some), models in zip(jobs, fitted, strict=True):
            lower = models["objective"] < reached[i, some]
            errors[best[some[lower]], i, some[lower]] = models["error"][lower]
            trapped[some] |= models["objective"] < _TRAPPED * reached[i, some]
    return trapped


def _order(grid: np.ndarray, objective: Objective) -> np.ndarray:
    order = np.argsort(grid[:, 0], kind="stable")
    # Under the factor and group penalties a component that has vanished never returns.
    return order[::-1] if objective.penalty.on_dense else order


def _walk(
    folds: list["_Fold"], which: np.ndarray, grid: np.ndarray, impatient: bool
) -> Steps[tuple[np.ndarray, np.ndarray, list]]:
    """Take all folds along the grid; if `impatient`, drop outputs that stop improving."""
    order = _order(grid, folds[0].objective)
    errors, objectives = np.full((2, len(grid), len(folds), len(which)), np.nan)
    starts: list[np.ndarray | None] = [None] * len(which)
    active, best = np.arange(len(which)), np.full(len(which), np.inf)
    futile, last, worst = np.zeros((3, len(which)))
    batches = [fold.fresh(which, grid[order[0]]) for fold in folds]
    for step in order:
        if step != order[0]:
            batches = [continued(models, grid[step, active]) for models in batches]
        batches = yield from _validated(folds, batches)
        errors[step][:, active] = [models["error"] for models in batches]
        objectives[step][:, active] = [models["objective"] for models in batches]
        mean = errors[step].mean(axis=0)[active]
        for row in np.flatnonzero(mean < best[active]):
            starts[active[row]] = batches[-1]["factors"][row].copy()
        # Strong penalties give a flat error too, so a plateau counts only after a descent.
        level = (np.abs(mean - last[active]) < 1e-3 * mean) & (mean < 0.95 * worst[active])
        futile[active] = np.where(level | (mean > 1.02 * best[active]), futile[active] + 1, 0)
        last[active], worst[active] = mean, np.maximum(worst[active], mean)
        best[active] = np.minimum(best[active], mean)
        if impatient and not (going := futile[active] < 2).all():
            active, batches = active[going], [take(models, going) for models in batches]
            if not active.size:
                break
    return errors, objectives, starts


@dataclass(frozen=True)
class _Fold:
    problem: Problem
    train: Cohort
    test: Cohort
    route: Route
    objective: Objective
    fit: Fitter

    @classmethod
    def of(
        cls, problem: Problem, train: Cohort, test: Cohort, rank: Rank, objective: Objective
    ) -> Steps["_Fold"]:
        route = problem.routes[train.passes.subset, rank]
        fit = yield from fitter(train, route, objective)
        return cls(problem, train, test, route, objective, fit)

    def fresh(self, which: np.ndarray, strength: np.ndarray) -> Batch:
        settings = self.problem.settings
        models = self.train.models(which, self.objective, strength, settings.epsilon)
        if needs_start(self.route, self.objective):
            models["factors"] = self.train.start(
                which, self.objective, strength, self.route.rank, settings.seed, 0
            )
        return models


def _validated(folds: list[_Fold], batches: list[Batch]) -> Steps[list[Batch]]:
    """Fit a batch on each fold, and add each model's validation ``error``."""
    most = BATCH_BYTES // max(fold.route.n_bytes for fold in folds)
    fitted = yield from fit_each([fold.fit for fold in folds], batches, most)
    pairs = zip(folds, fitted, strict=True)
    errors = yield from together([f.problem.errors(models, f.train, f.test) for f, models in pairs])
    return [models | {"error": error} for models, error in zip(fitted, errors, strict=True)]
