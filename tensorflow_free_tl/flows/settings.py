"""The base of everything that a job file or a command's flags can set.

Nothing heavy is imported here, so that settings are checked before any work starts.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from tensorflow_free_tl.storage.settings import Table

if TYPE_CHECKING:
    from distributed import Client


class Settings(Table):
    """Settings of which only some apply to each kind of work."""

    def keys_within(self, allowed: Collection[str], owner: str) -> set[str]:
        """Return the keys that are off their defaults, refusing any that `owner` does not take."""
        given = set(self.model_dump(exclude_defaults=True))
        if stray := given.difference(allowed):
            raise ValueError(f"{', '.join(sorted(stray))} does not apply to {owner}")
        return given


class ComputeSettings(Settings):
    """Where the work runs.

    Parameters
    ----------
    cluster
        "local", a scheduler address or a profile file. By default no cluster is started.
    workers
        Number of worker processes. Starts a local cluster unless one is named.
    memory_limit
        Memory for each worker, such as 2GB.
    device
        Where the heavy kernels run.
    """

    cluster: str | None = None
    workers: PositiveInt | None = None
    memory_limit: str | None = None
    device: Literal["cpu", "cuda"] = "cpu"

    @property
    def wants_cluster(self) -> bool:
        """Whether any setting asks for a cluster."""
        return bool(self.cluster or self.workers or self.memory_limit)

    def connect(self) -> "AbstractContextManager[Client | None]":
        """Return a context that holds the cluster's client, or None if none is asked for."""
        from tensorflow_free_tl.cluster.connect import connect

        return connect(
            self.cluster, workers=self.workers, memory_limit=self.memory_limit, device=self.device
        )
