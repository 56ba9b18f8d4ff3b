"""Keeps a writer that stalled, and lost its lease, from replacing the next writer's files.

A file is sent under a temporary name, the lease is confirmed, and only then is the file renamed.
Whoever takes a lease deletes all temporary files first. So wherever the old writer stalled, either
it finds its lease gone, or it has nothing left to rename.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tensorflow_free_tl.storage.locations import Location, partial_name, unfinished
from tensorflow_free_tl.storage.locks import Lease


def fenced(location: Location, lease: Lease | None) -> Location:
    """Shut out earlier writers, and return `location` as the holder of `lease` must use it."""
    if lease is None:
        return location
    guarded = _Fenced(location, lease)
    guarded.delete(unfinished(location))
    return guarded


@dataclass(frozen=True)
class _Fenced:
    files: Location
    lease: Lease

    def __str__(self) -> str:
        return str(self.files)

    def write(self, key: str, *parts: Any) -> None:
        partial = partial_name()
        try:
            self.files.write(partial, *parts)
            self.move(partial, key)
        except OSError:
            with contextlib.suppress(OSError):
                self.files.delete([partial])
            self.lease.confirm()  # a lost lease is the better explanation
            raise

    def upload(self, key: str, source: Path) -> None:
        self.write(key, source.read_bytes())

    def move(self, source: str, key: str) -> None:
        self.lease.confirm()
        self.files.move(source, key)

    def delete(self, keys: Iterable[str]) -> None:
        if keys := list(keys):
            self.lease.confirm()
            self.files.delete(keys)

    def open(self, key: str) -> BinaryIO:
        return self.files.open(key)

    def names(self) -> list[str]:
        return self.files.names()

    def stamps(self, folder: str = "") -> dict[str, str]:
        return self.files.stamps(folder)

    def stamp(self) -> str | None:
        return self.files.stamp()
