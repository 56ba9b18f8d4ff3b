"""Chooses each output's rank and strength by validation, along warm-started paths."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from tensorflow_free_tl.solvers.regression.batch import Batch, Objective, take
from tensorflow_free_tl.solvers.regression.cohorts import Cohort
from tensorflow_free_tl.solvers.regression.fitters import fitter, needs_start
from tensorflow_free_tl.solvers.regression.fitting import Choice, continued
from tensorflow_free_tl.solvers.regression.lockstep import Steps, together
from tensorflow_free_tl.solvers.regression.problem import Problem
from tensorflow_free_tl.solvers.regression.routes import Rank, Route

N_STRENGTHS = 16
# Of two pruning strengths whose errors are this close, the stronger gives the simpler model.
_PRUNING_SLACK = 1.003


@dataclass(frozen=True)
class Study:
    """The subset that the final models are for, and its (training, validation) subsets."""

    whole: int
    folds: list[tuple[int, int]]


@dataclass(frozen=True)
class Findings:
    """`errors` is (ranks, strengths, folds, outputs), NaN where not tried; others lack folds."""

    errors: np.ndarray
    mean_errors: np.ndarray
    strengths: np.ndarray
    best_error: np.ndarray
    baseline_error: np.ndarray
    choice: Choice


def search(problem: Problem, studies: list[Study], given: np.ndarray | None) -> list[Findings]:
    """Try the problem's ranks at the `given` strengths, or at a range that follows the data."""
    n_outputs, ranks = problem.blocks.rows["y"].shape[1], problem.ranks
    work, places = [], []
    for (s, study), (r, rank), group in product(
        enumerate(studies), enumerate(ranks), range(len(problem.groups))
    ):
        if problem.cohorts[study.whole, group] is None:
            continue
        route, outputs = problem.routes[study.whole, rank], problem.groups[group]
        for which in problem.batches(np.arange(len(outputs)), route, len(study.folds) or 1):
            steps = _path(problem, study, rank, group, which, given)
            size = len(which) * len(study.folds) * route.n_bytes
            work.append(problem.work(steps, size, (study, rank, outputs[which], given)))
            places.append((s, r, outputs[which]))
    n_strengths = N_STRENGTHS if given is None else len(given)
    errors = [np.full((len(ranks), n_strengths, len(s.folds), n_outputs), np.nan) for s in studies]
    strengths = np.full((len(studies), len(ranks), n_strengths, n_outputs), np.nan)
    starts: list[dict] = [{} for _ in studies]
    # The costliest paths go first, so that no thread is left with one at the end.
    order = np.argsort([-item.n_bytes for item in work], kind="stable")
    for index, found in zip(order, problem.run([work[i] for i in order], "Searching"), strict=True):
        s, r, outputs = places[index]
        errors[s][r][..., outputs], strengths[s, r][:, outputs] = (
            found["errors"],
            found["strengths"],
        )
        starts[s] |= {
            (r, output): start for output, start in zip(outputs, found["starts"], strict=True)
        }
    return [
        _chosen(problem, *parts) for parts in zip(studies, errors, strengths, starts, strict=True)
    ]


def _grid(cohort: Cohort, which: np.ndarray, route: Route, objective: Objective) -> np.ndarray:
    """Return default strengths, strongest first, as (strengths, outputs)."""
    weight, cells = cohort.moments.weight, len(cohort.moments.mean_x)
    if objective.penalty.on_dense:
        # Correlated cells can put most of the variance along one direction, hence the upper end.
        high, low = cells, min(1e-5 * cells / weight, 1e-3)
    else:
        high = 2.0
        low = min(0.01 * sum(route.shape) / weight, 0.01) * (
            1 if objective.penalty.prunes else 0.01
        )
    return np.geomspace(high, low, N_STRENGTHS)[:, None] * cohort.balance(which, objective)


def _path(
    problem: Problem,
    study: Study,
    rank: Rank,
    group: int,
    which: np.ndarray,
    given: np.ndarray | None,
) -> Steps[dict]:
    """Walk all folds along the strengths together, giving up on outputs that only get worse."""
    whole, route = problem.cohorts[study.whole, group], problem.routes[study.whole, rank]
    assert whole is not None
    # Candidates only have to be told apart; the final fit is the one that must be tight.
    objective = problem.objective(route, 10 * problem.settings.tol)
    grid = (
        _grid(whole, which, route, objective)
        if given is None
        else np.tile(given[:, None], len(which))
    )
    order = np.argsort(grid[:, 0], kind="stable")
    # Under the factor and group penalties a component that has vanished never returns.
    order = order[::-1] if objective.penalty.on_dense else order
    pairs = [
        (problem.cohorts[train, group], problem.cohorts[test, group]) for train, test in study.folds
    ]
    folds = {
        index: _Fold(
            problem, train, test, problem.routes[train.passes.subset, rank], objective, which
        )
        for index, (train, test) in enumerate(pairs)
        if train and test
    }
    errors = np.full((len(grid), len(pairs), len(which)), np.nan)
    starts: list[np.ndarray | None] = [None] * len(which)
    active, best, rises = np.arange(len(which)), np.full(len(which), np.inf), np.zeros(len(which))
    for step in order if folds else ():
        found = yield from together([fold.errors_at(grid[step, active]) for fold in folds.values()])
        errors[step][np.ix_(list(folds), active)] = found
        mean = np.mean(found, axis=0)
        last = list(folds.values())[-1].models
        for row in np.flatnonzero(mean < best[active]):
            starts[active[row]] = last["factors"][row].copy()
        rises[active] = np.where(mean > 1.02 * best[active], rises[active] + 1, 0)
        best[active] = np.minimum(best[active], mean)
        if given is None and objective.penalty.on_dense and needs_start(route, objective):
            going = rises[active] < 2
            if not (active := active[going]).size:
                break
            for fold in folds.values():
                fold.models = take(fold.models, going)
    return {"errors": errors, "strengths": grid, "starts": starts}


class _Fold:
    """One fold's models, each fit going on from the last."""

    def __init__(
        self,
        problem: Problem,
        train: Cohort,
        test: Cohort,
        route: Route,
        objective: Objective,
        which: np.ndarray,
    ) -> None:
        self.problem, self.train, self.test = problem, train, test
        self.route, self.objective, self.which = route, objective, which
        self.models: Batch = {}

    def errors_at(self, strength: np.ndarray) -> Steps[np.ndarray]:
        settings, train = self.problem.settings, self.train
        if self.models:
            models = continued(self.models, strength)
        else:
            self.fit_at = yield from fitter(train, self.route, self.objective)
            models = train.models(self.which, self.objective, strength, settings.epsilon)
            if needs_start(self.route, self.objective):
                models["factors"] = train.start(
                    self.which, self.objective, strength, self.route.rank, settings.seed, 0
                )
        self.models = yield from self.fit_at(models)
        return (yield from self.problem.errors(self.models, train, self.test))


def _chosen(
    problem: Problem, study: Study, errors: np.ndarray, strengths: np.ndarray, starts: dict
) -> Findings:
    tried = np.sum(~np.isnan(errors), axis=2)
    means = np.where(tried > 0, np.nansum(errors, axis=2) / np.maximum(tried, 1), np.nan)
    n_outputs = means.shape[2]
    paths, best_error = np.full((n_outputs, means.shape[1]), np.nan), np.full(n_outputs, np.nan)
    ranks, factors = [problem.ranks[0]] * n_outputs, [None] * n_outputs
    # An output that no fold could validate keeps the first rank and the default strength.
    for output in np.flatnonzero(tried.any(axis=(0, 1))):
        r, step = np.unravel_index(np.nanargmin(means[..., output]), means.shape[:2])
        ranks[output], grid, row = problem.ranks[r], strengths[r, :, output], means[r, :, output]
        if problem.objective(problem.routes[study.whole, ranks[output]]).penalty.prunes:
            step = np.argmax(np.where(row <= _PRUNING_SLACK * row[step], grid, -1))
            # One fold's rank is no guide to that of all the samples, so the path is walked again.
            walk = np.sort(grid[grid <= grid[step]])
            paths[output, : len(walk)] = walk
        else:
            paths[output, 0], factors[output] = grid[step], starts[r, output]
        best_error[output] = row[step]
    choice = Choice(study.whole, ranks, paths, list(factors))
    return Findings(errors, means, strengths, best_error, _baseline(problem, study), choice)


def _baseline(problem: Problem, study: Study) -> np.ndarray:
    """Return the validation error of predicting the training mean."""
    y, subsets, power = problem.blocks.rows["y"], problem.subsets, problem.settings.loss.degree
    weights = problem.blocks.rows.get("weight", np.ones(len(y)))
    result = np.full(y.shape[1], np.nan)
    for outputs in problem.groups:
        known, errors = ~np.isnan(y[:, outputs[0]]) & (weights > 0), []
        for fold in study.folds:
            train, test = (np.flatnonzero(subsets.members[s][subsets.part] & known) for s in fold)
            if train.size and test.size:
                mean = np.average(y[np.ix_(train, outputs)], axis=0, weights=weights[train])
                distance = np.abs(y[np.ix_(test, outputs)] - mean) ** power
                errors.append(np.average(distance, axis=0, weights=weights[test]) ** (1 / power))
        result[outputs] = np.mean(errors, axis=0) if errors else np.nan
    return result
