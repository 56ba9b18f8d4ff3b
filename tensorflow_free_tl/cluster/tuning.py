"""Settings under which a worker process runs the kernels at full speed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from distributed import WorkerPlugin

WORKER_ENVIRONMENT = {
    # Dask's threads fill the cores, so more inside BLAS would only contend for them.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # With Dask's own trim threshold, every chunk and temporary is mapped and faulted in afresh.
    # These let glibc reuse such buffers, and bound the free memory at the top of a heap.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
}


@contextlib.contextmanager
def environment_restored() -> Iterator[None]:
    """Undo what nannies set in this process's environment as they spawn workers."""
    before = {name: os.environ.get(name) for name in (*WORKER_ENVIRONMENT, "PYTHONHASHSEED")}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class OneBlasThread(WorkerPlugin):
    """Limits BLAS in workers that someone else started, until it is unregistered."""

    def setup(self, worker: Any) -> None:
        import scipy.linalg  # noqa: F401  (only a library that is loaded can be limited)
        from threadpoolctl import threadpool_limits

        self._limits = contextlib.ExitStack()
        self._limits.enter_context(threadpool_limits(1))

    def teardown(self, worker: Any) -> None:
        self._limits.close()
