"""Tucker of a synthetic 8 GB store on two workers of 1 GB each, beside the nearest peers.

python -m benchmarks.decomposition_scale [tall] [cube] [peers]
"""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import xarray as xr

from benchmarks.harness import scratch_dir, seconds, table, timed, verdict
from tensorflow_free_tl import Tucker, open_store, write_store
from tensorflow_free_tl.algebra.modes import expand
from tensorflow_free_tl.blocks.opening import open_blocks
from tensorflow_free_tl.cluster.connect import connect

SHAPES = {"tall": (122112, 128, 128), "cube": (2000, 1000, 1000)}
RANK = (10, 10, 10)
PATIENCE = 60


def chunk_of(core, factors, rows, block_id):
    start = block_id[0] * rows
    signal = expand(core, [factors[0][start : start + rows], *factors[1:]])
    # Uniform noise is several times quicker to draw than Gaussian.
    return signal + np.random.default_rng(block_id[0]).random(signal.shape, "float32") - 0.5


def store(name):
    """A tensor of rank (10, 10, 10) with a decaying spectrum and unit variance, plus 29% noise."""
    shape, path = SHAPES[name], scratch_dir() / f"decomposition-{name}-8GB.zarr"
    if not path.exists():
        rng, rows = np.random.default_rng(0), 2**22 // (shape[1] * shape[2])
        scales = 0.85 ** np.arange(10)
        factors = [rng.normal(size=(n, 10)) * scales / np.linalg.norm(scales) for n in shape]
        make = partial(chunk_of, rng.normal(size=RANK).astype("float32"), factors, rows)
        chunks = da.core.normalize_chunks((rows, -1, -1), shape)
        x = da.map_blocks(make, chunks=chunks, meta=np.empty((0, 0, 0), "float32"))
        write_store(xr.Dataset({"x": (("time", "lat", "lon"), x)}), path)
    return open_store(path).x


def touch(block):
    return block.values.shape[0]


def our_row(name):
    x = store(name)
    with connect(workers=2, memory_limit="1GB") as client:
        workers = client.run(os.getpid)
        corner = x.data.map_blocks(lambda block: block[:1, :1, :1].copy(), chunks=(1, 1, 1))
        fastest = timed(lambda: open_blocks(x.data).sum(touch), 2)[0]
        plain = timed(corner.compute, 1)[0]
        ours(x[:16])  # the workers import the solver
        time, model = timed(lambda: Tucker(RANK).fit(x), 1)
        converged = Tucker(RANK, max_iter=10, tol=1e-6).fit(x)
        if client.run(os.getpid) != workers:
            raise RuntimeError("A worker was restarted.")
    excess = model.relative_error_ / converged.relative_error_ - 1
    return (
        "×".join(map(str, x.shape)),
        seconds(time),
        f"{model.n_passes_}; {verdict(model.n_passes_ <= 3)}",
        f"{excess:+.4%} on {converged.relative_error_:.4f}; {verdict(excess <= 0.01)}",
        f"{time / plain:.1f}× {seconds(plain)}; {verdict(time <= 5 * plain)}",
        f"{time / fastest:.1f}× {seconds(fastest)}; {verdict(time <= 5 * fastest)}",
    )


def ours(x):
    return Tucker((RANK[0], None, None)).fit(x).singular_values_["time"].values


def svd_compressed(x):
    matrix = x.data.reshape(len(x), -1)
    return dask.compute(*da.linalg.svd_compressed(matrix, RANK[0], seed=0))[1]


def eofs(x):
    import xeofs

    x = x.assign_coords({dim: np.arange(size) for dim, size in x.sizes.items()})
    model = xeofs.single.EOF(RANK[0], center=False, check_nans=False, random_state=0)
    return model.fit(x, "time").singular_values().values


def peer_rows():
    """Each finds ten components over time. A peer that fails or runs out of time is reported so."""
    x = store("tall")
    for name, function in [("Tucker", ours), ("svd_compressed", svd_compressed), ("xeofs", eofs)]:
        with connect(workers=2, memory_limit="1GB") as client, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ours(x[:512])  # so that nobody is charged for the workers' imports
            with ThreadPoolExecutor(1) as pool:
                job = pool.submit(timed, partial(function, x), 1)
                try:
                    time, values = job.result(PATIENCE)
                    yield name, seconds(time), f"{np.linalg.norm(values):.1f}"
                except TimeoutError:
                    client.close()
                    yield name, f"stopped after {PATIENCE} s", ""
                except Exception as error:
                    yield name, f"failed: {type(error).__name__}", ""


if __name__ == "__main__":
    parts = sys.argv[1:] or [*SHAPES, "peers"]
    if names := [name for name in SHAPES if name in parts]:
        header = ["Store", "Fit", "Passes", "Error above converged HOOI", "Against Dask's read"]
        table([*header, "Against our own read"], map(our_row, names))
    if "peers" in parts:
        table(["Truncated SVD by", "Time", "Norm of the singular values"], peer_rows())
