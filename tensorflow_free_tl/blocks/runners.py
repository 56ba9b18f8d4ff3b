"""Runs a job over the pieces of a Dask array: on this process's threads, or on a cluster."""

import operator
import pickle
import time
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from itertools import cycle
from typing import Any

import cloudpickle
import dask
from dask.array import Array as DaskArray
from dask.utils import parse_timedelta

from tensorflow_free_tl import progress
from tensorflow_free_tl.blocks.base import Job
from tensorflow_free_tl.blocks.block import add
from tensorflow_free_tl.blocks.devices import free_gpu_bytes
from tensorflow_free_tl.blocks.pieces import Piece
from tensorflow_free_tl.blocks.plan import process_memory
from tensorflow_free_tl.blocks.threads import thread_count, thread_map

Chunks = Mapping[Hashable, Any]
Held = tuple[DaskArray, Chunks, Mapping[Hashable, str]]

#: The Dask setting for how long a pass waits while its cluster has no worker.
NO_WORKERS_TIMEOUT = "tftl.no-workers-timeout"


class Absence:
    """Times how long a cluster has been without workers, for which Dask would wait for ever."""

    def __init__(self, client: Any) -> None:
        self._client, self._last_seen = client, time.monotonic()

    def exceeds(self, seconds: float) -> bool:
        """Look for workers, and tell whether none has been seen for this long."""
        if self._client.nthreads():
            self._last_seen = time.monotonic()
            return False
        return time.monotonic() - self._last_seen > seconds


class ThreadRunner:
    """Runs pieces in this process."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.n_threads = self.threads_per_worker = thread_count()
        self.task_bytes = process_memory() // (2 * self.n_threads)
        self.resident_bytes = free_gpu_bytes() // 2 if device == "cuda" else process_memory() // 4

    def can_hold(self, n_bytes: int) -> bool:
        """Tell whether an array of this size can be computed whole."""
        return n_bytes <= process_memory() // 3

    def hold(self, array: DaskArray) -> Held:
        """Compute the array; return it, its chunks by key, and where each chunk is."""
        array = array.persist()
        return array, dict(array.dask), {}

    def open(self, pieces: Sequence[Piece], load: bool, chunks: Chunks | None = None) -> None:
        """Take the pieces that later jobs run over."""
        if load:
            pieces = list(thread_map(lambda piece: piece.load(self.device), pieces))
        self.pieces, self.chunks = pieces, chunks or {}

    def run(self, job: Job, title: str) -> Any:
        """Return the job's sum over all pieces."""
        total = None
        shares = thread_map(lambda piece: job.run(piece.blocks(self.chunks)), self.pieces)
        for done, share in enumerate(shares, 1):
            total = add(total, share)
            progress.report(title, done, len(self.pieces))
        return total


class ClusterRunner:
    """Runs pieces on a client's workers.

    Everything that a worker holds is the result of a task, never scattered, so the scheduler can
    rebuild it when the worker is lost. Keys are fresh, so no earlier fit's values are found.
    """

    def __init__(self, client: Any, device: str) -> None:
        self.client, self.device = client, device
        if not client.nthreads():
            # An adaptive cluster starts workers only once there is a task.
            self._wait(self._submit(int))
        workers = client.scheduler_info(n_workers=-1)["workers"]
        limits = {name: info["memory_limit"] or process_memory() for name, info in workers.items()}
        self.workers = sorted(workers)
        self.n_threads = sum(info["nthreads"] for info in workers.values())
        self.threads_per_worker = self.n_threads // len(workers)
        self.task_bytes = min(limits[name] // workers[name]["nthreads"] for name in workers)
        # Workers start to spill at 60% of their limit, which the interpreter counts towards.
        self.resident_bytes = len(workers) * min(limits.values()) // 3
        if device == "cuda":
            self.resident_bytes = min(
                self.resident_bytes, len(workers) * min(client.run(free_gpu_bytes).values()) // 2
            )

    def can_hold(self, n_bytes: int) -> bool:
        """Workers spill to disk whatever they cannot keep in memory."""
        return True

    def hold(self, array: DaskArray) -> Held:
        """Compute the array; return it, its chunks by key, and where each chunk is."""
        from distributed import futures_of

        array = self.client.persist(array)
        futures = futures_of(array)
        self._wait(self._submit(int), futures, "Computing X")
        homes = {
            key: min(places, default="") for key, places in self.client.who_has(futures).items()
        }
        return array, {future.key: future for future in futures}, homes

    def open(self, pieces: Sequence[Piece], load: bool, chunks: Chunks | None = None) -> None:
        """Send the pieces that later jobs run over, spread evenly."""
        device = self.device if load else None
        self.pieces = [
            self._submit(
                _unpack, cloudpickle.dumps(piece), device, workers=[home], allow_other_workers=True
            )
            for piece, home in zip(pieces, cycle(self.workers))
        ]
        self.inputs = [[chunks[key] for key in _keys(piece)] if chunks else [] for piece in pieces]

    def run(self, job: Job, title: str) -> Any:
        """Return the job's sum over all pieces, added up on the workers."""
        sent = self._submit(pickle.loads, cloudpickle.dumps(job))
        sums = [
            self._submit(_run_piece, piece, sent, *inputs)
            for piece, inputs in zip(self.pieces, self.inputs, strict=True)
        ]
        # Watching the sums themselves would keep every one of them in memory.
        marks = [self._submit(id, share, priority=1) for share in sums] if len(sums) > 4 else []
        while len(sums) > 1:
            groups = [sums[start : start + 4] for start in range(0, len(sums), 4)]
            sums = [self._submit(_add_all, *group, priority=1) for group in groups]
            del groups
        return self._wait(sums[0], marks, title)

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply the function to each item on the workers, sending the function once."""
        sent = self._submit(pickle.loads, cloudpickle.dumps(function))
        results = [self._submit(operator.call, sent, item) for item in items]
        return [self._wait(result) for result in results]

    def _submit(self, function: Any, *args: Any, **options: Any) -> Any:
        key = f"tftl{function.__name__.replace('_', '-')}-{uuid.uuid4().hex}"
        # Targets travel inside tasks by design, so the advice to scatter them does not apply.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.client.submit(function, *args, key=key, **options)

    def _wait(self, future: Any, steps: Sequence[Any] = (), title: str = "") -> Any:
        """Return the future's result once the steps are done too, unless all workers are gone."""
        from distributed import wait

        patience = parse_timedelta(dask.config.get(NO_WORKERS_TIMEOUT, "5 minutes"))
        absence = Absence(self.client)
        while True:
            try:
                wait([future, *steps], timeout=0.5)
                result = future.result(timeout=patience)
            except TimeoutError:
                if future.status == "error":
                    raise
            else:
                progress.report(title, len(steps) or 1, len(steps) or 1)
                return result
            progress.report(title, sum(step.done() for step in steps), len(steps) or 1)
            if absence.exceeds(patience):
                raise RuntimeError(
                    f"The cluster has had no workers for {patience:g} s. Start some and run the "
                    f"job again, or raise the Dask setting {NO_WORKERS_TIMEOUT}."
                )


def _keys(piece: Piece) -> list[Hashable]:
    return [key for slab in piece.slabs for key, _ in slab.chunks]


def _unpack(packed: bytes, device: str | None) -> Piece:
    piece = pickle.loads(packed)
    return piece.load(device) if device else piece


def _run_piece(piece: Piece, job: Job, *chunks: Any) -> Any:
    return job.run(piece.blocks(dict(zip(_keys(piece), chunks, strict=False))))


def _add_all(*shares: Any) -> Any:
    return reduce(add, shares)
