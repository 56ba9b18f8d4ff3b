"""Worker processes on this machine: one for each core, or one for each GPU."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, SpecCluster
from distributed.system import MEMORY_LIMIT

from tensorflow_free_tl.blocks.devices import gpu_count
from tensorflow_free_tl.cluster.network import STATUS_PAGE, listening_ip, security_for
from tensorflow_free_tl.cluster.profiles import MIN_MEMORY_BYTES, Profile
from tensorflow_free_tl.cluster.tuning import WORKER_ENVIRONMENT, environment_restored

_COMFORTABLE_BYTES = 10**9
# A terminal signals the workers too, and each would print a traceback. This process stops them.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextlib.contextmanager
def local_cluster(profile: Profile, device: str) -> Iterator[SpecCluster]:
    """Start a scheduler in this process and its workers beside it."""
    ip = listening_ip(profile)
    security = security_for(profile, ip)
    shared = {
        "host": ip,
        "protocol": "tls://" if security else "tcp://",
        "security": security,
        "dashboard": False,
        "dashboard_address": STATUS_PAGE,
    }
    environments = worker_environments(profile, visible_gpus() if device == "cuda" else None)
    options: dict[str, Any] = shared | {
        "nthreads": profile.threads or 1,
        "memory_limit": profile.memory_limit or MEMORY_LIMIT // len(environments),
        "local_directory": profile.local_directory and os.path.expandvars(profile.local_directory),
        "silence_logs": logging.ERROR,
        "preload": _IGNORE_CTRL_C,
    }
    workers = {
        index: {"cls": Nanny, "options": options | {"env": environment}}
        for index, environment in enumerate(environments)
    }
    with environment_restored():
        with environment_restored():
            # These must be in place when a worker's process starts, and are inherited from here.
            os.environ.update(WORKER_ENVIRONMENT)
            scheduler = {"cls": Scheduler, "options": shared | {"port": 0}}
            cluster = SpecCluster(workers, scheduler, security=security, silence_logs=logging.ERROR)
        with cluster:
            yield cluster


def worker_environments(profile: Profile, gpus: list[str] | None) -> list[dict[str, str]]:
    """Return the extra environment of each worker; given `gpus`, each sees only its own."""
    if gpus is not None:
        if (profile.workers or 0) > len(gpus):
            raise ValueError(
                f"workers is {profile.workers}, but each needs its own GPU, and this machine "
                f"has {len(gpus)}."
            )
        return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[: profile.workers]]
    by_default = min(CPU_COUNT // (profile.threads or 1), MEMORY_LIMIT // _COMFORTABLE_BYTES)
    count = profile.workers or max(1, by_default)
    if count * MIN_MEMORY_BYTES > MEMORY_LIMIT:
        raise MemoryError(
            f"This machine has memory for at most {MEMORY_LIMIT // MIN_MEMORY_BYTES} workers, "
            f"not {count}."
        )
    return [{} for _ in range(count)]


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    count, listed = gpu_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else map(str, range(count))
    return [name.strip() for name in names][:count]
