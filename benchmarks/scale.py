"""Synthetic 8 GB stores on workers of 1 GB each, and the costs that grow with a store."""

import os
import tracemalloc

import dask.array as da

from benchmarks.harness import seconds, table, timed, verdict
from benchmarks.problems import large_store
from tensorflow_free_tl import TensorRidge, TensorSVR
from tensorflow_free_tl.blocks.opening import open_blocks
from tensorflow_free_tl.cluster.connect import connect


def touch(block):
    return block.values.shape[0]


def fit(client, model, x, y):
    workers = client.run(os.getpid)
    time, _ = timed(lambda: model.fit(x, y), 2, 15)
    if client.run(os.getpid) != workers:
        raise RuntimeError("A worker was restarted.")
    return time


def store_rows(shape):
    x, y = large_store(shape)
    name, ridge, svr = "×".join(map(str, x.shape)), TensorRidge(3), TensorSVR(3)
    with connect(workers=1, memory_limit="1GB") as client:
        # Reading first brings the store into the page cache, as it is for every later timing.
        for _ in range(2):
            open_blocks(x.data).sum(touch)
        fit(client, ridge, x[:2000], y[:2000])
        alone = fit(client, ridge, x, y)
    with connect(workers=2, memory_limit="1GB") as client:
        # The faster of two ways to do nothing but read: a task a chunk, and our own pieces.
        corner = x.data.map_blocks(lambda block: block[:1, :1, :1, :1].copy(), chunks=(1, 1, 1, 1))
        plain = timed(corner.compute, 2)[0]
        read = min(plain, timed(lambda: open_blocks(x.data).sum(touch), 2)[0])
        fit(client, ridge, x[:2000], y[:2000])
        for model in (ridge, svr):
            time = fit(client, model, x, y)
            each = time / model.n_passes_
            gain = f"{alone / time:.2f}×" if model is ridge else ""
            costs = seconds(plain), seconds(read), f"{each / read:.2f}×", gain
            yield name, type(model).__name__, seconds(time), model.n_passes_, *costs


def overheads():
    x, y = large_store((64, 64, 8))
    with connect(workers=2, memory_limit="1GB") as client:
        whole = fit(client, model := TensorRidge(3), x, y) / model.n_passes_
        # Chunks that cost nothing to make leave only the cost of scheduling them.
        empty = da.zeros((2000 * 8, 4), chunks=(8, 4))
        idle = timed(lambda: open_blocks(empty).sum(touch))[0]
        share = f"{idle / whole:.1%} of a pass"
        yield (
            "Scheduling 2,000 chunks",
            seconds(idle),
            f"{share}; under 20%, {verdict(idle < 0.2 * whole)}",
        )
        peaks = []
        for n in (len(y) // 10, len(y)):
            tracemalloc.start()
            model.fit(x[:n], y[:n])
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        sizes = " and ".join(f"{peak / 1e6:.0f} MB" for peak in peaks)
        yield "Driver's peak at 0.8 and 8 GB", sizes, f"flat, {verdict(peaks[1] < 1.5 * peaks[0])}"


if __name__ == "__main__":
    table(
        [
            "Store",
            "Model",
            "Fit",
            "Passes",
            "Dask's read",
            "Fastest read",
            "Pass / read",
            "2 workers / 1",
        ],
        (row for shape in [(6, 5, 9), (64, 64, 8)] for row in store_rows(shape)),
    )
    table(["Cost", "Measured", "Target"], overheads())
