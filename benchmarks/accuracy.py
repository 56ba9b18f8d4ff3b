"""TensorRidgeCV at its defaults beside scikit-learn's RidgeCV, by nested validation on real data.

Each figure is the RMSE over all held-out samples and outputs.
"""

import sys
from collections import Counter

import numpy as np
import xarray as xr
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, PredefinedSplit

from benchmarks.harness import data_dir, seconds, table, timed, verdict
from benchmarks.problems import read
from tensorflow_free_tl import TensorRidgeCV


def contiguous(n, k):
    return list(KFold(k).split(np.empty(n)))


def sugar(column):
    data = np.load(data_dir() / "sugar.npz")
    return data["X"], data["y"][:, column], contiguous(len(data["y"]), 4)


def humaneva():
    data = read("humaneva", "humaneva-rendered")
    folds = PredefinedSplit(np.where(data.split == "test", 0, -1)).split()
    return data.x.values, data.y.values.reshape(-1, 57), list(folds)


def pointing():
    data = read("pointing04", "pointing04", kind="lbp", sqrt=True)
    return (
        data.x.values,
        data.y.values,
        list(PredefinedSplit(data.series.values.astype(int)).split()),
    )


def ostia():
    sst = xr.load_dataset(data_dir() / "climate/ostia_monthly.nc").surface_temperature
    soi = xr.load_dataset(data_dir() / "climate/SOI_Darwin.nc").SOI_Darwin
    months = sst.indexes["time"].to_period("M").to_timestamp()
    return sst.values, soi.sel(time=months).values, contiguous(len(months), 4)


def a1b():
    air = xr.load_dataset(data_dir() / "climate/A1B_north_america.nc").air_temperature.values
    return air[:-1], air[1:].mean(axis=(1, 2)), contiguous(len(air) - 1, 4)


def ages():
    files = sorted((data_dir() / "fgnet-landmarks").glob("*.pts"))
    points = np.stack([np.loadtxt(file, skiprows=3, max_rows=68) for file in files])
    points -= points.mean(axis=1, keepdims=True)
    points /= points.std(axis=(1, 2), keepdims=True)
    person, age = np.array([(int(file.name[:3]), int(file.name[4:6])) for file in files]).T
    return points, age, list(PredefinedSplit(person % 4).split())


SETS = {
    "Sugar, ash; 4 contiguous folds": (lambda: sugar(2), 1.0),
    "Sugar, colour; 4 contiguous folds": (lambda: sugar(1), 1.02),
    "Darwin SOI from OSTIA; 4 contiguous folds": (ostia, 1.02),
    "A1B, next year's mean; 4 contiguous folds": (a1b, 1.02),
    "FG-NET age from landmarks; 4 folds by person": (ages, 1.02),
    "Rendered HumanEva; first halves held out": (humaneva, 1.02),
    "Pointing'04 LBP; 2 folds by series": (pointing, 1.02),
}


def row(name):
    make, limit = SETS[name]
    X, y, folds = make()
    flat = np.nan_to_num(X.reshape(len(X), -1).astype(float))
    ours, theirs, ranks, spent = [], [], Counter(), 0.0
    for train, test in folds:
        time, model = timed(lambda train=train: TensorRidgeCV().fit(X[train], y[train]), 1)
        alphas = flat[train].var(axis=0).sum() * np.geomspace(1e-6, 1e4, 41)
        peer = RidgeCV(alphas, alpha_per_target=y.ndim > 1).fit(flat[train], y[train])
        ours.append(model.predict(X[test]) - y[test])
        theirs.append(peer.predict(flat[test]) - y[test])
        ranks.update("full" if rank < 0 else str(rank) for rank in np.ravel(model.rank_))
        spent += time / len(folds)
    ours, theirs = (np.sqrt(np.mean(np.concatenate(errors) ** 2)) for errors in (ours, theirs))
    usual, change = ranks.most_common(1)[0][0], f"{ours / theirs - 1:+.1%}"
    return (
        name,
        f"{ours:.4g}",
        f"{theirs:.4g}",
        change,
        usual,
        seconds(spent),
        verdict(ours <= limit * theirs),
    )


if __name__ == "__main__":
    names = [name for name in SETS if name.startswith(tuple(sys.argv[1:]) or "")]
    table(
        ["Data", "Ours", "RidgeCV", "Change", "Usual rank", "One search", "Target"], map(row, names)
    )
