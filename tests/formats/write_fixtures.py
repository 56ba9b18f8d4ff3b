"""Writes the fixtures of a new format version: python -m tests.formats.write_fixtures VERSION.

Those of a released version are never written again.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import tensorflow_free_tl as tftl


def synthetic():
    """Return data that needs no random generator, whose stream could change between releases."""
    x = np.sin(np.arange(60 * 4 * 3.0) ** 2).reshape(60, 4, 3)
    y = np.column_stack([x[:, 1].sum(axis=1), x[:, :, 2].sum(axis=1)]) + 0.1 * x[::-1, 3, :2]
    x[:, 0, 0] = np.nan
    kinds = np.where(y[:, 0] > 0, "high", "low").astype(object)
    return xr.Dataset(
        {
            "x": (("time", "lat", "lon"), x),
            "y": (("time", "station"), y, {"units": "mm"}),
            "kind": ("time", kinds),
        },
        {
            "time": pd.date_range("2000-01-01", periods=60),
            "lat": np.arange(4) / 2,
            "station": np.array(["a", "é"], object),
        },
        {"title": "synthetic"},
    )


MODELS = [
    tftl.TensorRidge(2),
    tftl.TensorSVR(2),
    tftl.TensorRidgeCV([1, "full"], alphas=[0.1, 1], cv=2),
    tftl.TensorSVRCV([1], Cs=[0.1, 1], cv=2),
    tftl.LocalRegressor(tftl.TensorRidge(1), 2),
    tftl.Tucker({"time": 5, "lat": 3}),
    tftl.MPCA((2, 2)),
    tftl.SubspaceClassifier((3, 2), 3),
]


def applied(model, x):
    if isinstance(model, tftl.Tucker):
        return model.reconstruct()
    if isinstance(model, tftl.SubspaceClassifier):
        return model.residuals(x)
    return model.transform(x) if isinstance(model, tftl.MPCA) else model.predict(x)


def write(folder):
    data = synthetic()
    tftl.write_store(data, folder / "store.zarr", chunk_bytes=2000)
    for model in MODELS:
        name = type(model).__name__
        model.fit(data.x, data.kind if name == "SubspaceClassifier" else data.y)
        model.save(folder / f"{name}.zarr")
        np.save(folder / f"{name}.npy", applied(model, data.x).values)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(Path(__file__).with_name(f"version-{sys.argv[1]}"), "zip", scratch)
