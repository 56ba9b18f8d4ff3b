"""Cluster profiles: what a TOML file, an address or the word "local" asks for."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tensorflow_free_tl.storage.locations import redact
from tensorflow_free_tl.storage.settings import Table
from tensorflow_free_tl.storage.toml_files import load_toml, suggestion, validated

MAX_WORKERS = 10_000
MIN_MEMORY_BYTES = 200 * 10**6

_STARTED = {"threads", "memory_limit", "host", "interface", "local_directory"}
_JOBS = _STARTED | {"prologue", "python", "log_directory", "directives"}
_KEYS = {
    "local": _STARTED,
    "scheduler": {"address", "scheduler_file"},
    "slurm-allocation": _JOBS,
}
_QUEUE_KEYS = _JOBS | {"queue", "account", "walltime", "options"}
_PATIENCE = {"scheduler": 30.0, "local": 120.0, "slurm-allocation": 300.0}
_COMMON_KEYS = {"kind", "workers", "timeout", "tls"}


def _word(text: str) -> str:
    if not re.fullmatch(r"\w[\w.,:@+/-]*", text):
        raise ValueError(f"{text!r} must be one word of letters, digits and .,:@+/-")
    return text


def _line(text: str) -> str:
    if len(text.splitlines()) != 1:
        raise ValueError(f"{text!r} must be one line")
    return text


def _memory(text: str) -> str:
    from dask.utils import parse_bytes

    if not re.fullmatch(r"\s*\d+(\.\d+)?\s*[kmgt]i?b?\s*", text, flags=re.IGNORECASE):
        raise ValueError(f"{text!r} is not an amount of memory, such as '2GB' or '1.5GiB'")
    if parse_bytes(text) < MIN_MEMORY_BYTES:
        raise ValueError(f"{text!r} is too little for a worker to start; give at least 200MB")
    return text


Word = Annotated[str, AfterValidator(_word)]
Line = Annotated[str, AfterValidator(_line)]
# These reach a job's script in quotes, where a shell would not expand ~.
WorkerPath = Annotated[Line, AfterValidator(os.path.expanduser)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=MAX_WORKERS)]


class Certificates(Table):
    """PEM files with which every process of a cluster proves itself to the others."""

    ca_file: Path
    cert: Path
    key: Path


class Profile(Table):
    """Where workers come from; docs/clusters.md describes each key."""

    kind: Literal[
        "local", "scheduler", "slurm", "slurm-allocation", "pbs", "sge", "lsf", "moab", "oar",
        "htcondor",
    ]  # fmt: skip
    workers: Count | None = None
    threads: Count | None = None
    memory_limit: Annotated[str, AfterValidator(_memory)] | None = None
    timeout: Seconds | None = None
    tls: Certificates | bool | None = None
    host: Word | None = None
    interface: Word | None = None
    local_directory: WorkerPath | None = None
    address: str | None = None
    scheduler_file: Path | None = None
    queue: Word | None = None
    account: Word | None = None
    walltime: Word | None = None
    directives: tuple[Line, ...] = ()
    prologue: tuple[str, ...] = ()
    python: WorkerPath | None = None
    log_directory: Path = Path("~/.tftl/cluster")
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def patience(self) -> float:
        """Seconds for which to wait for a scheduler, or go without any worker."""
        return self.timeout or _PATIENCE.get(self.kind, 3600.0)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        allowed = _COMMON_KEYS | _KEYS.get(self.kind, _QUEUE_KEYS)
        if odd := sorted(self.model_fields_set - allowed):
            raise ValueError(f"{odd[0]} does not apply to a cluster of kind {self.kind!r}")
        if self.kind == "scheduler":
            if (self.address is None) == (self.scheduler_file is None):
                raise ValueError("Give either address or scheduler_file")
            if self.tls is True:
                raise ValueError("tls must be a table with the scheduler's ca_file, cert and key")
        elif self.host and self.interface:
            raise ValueError("Give host or interface, not both")
        elif self.kind != "local" and not (self.host or self.interface):
            raise ValueError(
                "Say where workers can reach this machine: interface = 'ib0', for example, or "
                "host = 'hostname' for the machine's own name"
            )
        if self.kind not in _KEYS and self.memory_limit is None:
            raise ValueError("memory_limit is missing; each worker's job asks the queue for it")
        return self


def find_profile(
    cluster: str | os.PathLike[str] | None, workers: int | None, memory_limit: str | None
) -> Profile:
    """Return the profile that `cluster` names, with `workers` and `memory_limit` overriding it."""
    name = "local" if cluster is None else os.fspath(cluster)
    given = {"workers": workers, "memory_limit": memory_limit}
    overrides = {key: value for key, value in given.items() if value is not None}
    if name == "local":
        return validated(Profile, {"kind": "local"} | overrides)
    if re.fullmatch(r"(\w+://)?[\w.\[\]:-]+:\d+/?", name):
        return validated(Profile, {"kind": "scheduler", "address": name.rstrip("/")} | overrides)
    file = Path(name).expanduser()
    if file.suffix == ".json":
        return validated(Profile, {"kind": "scheduler", "scheduler_file": file} | overrides)
    if file.suffix != ".toml" and not file.is_file():
        choices = ["local", "an address such as tcp://host:8786", "a profile ending in .toml"]
        raise ValueError(f"There is no cluster {redact(name)!r}. {suggestion(name, choices)}")
    mapping = load_toml(file)
    try:
        return _anchored(validated(Profile, mapping | overrides), file.absolute().parent)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _anchored(table: Any, folder: Path) -> Any:
    """Make a profile's relative paths start at its own folder."""
    changes = {
        key: folder / value.expanduser() if isinstance(value, Path) else _anchored(value, folder)
        for key, value in table
        if isinstance(value, Path | Table)
    }
    return table.model_copy(update=changes)
