"""Finding a source's files, in the order a person would count them."""

import glob
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}


def natural_key(name: str | Path) -> tuple[list[str | int], str]:
    """Return a sort key under which "s2" comes before "S10"."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], str(name)


def find_files(source: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files that `source` stands for, in natural order.

    Parameters
    ----------
    source
        A file, a folder (searched at every depth) or a pattern such as ``data/*.nc``.
    suffixes
        Lower-case endings of the files wanted from a folder. Hidden files are passed over.
    """
    if source.is_file():
        return [source]
    if source.is_dir():
        found = [path for path in _walk(source) if path.suffix.lower() in suffixes]
        if not found:
            raise FileNotFoundError(f"{source} holds no {', '.join(sorted(suffixes))} files.")
    else:
        found = [Path(name) for name in glob.glob(str(source)) if os.path.isfile(name)]
        if not found:
            raise FileNotFoundError(f"{source} does not exist.")
    return sorted(found, key=natural_key)


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back to a parent would never end
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, above | {real})
            else:
                yield folder / entry.name


def label_of(path: Path, source: Path) -> str:
    """Return a file's name as seen from its source, the same on every system."""
    return path.relative_to(source).as_posix() if path.parent.is_relative_to(source) else path.name


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into an error that names the file."""
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
