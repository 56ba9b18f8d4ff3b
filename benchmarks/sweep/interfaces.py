"""Each estimator through each Python interface, on one small and one large input."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from sklearn.base import clone, is_classifier

import tensorflow_free_tl as tftl
from benchmarks.harness import seconds, table, timed
from tensorflow_free_tl.cluster.connect import connect
from tests.problems import planted

MODELS = [
    tftl.TensorRidge(3),
    tftl.TensorSVR(3),
    tftl.TensorRidgeCV([1, 3, "full"], cv=3),
    tftl.TensorSVRCV([3], Cs=[0.1, 10], cv=2),
    tftl.LocalRegressor(tftl.TensorRidge(3), 3),
    tftl.Tucker((None, 4, 4, 3)),
    tftl.MPCA((4, 4, 3)),
    tftl.SubspaceClassifier(),
]
INTERFACES = {
    "NumPy": lambda X: X,
    "xarray": lambda X: xr.DataArray(
        X, {dim: np.arange(n) for dim, n in zip("nabc", X.shape, strict=True)}
    ),
    "Dask": lambda X: da.from_array(X, (len(X) // 4, -1, -1, -1)),
    "Tiny chunks": lambda X: da.from_array(X, (20, -1, -1, -1)),
    "Split cells": lambda X: da.from_array(X, (len(X) // 2, 4, 5, -1)),
}
CLUSTER = "Store, cluster"


@contextmanager
def through(name, X):
    if name != CLUSTER:
        yield INTERFACES[name](X)
        return
    with tempfile.TemporaryDirectory() as folder:
        x = INTERFACES["xarray"](X).chunk(n=len(X) // 4)
        tftl.write_store(x.to_dataset(name="x"), Path(folder, "data.zarr"))
        with connect(workers=2):
            yield tftl.open_store(Path(folder, "data.zarr")).x


def applied(model, X):
    if isinstance(model, tftl.Tucker):
        return np.asarray(model.reconstruct())
    return np.asarray(model.transform(X) if isinstance(model, tftl.MPCA) else model.predict(X))


def measured(name, X, y):
    """Return each model's times to fit and to apply, through one interface."""
    times = []
    with through(name, X) as data:
        for model in map(clone, MODELS):
            targets = np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else y
            fit = timed(lambda model=model, targets=targets: model.fit(data, targets), 3, 5)[0]
            times += [fit, timed(lambda model=model: applied(model, data), 5, 2)[0]]
    return times


def saving(X, y):
    for model in map(clone, MODELS):
        model.fit(X, np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else y)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            save = timed(lambda model=model, path=path: model.save(path), 1)[0]
            load = timed(lambda path=path: tftl.load(path), 1)[0]
        yield type(model).__name__, seconds(save), seconds(load)


def main():
    steps = [f"{type(model).__name__} {step}" for model in MODELS for step in ("fit", "apply")]
    for n in (400, 12_000):
        X, y, _ = planted(n, (12, 10, 7), 3, correlation=0.5)
        X = X.astype("float32")
        floor = timed(lambda X=X: X.reshape(len(X), -1) @ X[0].ravel())[0]
        columns = [measured(name, X, y) for name in (*INTERFACES, CLUSTER)]
        title = f"{n}×12×10×7 float32; one product takes {seconds(floor)}"
        table(
            [title, *INTERFACES, CLUSTER, "xarray / NumPy"],
            (
                (step, *map(seconds, times), f"{times[1] / times[0]:.2f}×")
                for step, *times in zip(steps, *columns, strict=True)
            ),
        )
    table(["Model", "Save", "Load"], saving(X[:2000], y[:2000]))
