"""One writer at a time for each output, with locks that a killed writer does not keep."""

from __future__ import annotations

import contextlib
import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from .locations import PRIVATE, Folder, Location, read_bytes

LEASE = f"{PRIVATE}lease-"
LEASE_SECONDS = 120.0
_ATTEMPTS = 4


def _busy(location: Location, advice: str = "") -> FileExistsError:
    return FileExistsError(f"Another process is writing {location}; wait for it to end.{advice}")


def beside(path: Path, role: str) -> Path:
    """Return the private path, next to a local output, that plays `role` for it."""
    return path.with_name(f"{PRIVATE}{role}-{path.name}")


@contextlib.contextmanager
def exclusive(location: Location) -> Iterator[Callable[[], None]]:
    """Hold the right to write `location`, and yield a check that raises if it was lost."""
    if not isinstance(location, Folder):
        with _lease(location) as confirm:
            yield confirm
        return
    with _file_lock(location):
        yield lambda: None


@contextlib.contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    import fcntl

    path = beside(folder.root, "lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Holders delete the file as they leave, and a lock on a deleted file guards nothing.
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise _busy(folder)
        except (BlockingIOError, FileNotFoundError):
            raise _busy(folder) from None
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def _lease(location: Location) -> Iterator[Callable[[], None]]:
    key = LEASE + uuid.uuid4().hex
    finished = threading.Event()

    def confirm() -> None:
        if read_bytes(location, key) is None:
            raise _busy(location, " It took over while this process was stalled.")

    def renew() -> None:
        while not finished.wait(LEASE_SECONDS / 8):
            with contextlib.suppress(OSError):
                confirm()
                _announce(location, key)

    _acquire(location, key)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        finished.set()
        renewer.join()
        location.delete([key])


def _acquire(location: Location, key: str) -> None:
    """Announce first and look second: of two rivals, at least one then sees the other."""
    for _ in range(_ATTEMPTS):
        _announce(location, key)
        rivals = [name for name in location.names() if name.startswith(LEASE) and name != key]
        if not any(_is_alive(read_bytes(location, rival)) for rival in rivals):
            location.delete(rivals)
            return
        location.delete([key])
        time.sleep(random.SystemRandom().uniform(0.02, 0.2))
    raise _busy(location, f" If it was killed, its claim lapses within {LEASE_SECONDS:.0f} s.")


def _announce(location: Location, key: str) -> None:
    lease = {"host": _host(), "pid": os.getpid(), "expires": time.time() + LEASE_SECONDS}
    location.write(key, json.dumps(lease).encode())


def _is_alive(content: bytes | None) -> bool:
    if content is None:
        return False
    lease = json.loads(content)
    if lease["host"] == _host() and not psutil.pid_exists(lease["pid"]):
        return False
    return time.time() < lease["expires"]


def _host() -> str:
    """Name the space in which this process's id has meaning; containers may share host names."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"
