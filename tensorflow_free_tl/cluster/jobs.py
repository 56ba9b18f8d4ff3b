"""dask-jobqueue's jobs, and one more kind: a step inside the current SLURM allocation."""

from __future__ import annotations

import asyncio
import contextlib
import subprocess
from typing import Any
from unittest import mock

from distributed.deploy.spec import ProcessInterface

# Importing dask-jobqueue replaces the SIGINT handler with one that exits with status 0, and for
# the same reason fails outside the main thread.
with mock.patch("signal.signal"):
    import dask_jobqueue
    from dask_jobqueue.slurm import SLURMJob

_STOP_SECONDS = 5


class StepJob(SLURMJob):
    """One ``srun`` that runs a worker in each of its tasks."""

    def __init__(self, scheduler: str, name: str, *, srun: list[str], **options: Any) -> None:
        super().__init__(scheduler, name=f"{name}-$SLURM_PROCID", **options)
        self._srun = srun
        self.process: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        command = ["srun", *self._srun, "bash", "-c", self.job_script()]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        await ProcessInterface.start(self)

    async def close(self) -> None:
        if self.process is None:
            return
        for stop in (self.process.terminate, self.process.kill):
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self.process.wait, _STOP_SECONDS)
            stop()


def guarded(job_class: Any) -> Any:
    """Return a kind of job that records a refusal; raising one would stop its cluster closing."""

    class GuardedJob(job_class):
        refusal: str | None = None

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, ValueError) as error:
                self.refusal = str(error).rpartition("stderr:")[2].strip()
                await ProcessInterface.start(self)

        async def close(self) -> None:
            await super().close()
            await ProcessInterface.close(self)

    return GuardedJob


class AllocationCluster(dask_jobqueue.JobQueueCluster):
    """Workers on the nodes that this process's own SLURM job already holds."""

    job_cls = StepJob

    async def _close(self) -> None:
        # Workers that leave by themselves end their step as completed, not as cancelled.
        for address in list(self.scheduler.workers):
            self.scheduler.close_worker(address)
        await super()._close()


CLUSTERS: dict[str, Any] = {
    "slurm": dask_jobqueue.SLURMCluster,
    "slurm-allocation": AllocationCluster,
    "pbs": dask_jobqueue.PBSCluster,
    "sge": dask_jobqueue.SGECluster,
    "lsf": dask_jobqueue.LSFCluster,
    "moab": dask_jobqueue.MoabCluster,
    "oar": dask_jobqueue.OARCluster,
    "htcondor": dask_jobqueue.HTCondorCluster,
}
