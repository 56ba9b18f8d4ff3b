"""TensorRidge beside TensorLy's CPRegressor at its defaults, on centred data.

Both minimise the squared error plus the factor penalty at strength one.
"""

import sys

import numpy as np
from tensorly.regression import CPRegressor

from benchmarks.harness import seconds, table, timed, verdict
from benchmarks.problems import humaneva
from tensorflow_free_tl import TensorRidge
from tests.problems import penalty_of, planted

WORKLOADS = [
    ("Rendered HumanEva, 8556×6×5×9, 57 outputs", humaneva, 4, 300),
    (
        "Synthetic 6000×32×32×8, correlated",
        lambda: planted(6000, (32, 32, 8), 3, correlation=0.8),
        3,
        20,
    ),
    ("Synthetic 1400×944×4×8", lambda: planted(1400, (944, 4, 8), 4), 4, 20),
    ("Synthetic 200×8×6", lambda: planted(200, (8, 6), 2), 2, 1),
]


def tensorly_objectives(X, Y, rank):
    objectives = []
    for y in Y.T:
        model = CPRegressor(rank, verbose=0, random_state=0).fit(X, y)
        loss = np.sum((y - model.predict(X)) ** 2)
        objectives.append(loss + penalty_of(model.cp_weight_[1], "factor"))
    return np.array(objectives)


def row(name, make, rank, target):
    X, Y = make()[:2]
    X, Y = X - X.mean(axis=0), (Y - Y.mean(axis=0)).reshape(len(Y), -1)
    ours, model = timed(lambda: TensorRidge(rank, alpha=1.0, penalty="factor").fit(X, Y))
    theirs, objectives = timed(lambda: tensorly_objectives(X, Y, rank), 3 if X.size < 1e5 else 1)
    excess = np.mean(model.objective_ / objectives) - 1
    met = theirs / ours >= target and excess <= 1e-3
    times = seconds(ours), seconds(theirs), f"{theirs / ours:.1f}×"
    return name, rank, *times, f"{excess:+.2%}", model.n_passes_, f"{target}×, {verdict(met)}"


if __name__ == "__main__":
    wanted = tuple(sys.argv[1:]) or ""
    table(
        ["Workload", "Rank", "Ours", "TensorLy", "Faster by", "Objective", "Passes", "Target"],
        (row(*workload) for workload in WORKLOADS if workload[0].startswith(wanted)),
    )
