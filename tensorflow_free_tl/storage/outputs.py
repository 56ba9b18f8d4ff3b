"""What may be written where, and single files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tensorflow_free_tl.storage.locations import (
    PRIVATE,
    Folder,
    Location,
    PathLike,
    locate,
    locate_file,
    redact,
)
from tensorflow_free_tl.storage.locks import beside, exclusive
from tensorflow_free_tl.storage.manifests import ROOT, read_manifest

#: The file in which an unfinished write lists the arrays that it may have touched.
PENDING = f"{PRIVATE}pending"


def kind_of(path: PathLike) -> str | None:
    """Return "store" or "model" for a finished output of ours, and None for anything else."""
    manifest = read_manifest(locate(path))
    return manifest.kind if manifest else None


def check_target(path: PathLike, overwrite: bool, kind: str | None = None) -> None:
    """Refuse an output path that could not or should not be written.

    Parameters
    ----------
    path : str or Path
        A local path or a URL.
    overwrite : bool
        Whether a file, or a store or model of ours, may be replaced. No other folder ever is.
    kind : {"store", "model", "file"}, optional
        What is to be written. An output replaces only one of its own kind.
    """
    location, name = locate(path), redact(path)
    if isinstance(location, Folder):
        _check_writable(location.root)
    found = _occupant(location)
    if found is None:
        if kind == "file" and isinstance(location, Folder) and location.root.is_dir():
            raise FileExistsError(f"{name} is a folder; give the name of a file.")
        return
    if found == "folder":
        raise FileExistsError(
            f"{name} holds files that are not a store or model of ours, so it is never "
            "replaced. Choose another output, or remove it yourself."
        )
    if kind not in (None, found):
        raise FileExistsError(f"{name} is a {found}; a {kind} never replaces one. Choose another.")
    if not overwrite:
        raise FileExistsError(
            f"{name} already exists. Pass --overwrite (overwrite=True in Python) to replace it."
        )


def _occupant(location: Location) -> str | None:
    if location.stamp() is not None:
        return "file"
    names = location.names()
    if all(name.startswith(PRIVATE) for name in names):
        return None
    if manifest := read_manifest(location):
        return manifest.kind
    return None if PENDING in names and ROOT not in names else "folder"


def _check_writable(path: Path) -> None:
    parent = next(folder for folder in (*path.parents, path) if folder.exists())
    if not parent.is_dir():
        raise FileExistsError(f"Cannot write {path}, because {parent} is a file.")
    if not os.access(parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}, because {parent} is read-only.")


@contextlib.contextmanager
def whole_file(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a local path to write, which becomes `path` only if the block ends without error."""
    check_target(path, overwrite, "file")
    parent, name = locate_file(path)
    with contextlib.ExitStack() as stack:
        if isinstance(parent, Folder):
            stack.enter_context(exclusive(locate(path)))
            partial = beside(parent.root / name, "partial")
            stack.callback(partial.unlink, missing_ok=True)
            parent = Folder(parent.root, durable=(parent.root / name).exists())
        else:
            partial = Path(stack.enter_context(tempfile.TemporaryDirectory())) / name
        yield partial
        check_target(path, overwrite, "file")
        parent.upload(name, partial)


def write_file(path: PathLike, data: bytes, *, overwrite: bool = False) -> None:
    """Write a file at a local path or a URL, whole or not at all."""
    with whole_file(path, overwrite=overwrite) as partial:
        partial.write_bytes(data)
