"""Blocks of an array that this process holds."""

from collections.abc import Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array
from tensorflow_free_tl.blocks.base import Blocks, Job, rows_of
from tensorflow_free_tl.blocks.block import Block, add
from tensorflow_free_tl.blocks.devices import free_gpu_bytes, to_device
from tensorflow_free_tl.blocks.plan import Memory, process_memory
from tensorflow_free_tl.blocks.threads import thread_count, thread_map

_WORTH_A_THREAD = 2**20


class MemoryBlocks(Blocks):
    """Sums over a NumPy array on threads, or over any other library's array in turn."""

    def __init__(
        self, array: Array, nbytes: int, dtype: str, device: str, rows: Mapping[str, np.ndarray]
    ) -> None:
        super().__init__(tuple(array.shape), nbytes, dtype, device, rows)
        self._array = array
        self._threads = thread_count() if isinstance(array, np.ndarray) and device == "cpu" else 1
        driver = process_memory() // 4
        task = free_gpu_bytes() // 4 if device == "cuda" else driver // self._threads
        self.memory = Memory(driver, task)

    def keep(self) -> None:
        if self.device == "cuda":
            if self.nbytes < free_gpu_bytes() // 2:
                self._array = to_device(self._array, self.device)
        elif isinstance(self._array, np.ndarray) and self.nbytes < self.memory.driver:
            self._array = np.ascontiguousarray(self._array)

    def _run(self, job: Job) -> Any:
        whole = Block(self._array, (0,) * len(self.shape), self.rows)
        n_parts = max(1, min(self._threads, self.shape[0], self.nbytes // _WORTH_A_THREAD))
        edges = [self.shape[0] * part // n_parts for part in range(n_parts + 1)]
        parts = [[rows_of(whole, start, stop)] for start, stop in pairwise(edges)]
        return reduce(add, thread_map(job.run, parts))
