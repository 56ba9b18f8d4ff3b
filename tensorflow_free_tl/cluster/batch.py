"""Workers from a batch system, through dask-jobqueue."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distributed import Security
from distributed.system import MEMORY_LIMIT

from tensorflow_free_tl.cluster.network import (
    STATUS_PAGE,
    is_loopback,
    listening_ip,
    save_for_workers,
    security_for,
)
from tensorflow_free_tl.cluster.profiles import Profile
from tensorflow_free_tl.cluster.tuning import WORKER_ENVIRONMENT

ALLOCATION = "slurm-allocation"
_SECONDS_WITHOUT_SCHEDULER = 60


@contextlib.contextmanager
def batch_cluster(profile: Profile, device: str) -> Iterator[Any]:
    """Start a scheduler in this process; leaving the context cancels every job it submitted."""
    try:
        from tensorflow_free_tl.cluster.jobs import CLUSTERS, guarded
    except ImportError:
        raise ValueError(f"A {profile.kind} cluster needs tensorflow_free_tl[jobqueue].") from None

    cluster_class = CLUSTERS[profile.kind]
    ip = listening_ip(profile)
    security = security_for(profile, ip)
    options = job_options(profile, ip, device)
    command = "srun" if profile.kind == ALLOCATION else cluster_class.job_cls.submit_command
    if not shutil.which(command.split()[0]):
        raise FileNotFoundError(f"A {profile.kind} cluster needs {command}, which is not on PATH.")
    profile.log_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="keys-", dir=profile.log_directory) as keys:
        security = security and save_for_workers(security, Path(keys))
        options |= _scheduler_options(ip, security)
        with cluster_class(job_cls=guarded(cluster_class.job_cls), **options) as cluster:
            yield cluster


def _scheduler_options(ip: str, security: Security | None) -> dict[str, Any]:
    return {
        "security": security,
        "protocol": "tls://" if security else "tcp://",
        "scheduler_options": {"host": ip, "dashboard": False, "dashboard_address": STATUS_PAGE},
    }


def job_options(profile: Profile, ip: str, device: str) -> dict[str, Any]:
    """Return dask-jobqueue's options for a job of one worker, quoted for the job's script."""
    # Batch systems read this path from a comment, where no quoting works on all of them.
    if not re.fullmatch(r"[\w./+@-]+", str(profile.log_directory)):
        raise ValueError(
            f"log_directory is {profile.log_directory}; choose one without spaces or symbols."
        )
    arguments = ["--no-dashboard", "--dashboard-address", STATUS_PAGE]
    if is_loopback(ip):
        arguments += ["--host", ip]
    elif profile.interface:
        arguments += ["--interface", profile.interface]
    exports = [f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()]
    options = {
        "job_name": "tftl-worker",
        "processes": 1,
        "cores": profile.threads or 1,
        "memory": profile.memory_limit,
        "python": shlex.quote(profile.python or sys.executable),
        "local_directory": profile.local_directory and _quote_path(profile.local_directory),
        "log_directory": str(profile.log_directory),
        # A job that leaves the queue after its driver was killed gives up by itself.
        "death_timeout": _SECONDS_WITHOUT_SCHEDULER,
        "job_script_prologue": [*profile.prologue, *exports],
        "worker_extra_args": arguments,
    }
    directives = list(profile.directives)
    if device == "cuda" and not any("gpu" in line.lower() for line in directives):
        directives.append(_gpu_directive(profile.kind))
    if profile.kind == ALLOCATION:
        return options | _step_options(profile, directives)
    account = "account" if profile.kind in ("slurm", "pbs", "moab") else "project"
    queueing = {"queue": profile.queue, account: profile.account, "walltime": profile.walltime}
    options |= {key: value for key, value in queueing.items() if value}
    if profile.kind == "htcondor":
        pairs = (line.partition("=") for line in directives)
        options["job_extra_directives"] = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        options["job_extra_directives"] = directives
    if taken := sorted(profile.options.keys() & {*options, *_scheduler_options(ip, None)}):
        raise ValueError(f"options.{taken[0]} is set from the profile's own keys; remove it.")
    return options | profile.options


def _quote_path(path: str) -> str:
    """Quote a path for a shell, but let the node fill in variables such as $TMPDIR."""
    parts = re.split(r"(\$\w+|\$\{\w+\})", path)
    return "".join(f'"{part}"' if odd % 2 else shlex.quote(part) for odd, part in enumerate(parts))


def _gpu_directive(kind: str) -> str:
    if kind not in ("slurm", ALLOCATION):
        raise ValueError(f"With device='cuda', add a directive that asks {kind} for one GPU.")
    return "--gres=gpu:1" if kind == "slurm" else "--gpus-per-task=1"


def count_workers(profile: Profile) -> int:
    """Return how many workers to expect: in an allocation, one for each of its tasks."""
    if profile.kind != ALLOCATION:
        return profile.workers or 1
    if "SLURM_JOB_ID" not in os.environ:
        raise ValueError("A slurm-allocation cluster works only inside sbatch or salloc.")
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        raise ValueError("Run this command once, without srun; it starts its own workers.")
    tasks = int(os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", "1"))
    if (profile.workers or 0) > tasks:
        raise ValueError(f"workers is {profile.workers}, but the allocation has {tasks} tasks.")
    return profile.workers or tasks


def _step_options(profile: Profile, directives: list[str]) -> dict[str, Any]:
    workers = count_workers(profile)
    threads = profile.threads or int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
    srun = [
        f"--ntasks={workers}",
        f"--cpus-per-task={threads}",
        f"--output={profile.log_directory}/tftl-worker-%J-%t.out",
        "--job-name=tftl-worker",
        "--overlap",
        "--quiet",
        # The loss of one worker or node must not end the others.
        "--kill-on-bad-exit=0",
        "--wait=0",
        "--no-kill",
        *(word for line in directives for word in shlex.split(line)),
    ]
    memory = profile.memory_limit or f"{_task_memory(workers, threads)}B"
    return {"srun": srun, "cores": threads, "memory": memory}


def _task_memory(workers: int, threads: int) -> int:
    """Return a task's share of the allocation, less a fifth for this process on its node."""
    if per_cpu := int(os.environ.get("SLURM_MEM_PER_CPU", 0)):
        return per_cpu * 2**20 * threads * 4 // 5
    per_node = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * 2**20 or MEMORY_LIMIT
    crowds = re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_TASKS_PER_NODE", str(workers)))
    return per_node // min(workers, max(map(int, crowds))) * 4 // 5


def submit(cluster: Any, profile: Profile) -> None:
    """Submit the jobs and wait for the batch system's answer, so that a refusal is seen."""

    async def submitted() -> None:
        await cluster.scale(jobs=1 if profile.kind == ALLOCATION else count_workers(profile))
        await cluster

    cluster.sync(submitted)
    for job in cluster.workers.values():
        if job.refusal is not None:
            raise ValueError(f"The batch system refused a worker's job: {job.refusal}")


def jobs_ended(cluster: Any, profile: Profile) -> bool:
    """Tell whether every job has ended; only SLURM is asked, and others are assumed to wait."""
    jobs = list(cluster.workers.values())
    if profile.kind == ALLOCATION:
        return all(job.process.poll() is not None for job in jobs)
    if profile.kind != "slurm":
        return False
    command = ["squeue", "--noheader", "--jobs", ",".join(job.job_id for job in jobs)]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    return not listing.stdout.strip() and (
        not listing.returncode or "Invalid job" in listing.stderr
    )
