"""The regression benchmarks' data: real sets, and large synthetic stores."""

import dask.array as da
import numpy as np
import xarray as xr

from benchmarks.harness import data_dir, scratch_dir
from tensorflow_free_tl import open_store, write_store
from tensorflow_free_tl.flows.ingest import IngestSettings
from tensorflow_free_tl.flows.preprocessing import FeatureSettings, add_features
from tensorflow_free_tl.flows.sources import open_source
from tests.problems import planted


def read(kind, folder, /, **features):
    """Load one of the real sets, as features if any are asked for."""
    dataset = open_source(IngestSettings(kind=kind, source=data_dir() / folder))
    return (add_features(dataset, FeatureSettings(**features)) if features else dataset).load()


def humaneva():
    """The rendered HumanEva set, camera 1: X of (8556, 6, 5, 9) and Y of (8556, 57)."""
    dataset = read("humaneva", "humaneva-rendered")
    return dataset.x.values.astype(float), dataset.y.values.reshape(-1, 57).astype(float)


def large_store(shape, gigabytes=8):
    """Open a synthetic float32 store with a planted rank-3 signal, writing it if need be."""
    path = scratch_dir() / f"regression-{'x'.join(map(str, shape))}-{gigabytes}GB.zarr"
    if not path.exists():
        cells = int(np.prod(shape))
        n, rows = int(gigabytes * 1e9) // (4 * cells), 2**22 // cells
        random = da.random.default_rng(0)
        x = random.standard_normal((n, *shape), dtype="float32", chunks=(rows, *shape))
        # Neighbours along the first mode are correlated, and the mean is not zero.
        x = x.map_blocks(lambda block: block + 0.7 * np.roll(block, 1, axis=1) + 2, dtype="float32")
        weights = planted(100, shape, 3)[2].astype("float32").ravel()
        y = x.map_blocks(
            lambda block: block.reshape(len(block), -1) @ weights,
            drop_axis=(1, 2, 3),
            dtype="float32",
        ).compute()
        y += 0.3 * np.random.default_rng(1).standard_normal(n, dtype="float32")
        write_store(xr.Dataset({"x": (("sample", "a", "b", "c"), x), "y": ("sample", y)}), path)
    dataset = open_store(path)
    return dataset.x, dataset.y.values
