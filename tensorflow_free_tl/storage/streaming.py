"""Stored arrays as Dask arrays, and Dask arrays written chunk by chunk."""

from __future__ import annotations

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from tensorflow_free_tl import progress
from tensorflow_free_tl.storage.chunks import (
    Layout,
    read_array,
    read_chunk,
    write_array,
    write_chunk,
)
from tensorflow_free_tl.storage.encoding import TYPE, Encoding, decode, values_of
from tensorflow_free_tl.storage.locations import Location

_TASK = "Writing"


@dataclass(frozen=True)
class _Reader:
    """All that a task needs besides its chunk's number; a graph pickles it once."""

    location: Location
    layout: Layout

    def __call__(self, index: int) -> np.ndarray:
        return decode(read_chunk(self.location, self.layout, index), self.layout.attrs)


def lazy_array(location: Location, layout: Layout) -> Any:
    """Return a stored array with one Dask chunk, and one task, for each stored chunk."""
    kind = layout.attrs.get(TYPE)
    if not layout.shape or not layout.n_chunks or kind in ("cftime", "json"):
        return decode(read_array(location, layout), layout.attrs)
    # Text stays as objects, because its width is unknown until every chunk has been read.
    attrs = {TYPE: kind} if kind not in (None, "str") else {}
    read = _Reader(location, replace(layout, attrs=attrs))
    # A fresh name, because a cluster would answer a known one with values that it still holds.
    name = f"read-{uuid.uuid4().hex}"
    zeros = (0,) * (len(layout.shape) - 1)
    keys = [(name, index, *zeros) for index in range(layout.n_chunks)]
    graph = {key: Task(key, read, key[1]) for key in keys}
    chunks = (tuple(map(layout.rows_in, range(len(keys)))), *((n,) for n in layout.shape[1:]))
    meta = np.empty((0, *zeros), attrs.get(TYPE, layout.dtype))
    return da.Array(graph, name, chunks, meta=meta)


def storable_values(variable: Any) -> Any:
    """Return an xarray Variable's values as a Dask array if they can be streamed, else NumPy."""
    # Only the values can tell what an array of objects holds, and such labels are small.
    lazy = isinstance(variable.data, da.Array) and variable.dtype.kind != "O"
    return variable.data if lazy else values_of(variable)


@dataclass(frozen=True)
class Upload:
    """Values, NumPy or Dask, that fill an array's chunks from number `first` to the last."""

    layout: Layout
    encoding: Encoding
    values: Any
    first: int = 0


@dataclass(frozen=True)
class _Writer:
    location: Location
    upload: Upload

    def __call__(self, index: int, skipped: int, *blocks: np.ndarray) -> np.ndarray:
        """Write one chunk from consecutive blocks, whose first `skipped` samples precede it."""
        layout, parts = self.upload.layout, []
        wanted = layout.rows_in(index)
        for block in blocks:
            parts.append(np.asarray(block[skipped : skipped + wanted]))
            skipped, wanted = 0, wanted - len(parts[-1])
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
        write_chunk(self.location, layout, index, self.upload.encoding.encode(samples))
        return np.empty(1, bool)


def write_all(location: Location, uploads: Sequence[Upload]) -> None:
    """Write every upload, computing the lazy ones together so that they share their work."""
    receipts = []
    for upload in uploads:
        layout, values = upload.layout, upload.values
        if isinstance(values, da.Array) and values.ndim and values.size:
            receipts.append(_lazy_write(location, upload))
        else:
            write_array(location, layout, upload.encoding.encode(np.asarray(values)), upload.first)
    if receipts:
        _run(receipts)


def _lazy_write(location: Location, upload: Upload) -> da.Array:
    """Return an array whose tasks each cut one chunk from the source's blocks and write it."""
    layout, source = upload.layout, upload.values
    source = source.rechunk(dict.fromkeys(range(1, source.ndim), -1), method="tasks")
    edges = [0, *accumulate(source.chunks[0])]
    write = _Writer(location, replace(upload, values=None))
    name, zeros = f"write-{uuid.uuid4().hex}", (0,) * (source.ndim - 1)
    tasks: dict[Any, Task] = {}
    for number, start in enumerate(range(0, len(source), layout.rows)):
        first = bisect_right(edges, start) - 1
        stop = bisect_left(edges, min(start + layout.rows, len(source)))
        blocks = [TaskRef((source.name, index, *zeros)) for index in range(first, stop)]
        key = (name, number)
        tasks[key] = Task(key, write, upload.first + number, start - edges[first], *blocks)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[source])
    return da.Array(graph, name, ((1,) * len(tasks),), dtype=bool)


def _run(receipts: list[da.Array]) -> None:
    scheduler = dask.base.get_scheduler(collections=receipts)
    client = getattr(scheduler, "__self__", None)
    if hasattr(client, "scheduler_info"):
        _run_on_cluster(client, receipts)
        return

    def report(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        progress.report(_TASK, len(state["finished"]), len(state["finished"]) + left)

    # With a pool of its own, no task is still writing when a failure is tidied up.
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    with ThreadPoolExecutor(threads) as pool:
        options = {"pool": pool} if scheduler is dask.threaded.get else {}
        # compute would add a task that needs every other, and Dask then orders the work so that
        # a fixed share of the source stays in memory.
        dask.persist(*receipts, callbacks=[(None, None, None, report, None)], **options)


def _run_on_cluster(client: Any, receipts: list[da.Array]) -> None:
    from distributed import as_completed, futures_of

    futures = futures_of(client.persist(receipts))
    try:
        for done, future in enumerate(as_completed(futures, loop=client.loop), start=1):
            if future.status != "finished":
                future.result()
            progress.report(_TASK, done, len(futures))
    except BaseException:
        client.cancel(futures)
        raise
