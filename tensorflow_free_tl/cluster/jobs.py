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

_STOP_SECONDS = 10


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
        if self.process:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self.process.wait, _STOP_SECONDS)
            self.process.kill()
        await ProcessInterface.close(self)


class AllocationCluster(dask_jobqueue.JobQueueCluster):
    """Workers on the nodes that this process's own SLURM job already holds."""

    job_cls = StepJob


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
