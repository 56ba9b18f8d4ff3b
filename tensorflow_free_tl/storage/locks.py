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
def exclusive(output: Location) -> Iterator[Callable[[], None]]:
    """Hold the right to write `output`, and yield a check that raises if it was lost."""
    with contextlib.ExitStack() as stack:
        if not isinstance(output, Folder):
            yield stack.enter_context(_lease(output, output, LEASE))
            return
        output.root.parent.mkdir(parents=True, exist_ok=True)
        if stack.enter_context(_file_lock(output)):
            yield lambda: None
        else:
            prefix = f"{beside(output.root, 'lease').name}{PRIVATE}"
            yield stack.enter_context(_lease(output, Folder(output.root.parent), prefix))


@contextlib.contextmanager
def _file_lock(output: Folder) -> Iterator[bool]:
    """Yield whether the system has file locks; some cluster file systems do not."""
    path = beside(output.root, "lock")
    with path.open("a") as file:
        try:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Holders delete the file as they leave, and a lock on a deleted file guards nothing.
            current = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            raise _busy(output) from None
        except (ImportError, OSError):
            pass
        else:
            if not current:
                raise _busy(output)
            try:
                yield True
            finally:
                path.unlink(missing_ok=True)
            return
    with contextlib.suppress(OSError):
        path.unlink()
    yield False


@contextlib.contextmanager
def _lease(output: Location, location: Location, prefix: str) -> Iterator[Callable[[], None]]:
    key = prefix + uuid.uuid4().hex
    finished = threading.Event()

    def confirm() -> None:
        if read_bytes(location, key) is None:
            raise _busy(output, " It took over while this process was stalled.")

    def renew() -> None:
        while not finished.wait(LEASE_SECONDS / 8):
            with contextlib.suppress(OSError):
                confirm()
                _announce(location, key)

    if not _acquire(location, prefix, key):
        raise _busy(output, f" If it was killed, its claim lapses within {LEASE_SECONDS:.0f} s.")
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        finished.set()
        renewer.join()
        location.delete([key])


def _acquire(location: Location, prefix: str, key: str) -> bool:
    """Announce first and look second: of two rivals, at least one then sees the other."""
    for _ in range(_ATTEMPTS):
        _announce(location, key)
        rivals = [name for name in location.names() if name.startswith(prefix) and name != key]
        if not any(_is_alive(read_bytes(location, rival)) for rival in rivals):
            location.delete(rivals)
            return True
        location.delete([key])
        time.sleep(random.SystemRandom().uniform(0.02, 0.2))
    return False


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
