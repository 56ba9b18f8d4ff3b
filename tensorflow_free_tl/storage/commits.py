"""Change a store or model so that readers see the old version or the new one, never a mix.

New chunks go to keys that the old version does not use, and replacing the root document then
switches every array at once. Only single files need be replaced atomically, so the same steps
hold on object stores. storage/store-format.md gives the protocol.
"""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tensorflow_free_tl.storage.chunks import CHUNK_KEY, Layout, is_array_name, parse_layout
from tensorflow_free_tl.storage.encoding import as_json
from tensorflow_free_tl.storage.fencing import fenced
from tensorflow_free_tl.storage.locations import (
    WRITING,
    Folder,
    Location,
    PathLike,
    locate,
    read_bytes,
    unfinished,
)
from tensorflow_free_tl.storage.locks import beside, exclusive
from tensorflow_free_tl.storage.manifests import ROOT, Manifest, read_manifest
from tensorflow_free_tl.storage.outputs import PENDING, check_target


@dataclass(frozen=True)
class Transaction:
    """A write in progress: where its chunks go, and the version that it will replace."""

    location: Location
    old: Manifest | None

    def beside_old(self, layout: Layout) -> Layout:
        """Return `layout` with chunk keys that the old array of that name does not use."""
        old = self.old.arrays.get(layout.name, {}) if self.old else {}
        taken = old.get("chunk_key_encoding", {}).get("name")
        return replace(layout, spelling=int(taken == "default"))

    def commit(self, manifest: Manifest, write_chunks: Callable[[], None]) -> None:
        """Write the chunks, then make `manifest` the current version."""
        for name in manifest.arrays:
            if not is_array_name(name):
                raise ValueError(f"{name!r} cannot name a stored variable; rename it.")
        root = _dump(manifest.document())
        earlier = json.loads(read_bytes(self.location, PENDING) or b"[]")
        leftovers = {*earlier, *(self.old.arrays if self.old else ())}
        touched = leftovers | set(manifest.arrays)
        self.location.write(PENDING, _dump(sorted(touched)))
        try:
            write_chunks()
        except BaseException:
            # Whatever cannot be tidied now is listed as pending, and the next write removes it.
            with contextlib.suppress(OSError):
                self._sweep(touched, self.old)
            raise
        self.location.write(ROOT, root)
        for name, document in manifest.arrays.items():
            self.location.write(f"{name}/{ROOT}", _dump(document))
        self._sweep(leftovers, manifest)

    def _sweep(self, names: Iterable[str], current: Manifest | None) -> None:
        """Delete the files of the named arrays that `current` does not use, and nothing else."""
        for name in filter(is_array_name, names):
            used = set()
            if current and name in current.arrays:
                if (layout := parse_layout(name, current.arrays[name])) is None:
                    continue
                used = {f"{name}/{ROOT}", *map(layout.key, range(layout.n_chunks))}
            self.location.delete(filter(_is_array_file, self.location.stamps(name).keys() - used))
        self.location.delete([*unfinished(self.location), PENDING])


def _is_array_file(key: str) -> bool:
    inner = key.partition("/")[2]
    partial = key.rpartition("/")[2].startswith(WRITING)
    return partial or inner == ROOT or CHUNK_KEY.fullmatch(inner) is not None


def _dump(document: Any) -> bytes:
    return json.dumps(document, default=as_json).encode()


@contextlib.contextmanager
def transaction(path: PathLike, kind: str, *, overwrite: bool) -> Iterator[Transaction]:
    """Lock `path` for writing a store or a model, and yield the means to commit it."""
    check_target(path, overwrite, kind)
    location = locate(path)
    with exclusive(location) as lease:
        if isinstance(location, Folder):
            if not location.root.exists():
                with _staged(location) as staging:
                    yield Transaction(fenced(staging, lease), None)
                return
            location = Folder(location.root, durable=(location.root / ROOT).exists())
        location = fenced(location, lease)
        # Another writer may have finished between the first check and now.
        check_target(path, overwrite, kind)
        yield Transaction(location, read_manifest(location))


@contextlib.contextmanager
def _staged(folder: Folder) -> Iterator[Folder]:
    """Build a first version out of sight, so that the path exists only once it is whole."""
    staging = beside(folder.root, "partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        yield Folder(staging)
        staging.rename(folder.root)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
