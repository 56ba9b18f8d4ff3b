"""Chooses each output's rank and strength by validation, along warm-started paths."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from tensorflow_free_tl.solvers.regression.fitting import Choice
from tensorflow_free_tl.solvers.regression.paths import N_STRENGTHS, Study, validated_path
from tensorflow_free_tl.solvers.regression.problem import Problem

# Of two candidates whose errors are this close, the one with fewer components is taken.
_SLACK = 1.003


@dataclass(frozen=True)
class Findings:
    """`errors` is (ranks, strengths, folds, outputs), NaN where not tried; others lack folds."""

    errors: np.ndarray
    mean_errors: np.ndarray
    strengths: np.ndarray
    best_error: np.ndarray
    baseline_error: np.ndarray
    choice: Choice


def search(
    problem: Problem, studies: list[Study], given: np.ndarray | None, cautious: bool
) -> list[Findings]:
    """Try the problem's ranks at the `given` strengths, or at a range that follows the data.

    If `cautious`, the last rank is "full", and stands unless another clearly beats it.
    """
    n_outputs, ranks = problem.blocks.rows["y"].shape[1], problem.ranks
    work, places = [], []
    for (s, study), (r, rank), group in product(
        enumerate(studies), enumerate(ranks), range(len(problem.groups))
    ):
        if problem.cohorts[study.whole, group] is None:
            continue
        route, outputs = problem.routes[study.whole, rank], problem.groups[group]
        for which in problem.batches(np.arange(len(outputs)), route, len(study.folds) or 1):
            steps = validated_path(problem, study, rank, group, which, given)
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
    found_by_study = zip(studies, errors, strengths, starts, strict=True)
    return [_chosen(problem, *parts, cautious) for parts in found_by_study]


def _doubt(errors: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return two standard errors of each rank's lead over the last, at their best strengths.

    Of many unstable low-rank fits, one often validates well by luck.
    """
    best = errors[np.arange(len(errors)), np.nanargmin(means, axis=1)]
    leads = (best - best[-1])[:, ~np.isnan(best[-1])]
    return 2 * leads.std(axis=1) / np.sqrt(max(1, leads.shape[1] - 1))


def _chosen(
    problem: Problem,
    study: Study,
    errors: np.ndarray,
    strengths: np.ndarray,
    starts: dict,
    cautious: bool,
) -> Findings:
    tried = np.sum(~np.isnan(errors), axis=2)
    means = np.where(tried > 0, np.nansum(errors, axis=2) / np.maximum(tried, 1), np.nan)
    n_outputs = means.shape[2]
    paths, best_error = np.full((n_outputs, means.shape[1]), np.nan), np.full(n_outputs, np.nan)
    ranks, factors = [problem.ranks[0]] * n_outputs, [None] * n_outputs
    baseline = _baseline(problem, study)
    sizes = [1e18 if rank == "full" else rank for rank in problem.ranks]
    # An output that no fold could validate keeps the first rank and the default strength.
    for output in np.flatnonzero(tried.any(axis=(0, 1))):
        by_rank = np.fmin.reduce(means[..., output], axis=1)
        # Without noise all errors are near zero, and their ratios mean nothing.
        floor = 1e-4 * baseline[output]
        if cautious:
            worst_case = by_rank + _doubt(errors[..., output], means[..., output])
            by_rank[worst_case > _SLACK * by_rank[-1] + floor] = np.nan
        good_enough = _SLACK * np.nanmin(by_rank) + floor
        r = int(np.argmin(np.where(by_rank <= good_enough, sizes, np.inf)))
        step = np.nanargmin(means[r, :, output])
        ranks[output], grid, row = problem.ranks[r], strengths[r, :, output], means[r, :, output]
        if problem.objective(problem.routes[study.whole, ranks[output]]).penalty.prunes:
            step = np.argmax(np.where(row <= _SLACK * row[step], grid, -1))
            # One fold's rank is no guide to that of all the samples, so the path is walked again.
            walk = np.sort(grid[grid <= grid[step]])
            paths[output, : len(walk)] = walk
        else:
            paths[output, 0], factors[output] = grid[step], starts[r, output]
        best_error[output] = row[step]
    choice = Choice(study.whole, ranks, paths, list(factors))
    return Findings(errors, means, strengths, best_error, baseline, choice)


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
