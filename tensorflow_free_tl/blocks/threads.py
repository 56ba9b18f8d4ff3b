"""Threads over independent work, with BLAS held to one thread meanwhile.

Tensor kernels are made of thin matrix products, which BLAS does not spread well over cores.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_limit = ExitStack()
_allowed: int | None = None
_nested = contextvars.ContextVar("nested", default=False)


@cache
def _blas() -> ThreadpoolController:
    # SciPy brings a BLAS of its own, which has to be loaded to be found.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers]
    return min(counts or [os.cpu_count() or 1])


def thread_count() -> int:
    """Return how many threads BLAS may use here, which honours the user's and Dask's limits."""
    if _nested.get():
        return 1
    with _lock:
        return _allowed or _blas_threads()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, unless that is being done already.

    The limit is process-wide, but threadpoolctl lets only the thread that set it lift it.
    """
    global _allowed
    with _lock:
        allowed = None if _allowed else _blas_threads()
        if allowed:
            _allowed = allowed
            _limit.enter_context(_blas().limit(limits=1))
    try:
        yield
    finally:
        if allowed:
            with _lock:
                _limit.close()
                _allowed = None


def thread_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function` of each item, in order. A call from inside another runs serially."""
    n_threads = min(thread_count(), len(items))
    if n_threads < 2:
        yield from map(function, items)
        return
    context = contextvars.copy_context()
    context.run(_nested.set, True)
    with serial_blas(), ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(lambda item: context.copy().run(function, item), items)
