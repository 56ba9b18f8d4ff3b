"""Checkpoints, as remembered results.

Every algorithm is a deterministic loop over sums of the data. A resumed fit runs the same loop
from the start, and is handed the sums it had already computed, each filed under a hash of all
that determines it. Other data or settings hash differently, so they find nothing.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any, Protocol

import joblib

_PENDING_BYTES = 2**28


class Journal(Protocol):
    """Durable storage of results by key."""

    def get(self, key: str) -> Any: ...

    def put(self, key: str, state: Any) -> None: ...


class Memo:
    """Writes results to a journal, once `interval` seconds of work would otherwise be at risk."""

    def __init__(self, journal: Journal, data_id: str, interval: float) -> None:
        self.journal, self.data_id, self.interval = journal, data_id, interval
        self._pending: dict[str, Any] = {}
        self._size = 0
        self._flushed = time.monotonic()
        self._lock = threading.Lock()

    def recall(self, identity: Any, compute: Callable[[], Any]) -> Any:
        """Return the result filed under `identity`, computing it if there is none."""
        key = joblib.hash((self.data_id, identity), hash_name="sha1")
        result = self.journal.get(key)
        if result is None:
            result = compute()
            with self._lock:
                self._pending[key] = deepcopy(result)
                self._size += sum(_sizes(result))
            if time.monotonic() - self._flushed >= self.interval or self._size > _PENDING_BYTES:
                self.flush()
        return result

    def flush(self) -> None:
        """Write what is pending."""
        with self._lock:
            for key, result in self._pending.items():
                self.journal.put(key, result)
            self._pending, self._size, self._flushed = {}, 0, time.monotonic()


def _sizes(tree: Any) -> list[int]:
    if isinstance(tree, dict | list | tuple):
        branches = tree.values() if isinstance(tree, dict) else tree
        return [size for branch in branches for size in _sizes(branch)]
    return [getattr(tree, "nbytes", 0)]


active: ContextVar[Memo | None] = ContextVar("checkpoint", default=None)


def remembered(identity: Callable[[], Any], compute: Callable[[], Any]) -> Any:
    """Run `compute`, unless the active checkpoint holds its result."""
    memo = active.get()
    return compute() if memo is None else memo.recall(identity(), compute)


@contextmanager
def using(memo: Memo | None) -> Iterator[None]:
    """Make `memo` the active checkpoint of this thread; None suspends checkpointing."""
    token = active.set(memo)
    try:
        yield
    finally:
        active.reset(token)
