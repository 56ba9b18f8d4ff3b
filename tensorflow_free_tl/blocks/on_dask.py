"""Blocks of a Dask array, on the active client or on Dask's default scheduler."""

import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from itertools import groupby, pairwise
from math import prod
from typing import Any

import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.array import Array as DaskArray
from dask.base import get_scheduler
from dask.task_spec import DataNode

from tensorflow_free_tl.blocks.base import MAX_REREADS, Blocks, Job
from tensorflow_free_tl.blocks.pieces import (
    Piece,
    Slab,
    cut_into_slabs,
    holds_at_most,
    needed_graph,
)
from tensorflow_free_tl.blocks.plan import Memory, process_memory, size_text
from tensorflow_free_tl.blocks.runners import ClusterRunner, ThreadRunner

# A piece is the unit of progress, and of work redone when a worker is lost.
_STREAMED_PIECE_BYTES = 2**31


class DaskBlocks(Blocks):
    """Sums over a Dask array. Nothing is computed until the first pass."""

    def __init__(
        self,
        array: DaskArray,
        dtype: str,
        device: str,
        rows: Mapping[str, np.ndarray],
        tiles: bool,
    ) -> None:
        super().__init__(array.shape, int(array.nbytes), dtype, device, rows)
        self._array, self._tiles = array, tiles
        client = getattr(get_scheduler(collections=[array]), "__self__", None)
        self._runner = ClusterRunner(client, device) if client else ThreadRunner(device)
        self.memory = Memory(process_memory() // 4, self._runner.task_bytes // 4)
        self._slab_bytes = min(self._runner.task_bytes // 8, 2**29)
        self._keep = self._opened = False
        chunk_bytes = prod(array.chunksize) * array.dtype.itemsize
        if chunk_bytes > self._runner.task_bytes // 2:
            raise MemoryError(
                f"One chunk of X takes {size_text(chunk_bytes)}, and a task has "
                f"{size_text(self._runner.task_bytes)}. Open X with smaller chunks, or give each "
                "worker more memory or fewer threads."
            )

    def keep(self) -> None:
        if not self._keep and self.nbytes <= self._runner.resident_bytes:
            self._keep, self._opened = True, False

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if isinstance(self._runner, ClusterRunner):
            return self._runner.each(function, items)
        return super().each(function, items)

    def _run(self, job: Job) -> Any:
        if not self._opened:
            self._open()
            self._opened = True
        return self._runner.run(job, f"Pass {self.n_passes}")

    def _open(self) -> None:
        slabs = cut_into_slabs(self._array, self._slab_bytes, tiles=self._tiles)
        rereads = sum(len(slab.chunks) for slab in slabs) / self._array.npartitions
        rechunk = rereads > MAX_REREADS and self._runner.can_hold(self.nbytes)
        graph = dict(self._array.__dask_graph__())
        if not any(_needs_scheduler(node) for node in graph.values()):
            graph = convert_legacy_graph(graph)
            pieces = None if rechunk else self._independent_pieces(graph, slabs, rereads > 1)
            if pieces:
                self._runner.open(pieces, load=self._keep)
                return
            # A store's keys stay the same when its values change, and workers may hold old ones.
            self._array = _with_fresh_keys(self._array, graph)
        if rechunk:
            whole = dict.fromkeys(range(1, len(self.shape)), -1)
            limit = self._slab_bytes // 2
            self._array = self._array.rechunk({0: "auto", **whole}, block_size_limit=limit)
        self._open_computed()

    def _independent_pieces(
        self, graph: dict, slabs: list[Slab], windowed: bool
    ) -> list[Piece] | None:
        """Return pieces that each compute their own chunks, or None if the graph forbids it."""
        limit = self._slab_bytes if self._keep else _STREAMED_PIECE_BYTES
        threads = self._runner.n_threads
        count = len(slabs) if windowed else threads * max(2, -(-self.nbytes // (limit * threads)))
        pieces = [self._piece(part, needed_graph(graph, part)) for part in _split(slabs, count)]
        at_once = max(3, self.memory.task // _largest_chunk(self._array))
        return pieces if all(holds_at_most(piece, at_once) for piece in pieces) else None

    def _open_computed(self) -> None:
        """Let Dask compute an array whose chunks depend on each other, and hold the result."""
        if not self._runner.can_hold(self.nbytes):
            raise MemoryError(
                f"X ({size_text(self.nbytes)}) does not fit in memory, and its chunks depend on "
                "each other, as in x - x.mean(). Compute the shared part first, write X to a "
                "store, or start a Dask Client, whose workers can spill to disk."
            )
        self._array, chunks, homes = self._runner.hold(self._array)
        slabs = cut_into_slabs(self._array, self._slab_bytes, tiles=self._tiles)

        def home(slab: Slab) -> str:
            return homes.get(slab.chunks[0][0], "")

        pieces = []
        for _, group in groupby(sorted(slabs, key=home), key=home):
            near = list(group)
            size = sum(prod(slab.shape) for slab in near) * self._array.dtype.itemsize
            count = max(-(-size // self._slab_bytes), self._runner.threads_per_worker)
            pieces += [self._piece(part, {}) for part in _split(near, count)]
        self._runner.open(pieces, load=False, chunks=chunks)

    def _piece(self, slabs: Sequence[Slab], graph: Mapping[Hashable, Any]) -> Piece:
        spans = [slice(slab.origin[0], slab.origin[0] + slab.shape[0]) for slab in slabs]
        rows = [{name: values[span] for name, values in self.rows.items()} for span in spans]
        return Piece(slabs, graph, rows)


def _split(slabs: list[Slab], count: int) -> list[list[Slab]]:
    edges = sorted({len(slabs) * part // count for part in range(count + 1)})
    return [slabs[start:stop] for start, stop in pairwise(edges)]


def _with_fresh_keys(array: DaskArray, graph: dict) -> DaskArray:
    suffix = f"-{uuid.uuid4().hex}"

    def fresh(key: Any) -> Any:
        return (fresh(key[0]), *key[1:]) if isinstance(key, tuple) else f"{key}{suffix}"

    renamed = {
        fresh(key): node.substitute({k: fresh(k) for k in node.dependencies}, key=fresh(key))
        for key, node in graph.items()
    }
    return DaskArray(renamed, fresh(array.name), array.chunks, meta=array._meta)


def _needs_scheduler(node: Any) -> bool:
    """Tell whether the node is a result held by a worker, or part of a shuffle between workers."""
    value = node.value if isinstance(node, DataNode) else node
    return type(value).__module__.startswith("distributed.")


def _largest_chunk(array: DaskArray) -> int:
    """Return the bytes of the largest chunk of the array or of any array it is computed from."""
    notes = [layer.collection_annotations or {} for layer in array.dask.layers.values()]
    sizes = (
        prod(note["chunksize"]) * np.dtype(note["dtype"]).itemsize
        for note in notes
        if "chunksize" in note
    )
    return reduce(max, sizes, prod(array.chunksize) * array.dtype.itemsize)
