"""Unusual shapes and types in memory, each beside the usual other way to do the job."""

import warnings

import numpy as np
import pyttb
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.svm import SVR
from tensorly.decomposition import partial_tucker
from tensorly.regression import CPRegressor

import tensorflow_free_tl as tftl
from benchmarks.harness import seconds, table, timed, verdict
from tests.problems import planted


def problem(n, shape, rank=2, outputs=1, dtype="float64"):
    X, y, _ = planted(n, shape, rank, correlation=0.5 * (max(shape) < 500))
    X = (np.clip(30 * X + 128, 0, 255) if dtype == "uint8" else X).astype(dtype)
    noise = np.random.default_rng(1).normal(scale=0.1, size=(n, outputs))
    return X, y[:, None] + noise


def cp_fit(n, shape, rank, last=False, **options):
    X, Y = problem(n, shape, min(rank, 3), **options)
    data = np.ascontiguousarray(np.moveaxis(X, 0, -1)) if last else X
    ours = tftl.TensorRidge(rank, alpha=1.0, penalty="factor", sample_dim=-1 if last else None)
    some = Y.T[:3]

    def theirs():
        centred = X - X.mean(axis=0)
        return [CPRegressor(rank, verbose=0, random_state=0).fit(centred, y) for y in some]

    return "TensorLy", lambda: ours.fit(data, Y), theirs, Y.shape[1] / len(some)


def cp_predict(n, shape, **options):
    X, Y = problem(n, shape, **options)
    ours = tftl.TensorRidge(2).fit(X[:300], Y[:300, 0])
    theirs = CPRegressor(2, verbose=0, n_iter_max=1).fit(X[:300].astype(float), Y[:300, 0])
    theirs.weight_tensor_ = theirs.weight_tensor_.astype(np.result_type(X.dtype, "float32"))
    return "TensorLy", lambda: ours.predict(X), lambda: theirs.predict(X), 1


def vector_fit(ours, theirs, n, cells, **options):
    X, Y = problem(n, (cells,), **options)
    y = Y.squeeze()
    return type(theirs).__name__, lambda: ours.fit(X, y), lambda: theirs.fit(X, y), 1


def ridge(*size, **options):
    return vector_fit(tftl.TensorRidge("full", alpha=1.0), Ridge(), *size, **options)


def low_rank(shape, rank, dtype="float64"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=rank)
    for size, r in zip(shape, rank, strict=True):
        X = np.tensordot(X, rng.normal(size=(r, size)), (0, 0))
    X = X / X.std() + 0.1 * rng.normal(size=shape)
    return (np.clip(30 * X + 128, 0, 255) if dtype == "uint8" else X).astype(dtype)


def tucker(shape, rank, dtype="float64"):
    X = low_rank(shape, rank, dtype)

    def theirs():
        # pyttb forms the Gram matrix of every mode but the first, so the longest goes there.
        order = np.argsort(shape)[::-1]
        tensor = pyttb.tensor(X.transpose(order).astype(float))
        return pyttb.tucker_als(tensor, np.array(rank)[order], printitn=0)

    return "pyttb", lambda: tftl.Tucker(rank).fit(X), theirs, 1


def pca(n, cells, rank):
    X = low_rank((n, cells), (rank, rank))
    return "PCA", lambda: tftl.MPCA((rank,)).fit_transform(X), lambda: PCA(rank).fit_transform(X), 1


def mpca(n, shape, rank):
    X = low_rank((n, *shape), (20, *rank))

    def theirs():
        return partial_tucker(X - X.mean(axis=0), rank, range(1, X.ndim))

    return "TensorLy", lambda: tftl.MPCA(rank).fit_transform(X), theirs, 1


def subspace(n, shape, rank, n_basis, n_classes):
    X, labels = low_rank((n, *shape), (20, *rank)), np.arange(n) % n_classes
    ours = tftl.SubspaceClassifier(rank, n_basis)

    def theirs():
        tensors = (pyttb.tensor(X[labels == label]) for label in range(n_classes))
        return [pyttb.tucker_als(tensor, [n_basis, *rank], printitn=0) for tensor in tensors]

    return "pyttb by class", lambda: ours.fit(X, labels), theirs, 1


def local(n, shape, n_clusters):
    X, Y = problem(n, shape, outputs=3)
    flat, ours = X.reshape(n, -1), tftl.LocalRegressor(tftl.TensorRidge(2), n_clusters)

    def theirs():
        labels = KMeans(n_clusters, n_init=3).fit_predict(Y)
        RandomForestClassifier(n_jobs=-1).fit(flat, labels)
        for rows in labels == np.arange(n_clusters)[:, None]:
            for y in Y[rows].T:
                CPRegressor(2, verbose=0).fit(X[rows] - X[rows].mean(axis=0), y - y.mean())

    return "scikit-learn and TensorLy", lambda: ours.fit(X, Y), theirs, 1


ALPHAS = np.geomspace(0.01, 1e4, 10)
CASES = {
    "CP fit, 300×20×15, rank 3": lambda: cp_fit(300, (20, 15), 3),
    "CP fit, 500×4×3×3×3×2, rank 2": lambda: cp_fit(500, (4, 3, 3, 3, 2), 2),
    "CP fit, 200×1500×3, rank 1": lambda: cp_fit(200, (1500, 3), 1),
    "CP fit, 1500×25×25, rank 20": lambda: cp_fit(1500, (25, 25), 20),
    "CP fit, 500×6×5, 2,000 outputs": lambda: cp_fit(500, (6, 5), 2, outputs=2000),
    "CP fit, 3000×40×50 float32": lambda: cp_fit(3000, (40, 50), 2, dtype="float32"),
    "CP fit, 3000×28×28 uint8": lambda: cp_fit(3000, (28, 28), 2, dtype="uint8"),
    "CP fit, 12×10×8×2000, samples last": lambda: cp_fit(2000, (12, 10, 8), 2, last=True),
    "CP predict, 300×8×6": lambda: cp_predict(300, (8, 6)),
    "CP predict, 50000×20×20 float32": lambda: cp_predict(50_000, (20, 20), dtype="float32"),
    "CP predict, 50000×28×28 uint8": lambda: cp_predict(50_000, (28, 28), dtype="uint8"),
    "Full rank, 100×10": lambda: ridge(100, 10),
    "Full rank, 100000×150": lambda: ridge(100_000, 150),
    "Full rank, 5000×2000 float32": lambda: ridge(5000, 2000, dtype="float32"),
    "Full rank, 600×20000": lambda: ridge(600, 20_000),
    "Full rank, 2000×300, 2,000 outputs": lambda: ridge(2000, 300, outputs=2000),
    "Full rank search, 5000×400, 20 outputs": lambda: vector_fit(
        tftl.TensorRidgeCV(["full"], alphas=ALPHAS), RidgeCV(ALPHAS, cv=5), 5000, 400, outputs=20
    ),
    "Linear SVR, 2000×60": lambda: vector_fit(
        tftl.TensorSVR("full", C=1.0, epsilon=0.1), SVR(kernel="linear"), 2000, 60
    ),
    "Linear SVR, 400×5000": lambda: vector_fit(
        tftl.TensorSVR("full", C=1.0, epsilon=0.1), SVR(kernel="linear"), 400, 5000
    ),
    "Tucker, 20×15×10": lambda: tucker((20, 15, 10), (3, 3, 3)),
    "Tucker, 2000×1500, rank 20": lambda: tucker((2000, 1500), (20, 20)),
    "Tucker, 30×20×18×16×12 float32": lambda: tucker((30, 20, 18, 16, 12), (4,) * 5, "float32"),
    "Tucker, 8×3000×40 uint8": lambda: tucker((8, 3000, 40), (3, 10, 5), "uint8"),
    "PCA, 20000×300, rank 10": lambda: pca(20_000, 300, 10),
    "PCA, 500×20000, rank 10": lambda: pca(500, 20_000, 10),
    "MPCA, 3000×30×24, ranks 6×5": lambda: mpca(3000, (30, 24), (6, 5)),
    "Classifier, 3000×20×18, 15 classes": lambda: subspace(3000, (20, 18), (8, 8), 10, 15),
    "Local, 3000×12×9, 4 clusters": lambda: local(3000, (12, 9), 4),
}


def row(name):
    peer, ours, theirs, scale = CASES[name]()
    mine, other = timed(ours, 5, 1)[0], scale * timed(theirs, 5, 1)[0]
    return name, seconds(mine), peer, seconds(other), f"{other / mine:.2f}×", verdict(mine <= other)


def main():
    warnings.filterwarnings("ignore", module="pyttb")
    table(["Case", "Ours", "Peer", "Its time", "Faster by", "Not slower"], map(row, CASES))
