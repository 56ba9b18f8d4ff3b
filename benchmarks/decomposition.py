"""Tucker in memory beside pyttb and TensorLy, and the subspace classifier's accuracy.

python -m benchmarks.decomposition [targets] [shapes] [classifier]
"""

import sys
import tracemalloc

import numpy as np
import pyttb
from PIL import Image
from tensorly.decomposition import tucker
from tensorly.tenalg import multi_mode_dot

from benchmarks.harness import data_dir, seconds, table, timed, verdict
from tensorflow_free_tl import SubspaceClassifier, Tucker


def orl():
    """Return the faces as (400, 112, 92), ten for each person in turn."""
    files = [data_dir() / f"orl/s{s}/{i}.pgm" for s in range(1, 41) for i in range(1, 11)]
    return np.stack([np.asarray(Image.open(file)) for file in files])


def synthetic(shape, rank, dtype="float64"):
    """A tensor of twice the rank with a decaying spectrum, plus 10% noise."""
    rng = np.random.default_rng(0)
    sizes = [min(n, 2 * r) for n, r in zip(shape, rank, strict=True)]
    factors = [
        rng.normal(size=(n, s)) / np.arange(1, s + 1) for n, s in zip(shape, sizes, strict=True)
    ]
    X = multi_mode_dot(rng.normal(size=sizes), factors)
    X = X / X.std() + 0.1 * rng.normal(size=shape)
    if dtype == "uint8":
        X = (128 + 30 * X).clip(0, 255)
    return np.ascontiguousarray(X, dtype)


def error_of(X, core, factors):
    return np.linalg.norm(X - multi_mode_dot(core, factors)) / np.linalg.norm(X.astype(float))


def run_pyttb(X, rank, repeat):
    tensor = pyttb.tensor(X.astype(float))
    np.random.seed(0)  # noqa: NPY002
    time, (result, _, _) = timed(lambda: pyttb.tucker_als(tensor, list(rank), printitn=0), repeat)
    return time, error_of(X, result.core.data, result.factor_matrices)


def run_tensorly(X, rank, **options):
    floats = X if X.dtype.kind == "f" else X.astype(float)
    time, result = timed(lambda: tucker(floats, list(rank), random_state=0, **options), 1)
    return time, error_of(X, *result)


def run_ours(X, rank):
    time, model = timed(lambda: Tucker(rank).fit(X))
    return time, error_of(X, model.core_, model.factors_)


def extra_memory(X, rank):
    tracemalloc.start()
    Tucker(rank).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / X.nbytes


def describe(X, rank):
    return f"{'×'.join(map(str, X.shape))} {X.dtype} to {'×'.join(map(str, rank))}"


def compared(ours, peer, speedup):
    ratio, excess = peer[0] / ours[0], ours[1] / peer[1] - 1
    met = verdict(ratio >= speedup and excess <= 0.001)
    return f"{seconds(peer[0])}: {ratio:.1f}× as long; our error {excess:+.3%}; {met}"


def target_rows():
    faces = np.ascontiguousarray(orl().transpose(1, 2, 0), float)
    cases = [("ORL", faces, (17, 17, 40))]
    for shape, rank in [((48, 48, 48, 48), (8, 8, 8, 8)), ((30, 30, 5000), (6, 6, 12))]:
        cases.append(("synthetic", synthetic(shape, rank), rank))
    for name, X, rank in cases:
        ours, memory = run_ours(X, rank), extra_memory(X, rank)
        yield (
            f"{name} {describe(X, rank)}",
            f"{seconds(ours[0])}, error {ours[1]:.5f}",
            compared(ours, run_pyttb(X, rank, 3), 3),
            compared(ours, run_tensorly(X, rank), 20),
            compared(ours, run_tensorly(X, rank, svd="randomized_svd"), 1),
            f"{memory:.2f}; {verdict(memory < 1)}",
        )


def shape_rows():
    for shape, rank, dtype in [
        ((1500, 1000), (20, 20), "float64"),
        ((20, 15, 10), (4, 4, 4), "float64"),
        ((150, 150, 150), (50, 50, 50), "float64"),
        ((3000, 28, 28), (20, 10, 10), "uint8"),
        ((40, 2500, 20), (5, 10, 5), "float32"),
        ((200, 200, 3, 30), (20, 20, 2, 5), "float32"),
        ((18, 18, 18, 18, 18), (4, 4, 4, 4, 4), "float64"),
        ((3, 3, 200000), (2, 2, 3), "float64"),
    ]:
        X = synthetic(shape, rank, dtype)
        ours = run_ours(X, rank)
        # pyttb forms a square matrix of each mode's size.
        fits = max(shape) < 10000
        yield (
            f"synthetic {describe(X, rank)}",
            seconds(ours[0]),
            compared(ours, run_pyttb(X, rank, 1), 1) if fits else "needs 320 GB",
            compared(ours, run_tensorly(X, rank, svd="randomized_svd"), 1),
        )


def classifier_rows():
    faces, people = orl(), np.repeat(np.arange(40), 10)
    for name, model, target in [
        ("the paper's (17, 17, 1)", SubspaceClassifier((17, 17), 1), None),
        ("defaults", SubspaceClassifier(), 0.955),
    ]:
        scores, times = [], []
        for seed in range(10):
            train = np.random.default_rng(seed).permuted(
                np.tile(np.arange(10) < 5, (40, 1)), axis=1
            )
            train = train.ravel()
            times.append(timed(lambda m=model, t=train: m.fit(faces[t], people[t]), 1)[0])
            scores.append(model.score(faces[~train], people[~train]))
        goal = f"{target:.1%}: {verdict(np.mean(scores) >= target)}" if target else ""
        accuracy = f"{np.mean(scores):.2%} (sd {np.std(scores):.1%})"
        yield "ORL, 10 random 5/5 splits", name, accuracy, seconds(np.mean(times)), goal
    usps = np.load(data_dir() / "usps.npz")
    time, model = timed(lambda: SubspaceClassifier().fit(usps["X_train"], usps["y_train"]), 1)
    score = model.score(usps["X_test"], usps["y_test"])
    chosen = f"defaults, which chose {model.rank_} and {model.n_basis_}"
    yield (
        "USPS, its own split",
        chosen,
        f"{score:.2%}",
        seconds(time),
        f"94%: {verdict(score >= 0.94)}",
    )


def main(parts):
    if "targets" in parts:
        peers = ["pyttb (target 3×)", "TensorLy (target 20×)", "TensorLy, randomized"]
        table(["Tensor", "Ours", *peers, "Extra memory / tensor"], target_rows())
    if "shapes" in parts:
        table(["Tensor", "Ours", "pyttb", "TensorLy, randomized"], shape_rows())
    if "classifier" in parts:
        table(["Data", "Settings", "Accuracy", "Fit", "Target"], classifier_rows())


if __name__ == "__main__":
    main(sys.argv[1:] or ["targets", "shapes", "classifier"])
