"""Choosing rank and strength: speed beside GridSearchCV, and recovery of planted ranks."""

import sys

import numpy as np
from sklearn.model_selection import GridSearchCV

from benchmarks.harness import seconds, table, timed, verdict
from benchmarks.problems import humaneva
from tensorflow_free_tl import TensorRidge, TensorRidgeCV, TensorSVR
from tests.problems import planted


def speed():
    X, Y = humaneva()
    ranks, alphas = [1, 2, 4, 8], list(np.geomspace(0.01, 1000, 6))
    ours, model = timed(lambda: TensorRidgeCV(ranks, alphas=alphas, cv=5).fit(X, Y), 1)
    grid = GridSearchCV(TensorRidge(), {"rank": ranks, "alpha": alphas}, cv=5)
    theirs, _ = timed(lambda: grid.fit(X, Y), 1)
    met = theirs / ours >= 3 and model.n_passes_ <= 2
    yield (
        seconds(ours),
        model.n_passes_,
        seconds(theirs),
        f"{theirs / ours:.1f}×",
        f"3×, {verdict(met)}",
    )


def recovery(estimator):
    found = [
        sum(
            estimator(8, penalty="group")
            .fit(*planted(1500, (6, 5, 9), rank, seed=100 * rank + i)[:2])
            .rank_
            == rank
            for i in range(10)
        )
        for rank in (1, 2, 3, 4)
    ]
    return estimator.__name__, *found, f"9 of 10, {verdict(min(found) >= 9)}"


if __name__ == "__main__":
    parts = sys.argv[1:] or ["speed", "recovery"]
    if "speed" in parts:
        table(["TensorRidgeCV", "Passes", "GridSearchCV", "Faster by", "Target"], speed())
    if "recovery" in parts:
        table(
            ["Found of 10", "Rank 1", "2", "3", "4", "Target"],
            map(recovery, [TensorRidge, TensorSVR]),
        )
