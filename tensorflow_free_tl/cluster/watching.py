"""Waiting for workers to arrive, and noticing when they have all gone."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

import dask
from distributed import Client, Future

from tensorflow_free_tl.blocks.runners import NO_WORKERS_TIMEOUT, Absence

logger = logging.getLogger(__name__)

_SECONDS_FOR_STRAGGLERS = 30.0
_SECONDS_BETWEEN_CHECKS = 5.0


def await_workers(
    client: Client, wanted: int, patience: float, hopeless: Callable[[], bool], advice: str = ""
) -> None:
    """Wait for `wanted` workers, but start with fewer soon after the first has arrived."""
    checked = time.monotonic()
    deadline = checked + patience
    while (count := len(client.nthreads())) < wanted:
        now = time.monotonic()
        if count:
            deadline = min(deadline, now + _SECONDS_FOR_STRAGGLERS)
            if now > deadline:
                logger.warning("Starting with %d of %d workers.", count, wanted)
                return
        elif now > deadline:
            raise TimeoutError(f"No worker arrived within the timeout of {patience:g} s.{advice}")
        elif now > checked + _SECONDS_BETWEEN_CHECKS:
            checked = now
            if hopeless():
                raise ConnectionError(f"Every worker's job ended before it connected.{advice}")
        time.sleep(0.05)


@contextlib.contextmanager
def watched(client: Client, patience: float, replenish: Callable[[], object]) -> Iterator[None]:
    """Replace lost workers, and fail the work once there has been none for `patience` seconds.

    This covers any work on a client of ours. Passes also time themselves, since they may run on a
    user's client, whose other work must not be cancelled.
    """
    finished, deserted = threading.Event(), threading.Event()

    def watch() -> None:
        absence = Absence(client)
        while not finished.wait(min(_SECONDS_BETWEEN_CHECKS, patience / 4)):
            if client.status != "running":
                return
            with contextlib.suppress(OSError):
                replenish()
                if absence.exceeds(patience):
                    deserted.set()
                    client.cancel([Future(key, client) for key in list(client.futures)])
                else:
                    deserted.clear()

    watcher = threading.Thread(target=watch, name="tftl-watcher", daemon=True)
    watcher.start()
    try:
        # Passes have a limit of their own, which must not cut a longer wait for the queue short.
        with dask.config.set({NO_WORKERS_TIMEOUT: 2 * patience}):
            yield
    except Exception as error:
        if deserted.is_set():
            raise ConnectionError(
                f"Every worker is gone, and none came back within {patience:g} s."
            ) from error
        raise
    finally:
        finished.set()
        watcher.join(_SECONDS_BETWEEN_CHECKS)
