"""Reads image files the way that a model's own were ingested."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from tensorflow_free_tl.flows.ingest import IngestSettings
from tensorflow_free_tl.flows.records import INGEST, RECORD
from tensorflow_free_tl.flows.sources import open_source
from tensorflow_free_tl.storage.readers.files import find_files
from tensorflow_free_tl.storage.readers.images import PICTURE_SUFFIXES
from tensorflow_free_tl.storage.readers.labels import FILE_COLUMNS, FRAME
from tensorflow_free_tl.storage.readers.tables import TABLE_SUFFIXES, column_key, read_table

logger = logging.getLogger(__name__)


def open_raw(source: Path, fitted: Mapping[str, Any]) -> xr.Dataset:
    """Open images, a video or a table of them, following a model's ingest step."""
    if "pixels" not in fitted:
        raise ValueError(
            f"{source} is not a store, and the model was not fitted on ingested images, so it "
            "cannot read any. Ingest the data first."
        )
    options: dict[str, Any] = {"kind": "images", "size": fitted["size"], "color": fitted["color"]}
    table = _find_table(source, fitted)
    if table == source:
        source = table.parent
    if fitted["kind"] == "fgnet" or (fitted["kind"] == "pointing04" and _has_boxes(source, table)):
        options["kind"] = fitted["kind"]
    elif table is not None:
        options |= _table_options(table, fitted)
    own_background = _own_background(source) if "background" in fitted else None
    if "background" in fitted:
        options["background"] = own_background or _remembered_background(source, fitted)
    dataset = open_source(IngestSettings(source=source, **options), fitted.get("template"))
    step = dataset.attrs[RECORD][INGEST]
    if not own_background and step.get("background_digest") != fitted.get("background_digest"):
        raise ValueError(f"The background {fitted['background']} has changed since the fit.")
    if fitted.get("cropped") and not step.get("cropped"):
        logger.warning("The model saw cropped images; these have no boxes and are taken whole.")
    # Folders name classes only for a model that learnt its classes from folders.
    by_folder = options["kind"] == "images" and table is None
    if by_folder and (fitted["kind"] != "images" or "table" in fitted):
        return dataset.drop_vars("y", errors="ignore")
    return dataset


def _find_table(source: Path, fitted: Mapping[str, Any]) -> Path | None:
    if source.suffix.lower() in TABLE_SUFFIXES and not source.is_dir():
        return source
    namesake = source / Path(fitted["table"]).name if "table" in fitted else None
    return namesake if namesake is not None and namesake.is_file() else None


def _has_boxes(source: Path, table: Path | None) -> bool:
    paths = find_files(source, PICTURE_SUFFIXES) if table is None else []
    return any(path.with_suffix(".txt").is_file() for path in paths)


def _table_options(table: Path, fitted: Mapping[str, Any]) -> dict[str, Any]:
    """New samples may come with or without their targets."""
    held = read_table(table, (*FILE_COLUMNS, FRAME)).columns
    options = {key: fitted.get(key) for key in ("box", "decimal", "units")} | {"table": table}
    if fitted["kind"] == "humaneva" and any(name.endswith(("_z", ".z")) for name in held):
        return options | {"kind": "humaneva"}
    targets = fitted.get("targets", ["pan", "tilt"] if fitted["kind"] == "pointing04" else [])
    return options | {"targets": targets if all(column_key(n) in held for n in targets) else []}


def _own_background(source: Path) -> Path | None:
    entries = sorted(source.iterdir()) if source.is_dir() else []
    return next((path for path in entries if path.stem.casefold() == "background"), None)


def _remembered_background(source: Path, fitted: Mapping[str, Any]) -> Path:
    background = Path(fitted["background"])
    if not background.exists():
        raise FileNotFoundError(
            f"The model's background {background} is not there. Put an image of the empty scene "
            f"with the frames in {source}, named background.png."
        )
    return background
