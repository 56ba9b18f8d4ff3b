"""A folder or a URL prefix, seen as a flat set of files that are each written whole."""

from __future__ import annotations

import contextlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol
from urllib.parse import unquote, urlsplit, urlunsplit

PathLike = str | os.PathLike[str]

#: Every lock, marker and unfinished file that we make has a name that begins with this.
PRIVATE = ".tftl-"
WRITING = f"{PRIVATE}writing-"


class Location(Protocol):
    """Files under one root, named by keys with forward slashes."""

    def open(self, key: str) -> BinaryIO:
        """Open a file for reading, or raise FileNotFoundError."""

    def write(self, key: str, *parts: Any) -> None:
        """Replace a file, in one step, with the given buffers joined."""

    def upload(self, key: str, source: Path) -> None:
        """Replace a file, in one step, with a local file, which may be moved."""

    def move(self, source: str, key: str) -> None:
        """Replace a file, in one step, with another of these, or raise FileNotFoundError."""

    def names(self) -> list[str]:
        """List the files and folders directly under the root."""

    def stamps(self, folder: str = "") -> dict[str, str]:
        """Map each key under `folder` to text that changes whenever its file does."""

    def stamp(self) -> str | None:
        """Return the stamp of the root itself if it is a file, and otherwise None."""

    def delete(self, keys: Iterable[str]) -> None:
        """Delete those of the files that exist."""


def is_url(path: PathLike) -> bool:
    """Tell whether `path` names something other than a local file or folder."""
    return "://" in os.fspath(path) and not os.fspath(path).startswith("file://")


def redact(path: PathLike) -> str:
    """Return `path` as text without the user, password or query that a URL may hold."""
    text = os.fspath(path)
    if "://" not in text:
        return text
    # Secrets may hold unescaped slashes, so everything up to the last @ goes.
    return re.sub(r"\?.*", "", re.sub(r"://[^/@:]*(:.*)?@", "://", text))


def local_path(path: PathLike) -> Path:
    """Return the absolute form of a local path, which workers in any folder can use."""
    text = os.fspath(path)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    return Path(text).expanduser().resolve()


def locate(path: PathLike) -> Location:
    """Return the files under a local path or a URL."""
    if not is_url(path):
        return Folder(local_path(path))
    from tensorflow_free_tl.storage.remote import locate_url

    return locate_url(os.fspath(path).rstrip("/"))


def locate_file(path: PathLike) -> tuple[Location, str]:
    """Return the location that holds a file, and the file's key in it."""
    if not is_url(path):
        file = local_path(path)
        return Folder(file.parent), file.name
    url = urlsplit(os.fspath(path))
    parent, _, name = url.path.rpartition("/")
    return locate(urlunsplit(url._replace(path=parent))), name


def read_bytes(location: Location, key: str) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    try:
        with location.open(key) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def partial_name() -> str:
    """Return a fresh name for a file that is still being written."""
    return WRITING + uuid.uuid4().hex


def unfinished(location: Location) -> list[str]:
    """List the files directly under the root that are, or were, still being written."""
    return [name for name in location.names() if name.startswith(WRITING)]


@dataclass(frozen=True)
class Folder:
    """A folder on a local or network file system.

    With `durable`, files reach the disk before they take their names. That costs milliseconds
    a file, so it is kept for writes that replace something.
    """

    root: Path
    durable: bool = False

    def __str__(self) -> str:
        return str(self.root)

    def open(self, key: str) -> BinaryIO:
        return open(f"{self.root}/{key}", "rb", buffering=0)

    def write(self, key: str, *parts: Any) -> None:
        partial = self._make_folders(key) / partial_name()
        try:
            with partial.open("wb") as file:
                file.writelines(parts)
            self.upload(key, partial)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def upload(self, key: str, source: Path) -> None:
        if self.durable:
            with source.open("rb+") as file:
                os.fsync(file.fileno())
        os.replace(source, f"{self.root}/{key}")

    def move(self, source: str, key: str) -> None:
        self._make_folders(key)
        os.replace(self.root / source, self.root / key)

    def names(self) -> list[str]:
        return os.listdir(self.root) if self.root.is_dir() else []

    def stamps(self, folder: str = "") -> dict[str, str]:
        start = self.root / folder
        return dict(_walk(str(start), folder and f"{folder}/")) if start.is_dir() else {}

    def stamp(self) -> str | None:
        return _stamp(self.root.stat()) if self.root.exists() and not self.root.is_dir() else None

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for parent in Path(key).parents[:-1]:
                    (self.root / parent).rmdir()

    def _make_folders(self, key: str) -> Path:
        # The root is never made here, so a straggling task cannot revive an abandoned output.
        folder = self.root
        for name in key.split("/")[:-1]:
            folder /= name
            folder.mkdir(exist_ok=True)
        return folder


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _walk(
    folder: str, prefix: str, above: frozenset[tuple[int, int]] = frozenset()
) -> Iterator[tuple[str, str]]:
    status = os.stat(folder)
    identity = (status.st_dev, status.st_ino)
    if identity in above:  # a link back to a parent would never end
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {identity})
            else:
                with contextlib.suppress(FileNotFoundError):
                    yield prefix + entry.name, _stamp(entry.stat())
