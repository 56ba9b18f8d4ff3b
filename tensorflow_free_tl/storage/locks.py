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
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from tensorflow_free_tl.storage.locations import PRIVATE, Folder, Location, read_bytes

LEASE = f"{PRIVATE}lease-"
LEASE_SECONDS = 120.0
_ATTEMPTS = 4


def _busy(location: object, advice: str = "") -> FileExistsError:
    return FileExistsError(f"Another process is writing {location}; wait for it to end.{advice}")


def beside(path: Path, role: str) -> Path:
    """Return the private path, next to a local output, that plays `role` for it."""
    return path.with_name(f"{PRIVATE}{role}-{path.name}")


@dataclass(frozen=True)
class Lease:
    """A right to write `output` that lapses unless the file `key` in `location` is renewed."""

    output: str
    location: Location
    key: str

    @property
    def proof(self) -> str:
        """A second file, which is never renewed: a late renewal could bring back the first."""
        return f"{self.key}-held"

    def confirm(self) -> None:
        """Raise if another writer has taken over; this works in any process."""
        if read_bytes(self.location, self.proof) is None:
            raise _busy(self.output, " It took over while this process was stalled.")


@contextlib.contextmanager
def exclusive(output: Location) -> Iterator[Lease | None]:
    """Hold the right to write `output`; yield its lease, or None if it cannot be lost."""
    with contextlib.ExitStack() as stack:
        if not isinstance(output, Folder):
            yield stack.enter_context(_lease(output, output, LEASE))
            return
        output.root.parent.mkdir(parents=True, exist_ok=True)
        if stack.enter_context(_file_lock(output)):
            yield None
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
def _lease(output: Location, location: Location, prefix: str) -> Iterator[Lease]:
    lease = Lease(str(output), location, prefix + uuid.uuid4().hex)
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(LEASE_SECONDS / 8):
            with contextlib.suppress(OSError):
                lease.confirm()
                _announce(location, lease.key, time.time() + LEASE_SECONDS)

    if not _acquire(lease, prefix):
        raise _busy(output, f" If it was killed, its claim lapses within {LEASE_SECONDS:.0f} s.")
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield lease
    finally:
        finished.set()
        renewer.join()
        location.delete([lease.proof, lease.key])


def _acquire(lease: Lease, prefix: str) -> bool:
    """Announce first and look second: of two rivals, at least one then sees the other."""
    location, own = lease.location, [lease.proof, lease.key]
    for _ in range(_ATTEMPTS):
        _announce(location, lease.key, time.time() + LEASE_SECONDS)
        _announce(location, lease.proof, expires=0)
        rivals = [name for name in location.names() if name.startswith(prefix) and name not in own]
        if not any(_is_alive(read_bytes(location, rival)) for rival in rivals):
            location.delete(rivals)
            return True
        location.delete(own)
        time.sleep(random.SystemRandom().uniform(0.02, 0.2))
    return False


def _announce(location: Location, key: str, expires: float) -> None:
    lease = {"host": _host(), "pid": os.getpid(), "expires": expires}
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
