"""Memory at hand, and what a fit will do with it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil


def size_text(n_bytes: float) -> str:
    """Write a number of bytes for people."""
    for unit in ("B", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} TB"


@cache
def process_memory() -> int:
    """Return the bytes that this process may use: the machine's, or its batch job's share."""
    limit = psutil.virtual_memory().total
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controller, path = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        # SLURM puts the limit on the job, which is an ancestor of the step's own group.
        for group in (Path(path), *Path(path).parents) if name else ():
            file = Path(f"/sys/fs/cgroup/{controller}/{group}/{name}")
            if file.exists() and (text := file.read_text().strip()).isdigit():
                limit = min(limit, int(text))
    return limit


@dataclass(frozen=True)
class Memory:
    """Bytes of working space, beside the data itself: on the driver and in each task."""

    driver: int
    task: int


@dataclass(frozen=True)
class Plan:
    """What a fit would do; `passes` is in words, since most counts depend on the data."""

    route: str
    passes: str
    data_bytes: int
    driver_bytes: int
    task_bytes: int

    def __str__(self) -> str:
        return (
            f"route   {self.route}\n"
            f"passes  {self.passes}, each over {size_text(self.data_bytes)}\n"
            f"memory  about {size_text(self.driver_bytes)} on the driver and "
            f"{size_text(self.task_bytes)} in each task, beside the blocks of data"
        )
