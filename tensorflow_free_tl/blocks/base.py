"""The interface that solvers see, and the loop over one piece of the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import joblib
import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, namespace
from tensorflow_free_tl.blocks.block import Block, Kernel, add, assembled, on_host
from tensorflow_free_tl.blocks.devices import to_device
from tensorflow_free_tl.blocks.memo import remembered
from tensorflow_free_tl.blocks.plan import Memory
from tensorflow_free_tl.blocks.threads import thread_map

BLOCK_BYTES = 2**22
"""Small enough that a kernel's later products find the block in the processor's cache."""

MAX_REREADS = 3
"""How often a chunk may be read in one pass before rechunking is the cheaper way."""

_GPU_BLOCK_BYTES = 2**28


@dataclass(frozen=True)
class Job:
    """A kernel, and how blocks are to be prepared for it."""

    kernel: Kernel
    dtype: str
    device: str
    block_bytes: int

    def run(self, slabs: Iterable[Block]) -> Any:
        """Sum the kernel over the slabs, cut to size, and return the sum on the host."""
        total = None
        for slab in slabs:
            n_rows = slab.values.shape[0]
            row_bytes = prod(slab.values.shape[1:]) * np.dtype(self.dtype).itemsize
            on_gpu = self.device == "cuda"
            limit = max(self.block_bytes, _GPU_BLOCK_BYTES) if on_gpu else self.block_bytes
            step = -(-n_rows // -(-n_rows // max(1, limit // row_bytes)))
            for start in range(0, n_rows, step):
                block = self._prepared(rows_of(slab, start, min(start + step, n_rows)))
                total = add(total, self.kernel(block), _widened)
            # Otherwise this slab would still be held while the next is read.
            del slab, block
        return on_host(total)

    def _prepared(self, block: Block) -> Block:
        values = to_device(block.values, self.device)
        xp = namespace(values)
        if xp is np:
            values = np.ascontiguousarray(values, dtype=self.dtype)
        else:
            values = xp.astype(values, getattr(xp, self.dtype), copy=False)
        return Block(values, block.origin, block.rows)


def _widened(share: Array) -> Array:
    if isinstance(share, int | float):
        return share
    xp = namespace(share)
    return xp.astype(share, xp.float64) if share.dtype == xp.float32 else share


def rows_of(block: Block, start: int, stop: int) -> Block:
    """Return a view of some of the block's rows."""
    return Block(
        block.values[start:stop, ...],
        (block.origin[0] + start, *block.origin[1:]),
        {name: values[start:stop] for name, values in block.rows.items()},
    )


class Blocks(ABC):
    """An array that is read a block at a time, cut along its first axis.

    Attributes
    ----------
    shape : tuple of int
    dtype : str
        "float32" or "float64": what kernels receive.
    nbytes : int
        Size of the data as it is held.
    memory : Memory
    n_passes : int
        How often the data has been gone through.
    """

    memory: Memory

    def __init__(
        self,
        shape: tuple[int, ...],
        nbytes: int,
        dtype: str,
        device: str,
        rows: Mapping[str, np.ndarray],
    ) -> None:
        self.shape, self.nbytes, self.dtype = shape, nbytes, dtype
        self.device, self.rows = device, rows
        self.n_passes = 0

    def sum(self, kernel: Kernel, *, block_bytes: int = BLOCK_BYTES) -> Any:
        """Make one pass: add up the kernel's results over all blocks, in a fixed order.

        The sum has the nesting of one result, with lists for tuples, in NumPy arrays. Plain
        float32 terms are added in float64; `Placed` ones keep their type. On a cluster and
        under a checkpoint the kernel must be picklable, like a `functools.partial` of a function.
        """
        job = Job(kernel, self.dtype, self.device, block_bytes)

        def compute() -> Any:
            self.n_passes += 1
            return assembled(self._run(job))

        return remembered(lambda: (self.identity, job), compute)

    @cached_property
    def identity(self) -> str:
        """A hash of the shape and the rows, for checkpoints."""
        return joblib.hash((self.shape, dict(self.rows)))

    @abstractmethod
    def _run(self, job: Job) -> Any: ...

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply a function that reads no blocks to each item, on the cores that hold the blocks."""
        return list(thread_map(function, items))

    @abstractmethod
    def keep(self) -> None:
        """Announce several passes, so that the blocks stay in memory if they fit."""
