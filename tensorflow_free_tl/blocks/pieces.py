"""Cuts a Dask array into a few pieces, each read chunk after chunk inside one task.

A task per chunk spends more time in the scheduler than on the data, and a task that depends on
many chunks needs them all in memory at once. A piece carries its own part of the graph instead.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any

import numpy as np
from dask.array import Array as DaskArray
from dask.task_spec import DataNode

from tensorflow_free_tl.algebra.arrays import Array, namespace
from tensorflow_free_tl.blocks.base import BLOCK_BYTES
from tensorflow_free_tl.blocks.block import Block
from tensorflow_free_tl.blocks.devices import to_device


@dataclass(frozen=True)
class Slab:
    """A box of the array, and the chunks that overlap it as (key, origin) pairs."""

    origin: tuple[int, ...]
    shape: tuple[int, ...]
    chunks: tuple[tuple[Hashable, tuple[int, ...]], ...]


def cut_into_slabs(array: DaskArray, max_bytes: int, *, tiles: bool) -> list[Slab]:
    """Cover the array with slabs of whole samples, joining small chunks.

    Where a row of chunks exceeds `max_bytes`, each chunk is a slab of its own if `tiles` allows.
    If not, the row is cut into thinner slabs, each of which reads all of the row's chunks.
    """
    edges = [list(accumulate(sizes, initial=0)) for sizes in array.chunks]
    across = list(product(*([i for i, n in enumerate(c) if n] for c in array.chunks[1:])))
    row_bytes = prod(array.shape[1:]) * array.dtype.itemsize
    zeros = (0,) * (array.ndim - 1)
    slabs: list[Slab] = []
    for row, (start, stop) in enumerate(pairwise(edges[0])):
        if start == stop:
            continue
        indices = [(row, *index) for index in across]
        chunks: tuple[Any, ...] = tuple(
            ((array.name, *index), tuple(e[i] for e, i in zip(edges, index, strict=True)))
            for index in indices
        )
        if (stop - start) * row_bytes <= max_bytes or len(chunks) == 1:
            if slabs and slabs[-1].shape[1:] == array.shape[1:]:
                previous = slabs[-1]
                if (stop - previous.origin[0]) * row_bytes <= min(BLOCK_BYTES, max_bytes):
                    start, chunks = previous.origin[0], slabs.pop().chunks + chunks
            slabs.append(Slab((start, *zeros), (stop - start, *array.shape[1:]), chunks))
        elif tiles:
            for index, chunk in zip(indices, chunks, strict=True):
                shape = tuple(c[i] for c, i in zip(array.chunks, index, strict=True))
                slabs.append(Slab(chunk[1], shape, (chunk,)))
        else:
            step = max(1, max_bytes // row_bytes)
            for low in range(start, stop, step):
                slabs.append(Slab((low, *zeros), (min(step, stop - low), *array.shape[1:]), chunks))
    return slabs


@dataclass(frozen=True)
class Piece:
    """Some slabs, with the graph that computes their chunks and their per-sample rows.

    `loaded` holds the slabs' values once the piece is kept in memory.
    """

    slabs: Sequence[Slab]
    graph: Mapping[Hashable, Any]
    rows: Sequence[Mapping[str, np.ndarray]]
    loaded: Sequence[Array] = field(default=())

    def blocks(self, given: Mapping[Hashable, Array]) -> Iterator[Block]:
        """Yield each slab; `given` holds the chunks that were computed elsewhere."""
        evaluate = _Evaluator(self.graph, self.slabs, given)
        for i, (slab, rows) in enumerate(zip(self.slabs, self.rows, strict=True)):
            yield Block(self.loaded[i] if self.loaded else _fill(slab, evaluate), slab.origin, rows)

    def load(self, device: str) -> "Piece":
        """Return the piece with its values in memory, on `device`."""
        values = [to_device(block.values, device) for block in self.blocks({})]
        return replace(self, graph={}, loaded=values)

    def __sizeof__(self) -> int:
        # Dask places, moves and spills results by this figure.
        arrays = [*self.loaded, *(values for rows in self.rows for values in rows.values())]
        return 500 * len(self.graph) + sum(array.nbytes for array in arrays)


def _fill(slab: Slab, evaluate: "_Evaluator") -> Array:
    if len(slab.chunks) == 1:
        return evaluate(slab.chunks[0][0])
    values = None
    for key, origin in slab.chunks:
        chunk = evaluate(key)
        if values is None:
            values = namespace(chunk).empty(slab.shape, dtype=chunk.dtype)
        offset = origin[0] - slab.origin[0]
        chunk = chunk[max(0, -offset) : slab.shape[0] - offset]
        corner = (max(0, offset), *origin[1:])
        values[tuple(slice(c, c + n) for c, n in zip(corner, chunk.shape, strict=True))] = chunk
    return values


class _Evaluator:
    """Computes chunks on demand, holding each intermediate result only until its last use."""

    def __init__(
        self, graph: Mapping[Hashable, Any], slabs: Sequence[Slab], given: Mapping[Hashable, Array]
    ) -> None:
        self.graph, self.held = graph, dict(given)
        self.uses = Counter(key for node in graph.values() for key in node.dependencies)
        self.uses.update(key for slab in slabs for key, _ in slab.chunks)

    def __call__(self, key: Hashable) -> Array:
        if key not in self.held:
            node = self.graph[key]
            self.held[key] = self.compute(node, {k: self(k) for k in node.dependencies})
        self.uses[key] -= 1
        return self.held[key] if self.uses[key] else self.held.pop(key)

    def compute(self, node: Any, inputs: dict[Hashable, Array]) -> Array:
        return node(inputs)


def needed_graph(graph: Mapping[Hashable, Any], slabs: Sequence[Slab]) -> dict[Hashable, Any]:
    """Return the part of the graph that the slabs depend on."""
    needed: dict[Hashable, Any] = {}
    stack = [key for slab in slabs for key, _ in slab.chunks]
    while stack:
        key = stack.pop()
        if key not in needed:
            needed[key] = graph[key]
            stack.extend(needed[key].dependencies)
    return needed


class _Rehearsal(_Evaluator):
    """Goes through the motions, with True standing for each result that would take memory."""

    limit = 0

    def compute(self, node: Any, inputs: dict[Hashable, Array]) -> bool:
        if sum(self.held.values()) >= self.limit:
            raise MemoryError
        return not isinstance(node, DataNode)


def holds_at_most(piece: Piece, n_chunks: int) -> bool:
    """Tell whether reading the piece needs no more than this many intermediate results at once."""
    rehearsal = _Rehearsal(piece.graph, piece.slabs, {})
    rehearsal.limit = n_chunks
    try:
        for slab in piece.slabs:
            for key, _ in slab.chunks:
                rehearsal(key)
    except (MemoryError, RecursionError):
        return False
    return True
