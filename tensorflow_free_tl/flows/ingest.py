"""The ingest stage: users' files to a store."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tensorflow_free_tl.flows.settings import Settings

if TYPE_CHECKING:
    import xarray as xr


class IngestSettings(Settings):
    """What to read, and how."""

    kind: Literal["humaneva"]
    source: Path
    camera: Literal[1, 2, 3] | None = None


def open_source(settings: IngestSettings) -> "xr.Dataset":
    """Return the source as a lazy dataset."""
    from tensorflow_free_tl.storage.readers.humaneva import read_humaneva

    return read_humaneva(settings.source, settings.camera or 1)


def ingest(
    settings: IngestSettings, store: str | Path, *, overwrite: bool = False, append: bool = False
) -> None:
    """Read the source into a store."""
    from tensorflow_free_tl.storage.stores import append_store, write_store

    if append:
        append_store(open_source(settings), store)
    else:
        write_store(open_source(settings), store, overwrite=overwrite)
