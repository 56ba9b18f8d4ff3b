"""From a cluster's name or profile to an active Dask client."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client

    from tensorflow_free_tl.cluster.profiles import Profile

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def connect(
    cluster: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    memory_limit: str | None = None,
    device: str = "cpu",
) -> Iterator[Client | None]:
    """Make a cluster's client the active one, and shut down on any exit what was started.

    Parameters
    ----------
    cluster : str or Path, optional
        "local", a scheduler's address, a scheduler file (.json) or a profile (.toml).
    workers : int, optional
        How many worker processes. Like `memory_limit`, it overrides the profile, and starts a
        local cluster if none is named.
    memory_limit : str, optional
        Memory for each worker, such as "2GB".
    device : {"cpu", "cuda"}
        With "cuda", each worker that is started gets one GPU of its own.

    Yields
    ------
    distributed.Client or None
        None if no argument asks for a cluster.
    """
    if cluster is None and workers is None and memory_limit is None:
        yield None
        return
    from tensorflow_free_tl.cluster.profiles import find_profile

    profile = find_profile(cluster, workers, memory_limit)
    start = {"local": _local, "scheduler": _existing}.get(profile.kind, _batch)
    with _signals_unwind(), contextlib.ExitStack() as stack:
        yield start(stack, profile, device)


def _local(stack: contextlib.ExitStack, profile: Profile, device: str) -> Client:
    from distributed import Client

    from tensorflow_free_tl.cluster.local import local_cluster
    from tensorflow_free_tl.cluster.watching import watched

    client = stack.enter_context(Client(stack.enter_context(local_cluster(profile, device))))
    stack.enter_context(watched(client, profile.patience, replenish=lambda: None))
    return client


def _existing(stack: contextlib.ExitStack, profile: Profile, device: str) -> Client:
    from tensorflow_free_tl.cluster.existing import existing_client
    from tensorflow_free_tl.cluster.watching import await_workers, watched

    client = stack.enter_context(existing_client(profile))
    await_workers(client, profile.workers or 1, profile.patience, hopeless=lambda: False)
    stack.enter_context(watched(client, profile.patience, replenish=lambda: None))
    return client


def _batch(stack: contextlib.ExitStack, profile: Profile, device: str) -> Client:
    from distributed import Client

    from tensorflow_free_tl.cluster.batch import batch_cluster, count_workers, jobs_ended, submit
    from tensorflow_free_tl.cluster.watching import await_workers, watched

    wanted = count_workers(profile)
    cluster = stack.enter_context(batch_cluster(profile, device))
    client = stack.enter_context(Client(cluster))
    submit(cluster, profile)
    advice = f" The workers' logs are in {profile.log_directory}."
    logger.info("Waiting for %d workers from %s.%s", wanted, profile.kind, advice)
    await_workers(client, wanted, profile.patience, lambda: jobs_ended(cluster, profile), advice)
    # Dask forgets a lost worker's job, but submits another only when it is next scaled.
    jobs = len(cluster.worker_spec)
    stack.enter_context(watched(client, profile.patience, lambda: cluster.scale(jobs=jobs)))
    return client


@contextlib.contextmanager
def _signals_unwind() -> Iterator[None]:
    """Turn signals that would end the process at once into an exit that cleans up first."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        and in_main_thread
        and signal.getsignal(number) == signal.SIG_DFL
    ]

    def unwind(number: int, frame: Any) -> None:
        for other in numbers:
            # A repeat must not cut the cleaning short. Children would inherit SIG_IGN.
            signal.signal(other, lambda *_: None)
        raise SystemExit(128 + number)

    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
