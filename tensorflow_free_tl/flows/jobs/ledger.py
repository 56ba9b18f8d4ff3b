"""Remembers what each stage of a job was made from, so that a rerun can reuse it."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tensorflow_free_tl
from tensorflow_free_tl.flows.naming import digest
from tensorflow_free_tl.storage.journal import Journal
from tensorflow_free_tl.storage.locations import PRIVATE, locate, redact
from tensorflow_free_tl.storage.stores import fingerprint

LEDGER = "tftl-ledger"


@cache
def code_version() -> str:
    """Return the release and a digest of its source, since a checkout changes between releases."""
    root = Path(tensorflow_free_tl.__file__).parent
    source = hashlib.sha256()
    for file in sorted(root.rglob("*.py")):
        if file.relative_to(root).parts[0] not in ("cli", "plots"):
            source.update(file.read_bytes())
    return f"{tensorflow_free_tl.__version__}+{source.hexdigest()[:12]}"


@dataclass(frozen=True)
class Stage:
    """A step of a job: its name, the output that it writes, and a digest of all its inputs."""

    name: str
    output: str
    recipe: str

    @classmethod
    def of(cls, name: str, output: str, *inputs: Any) -> "Stage":
        return cls(name, output, digest(code_version(), *inputs))


class Ledger:
    """Records of finished stages, kept in a folder or under a URL."""

    def __init__(self, path: str) -> None:
        self._journal = Journal(path)

    def claim(self) -> None:
        """Create the ledger, which marks the folder around it as a job's output."""
        self._journal.put("", {})

    def result(self, stage: Stage) -> dict[str, Any] | None:
        """Return what the stage gave, unless its inputs or its output have changed since."""
        record = self._journal.get(stage.name)
        if record is None or record["recipe"] != stage.recipe:
            return None
        return record["result"] if record["stamp"] == _stamp(stage.output) else None

    def last_result(self, stage: Stage) -> dict[str, Any] | None:
        """Return what a stage of this name last gave, whatever it was made from."""
        record = self._journal.get(stage.name)
        return record and record["result"]

    def record(self, stage: Stage, result: dict[str, Any]) -> None:
        """Note that the stage has written its output."""
        record = {"recipe": stage.recipe, "stamp": _stamp(stage.output), "result": result}
        self._journal.put(stage.name, record)


def check_output(output: str) -> None:
    """Refuse an output folder that holds anything but an earlier run's results."""
    location = locate(output)
    if location.stamp() is not None:
        raise FileExistsError(f"{redact(output)} is a file; a job's output is a folder.")
    names = [name for name in location.names() if not name.startswith(PRIVATE)]
    if names and LEDGER not in names:
        raise FileExistsError(
            f"{redact(output)} holds files that no job wrote, such as {names[0]}. "
            "Give the job an output folder of its own."
        )


def _stamp(path: str) -> str | None:
    try:
        return fingerprint(path)
    except FileNotFoundError:
        return None
