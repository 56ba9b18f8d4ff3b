"""TensorSVR beside the paper's recipe: Algorithm 1, 20 sweeps, scikit-learn for each subproblem."""

import sys
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVR, LinearSVR

from benchmarks.harness import seconds, table, timed, verdict
from benchmarks.problems import humaneva
from tensorflow_free_tl import TensorSVR
from tests.problems import mode_design, penalty_of, planted, tensor_of

RANK, C, EPSILON = 4, 1.0, 0.1
SOLVERS = {"liblinear": partial(LinearSVR, random_state=0), "libsvm": partial(SVR, kernel="linear")}


def recipe(X, y, solver):
    """Return the objective reached under the factor penalty, whose subproblems are plain SVR."""
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(size, RANK)) / np.sqrt(size) for size in X.shape[1:]]
    for _ in range(20):
        for mode in range(len(factors)):
            design = mode_design(X, factors, mode).reshape(len(X), -1)
            model = SOLVERS[solver](C=C, epsilon=EPSILON).fit(design, y)
            factors[mode] = model.coef_.reshape(-1, RANK)
    residual = y - np.tensordot(X, tensor_of(factors), X.ndim - 1) - model.intercept_
    return C * np.maximum(np.abs(residual) - EPSILON, 0).sum() + penalty_of(factors, "factor") / 2


def row(name, X, Y, solver, target=None, every=1):
    """The recipe runs on every `every`-th output, and its time is scaled up to all of them."""
    Y = Y.reshape(len(Y), -1)
    ours, model = timed(lambda: TensorSVR(RANK, C=C, epsilon=EPSILON, penalty="factor").fit(X, Y))
    theirs, objectives = timed(lambda: [recipe(X, y, solver) for y in Y.T[::every]], 1)
    theirs *= Y.shape[1] / len(objectives)
    excess = np.mean(model.objective_[::every] / objectives) - 1
    goal = f"{target}×, {verdict(theirs / ours >= target and excess <= 0)}" if target else "none"
    return (
        name,
        solver,
        seconds(ours),
        seconds(theirs),
        f"{theirs / ours:.0f}×",
        f"{excess:+.2%}",
        goal,
    )


def targets():
    for n, solver, target in [
        (1000, "libsvm", 300),
        (5000, "liblinear", 50),
        (20000, "liblinear", 50),
    ]:
        yield row(f"Synthetic {n}×6×5×9", *planted(n, (6, 5, 9), RANK)[:2], solver, target)


def outputs():
    X, Y = humaneva()
    X, Y = (X - X.mean(axis=0)) / X.std(), (Y - Y.mean(axis=0)) / Y.std(axis=0)
    yield row("Rendered HumanEva, 57 outputs (recipe timed on 2)", X, Y, "liblinear", every=29)


def wide():
    yield row("Synthetic 1400×944×4×8", *planted(1400, (944, 4, 8), RANK)[:2], "liblinear")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Liblinear failed", ConvergenceWarning)
    parts = [f for f in (targets, outputs, wide) if f.__name__ in sys.argv or not sys.argv[1:]]
    table(
        ["Workload", "Recipe on", "Ours", "Recipe", "Faster by", "Objective", "Target"],
        (found for part in parts for found in part()),
    )
