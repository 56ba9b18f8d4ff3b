"""Brings a store or raw images to the form that a model was fitted on."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from tensorflow_free_tl.flows.naming import digest
from tensorflow_free_tl.flows.preprocessing import catch_up
from tensorflow_free_tl.flows.records import FEATURES, INGEST, PIXEL_KEYS, RECORD, differences
from tensorflow_free_tl.storage.locations import is_url
from tensorflow_free_tl.storage.outputs import PENDING
from tensorflow_free_tl.storage.readers.files import find_files
from tensorflow_free_tl.storage.readers.tables import TABLE_SUFFIXES
from tensorflow_free_tl.storage.stores import fingerprint, open_store

_STORE_MARKS = ("zarr.json", ".zgroup", ".zmetadata", PENDING)


def is_raw(source: str | Path) -> bool:
    """Tell images, videos, their folders and their tables from stores and NetCDF files."""
    path = Path(source)
    if "://" in os.fspath(source) or path.suffix.lower() == ".zarr":
        return False
    if path.is_dir():
        return not any((path / mark).exists() for mark in _STORE_MARKS)
    # The readers load every decoder, which a store does not need.
    from tensorflow_free_tl.storage.readers.images import PICTURE_SUFFIXES

    return path.suffix.lower() in PICTURE_SUFFIXES | TABLE_SUFFIXES


def files_fingerprint(source: str) -> str:
    """Return the fingerprint of a file or folder, or of everything that a pattern matches."""
    matches = [] if is_url(source) or os.path.exists(source) else sorted(glob.glob(source))
    return digest({name: fingerprint(name) for name in matches}) if matches else fingerprint(source)


def input_fingerprint(source: str, preprocessing: Mapping[str, Any] | None) -> str:
    """Return a fingerprint of all that `open_for_model` reads: for a table, its images too."""
    own, path = files_fingerprint(source), Path(source)
    reads_images = "pixels" in (preprocessing or {}).get(INGEST, {})
    if not (reads_images and path.suffix.lower() in TABLE_SUFFIXES and path.is_file()):
        return own
    from tensorflow_free_tl.storage.readers.images import PICTURE_SUFFIXES

    return digest(own, [fingerprint(file) for file in find_files(path.parent, PICTURE_SUFFIXES)])


def open_for_model(source: str | Path, preprocessing: Mapping[str, Any] | None) -> xr.Dataset:
    """Open a store, or raw images, in the form that a model was fitted on.

    Parameters
    ----------
    source
        A store or NetCDF file at any stage of the preprocessing; or an image, a video, a folder
        of them, or a table that lists them.
    preprocessing
        The record of the store that the model was fitted on.
    """
    record = preprocessing or {}
    fitted = record.get(INGEST, {})
    dataset = _open(source, fitted)
    own = dataset.attrs.get(RECORD) or {}
    if not own and _holds_features(dataset, record):
        return dataset
    given = own.get(INGEST, {})
    # Faces aligned elsewhere have no template to compare, and a HoG suits frames of any shape.
    free = {"template": "template" not in given, "shape": _ends_in_hog(record)}
    keys = [
        key for key in PIXEL_KEYS if "pixels" in fitted and "pixels" in given and not free.get(key)
    ]
    if found := differences(fitted, given, keys):
        raise ValueError(
            f"The model's images had {found} as in {source}. Ingest these with the same settings."
        )
    # HumanEva's .mat files hold a HoG that no step of ours made.
    if ("camera" in given and _ends_in_hog(record)) or ("camera" in fitted and _ends_in_hog(own)):
        return dataset
    return catch_up(dataset, record)


def _open(source: str | Path, fitted: Mapping[str, Any]) -> xr.Dataset:
    if not is_raw(source):
        return open_store(source)
    from tensorflow_free_tl.flows.raw_images import open_raw

    return open_raw(Path(source), fitted)


def _ends_in_hog(record: Mapping[str, Any]) -> bool:
    return [step["kind"] for step in record.get(FEATURES, [])][-1:] == ["hog"]


def _holds_features(dataset: xr.Dataset, record: Mapping[str, Any]) -> bool:
    """Tell whether data with no record has axes that only a feature gives."""
    return bool(record.get(FEATURES)) and not {"orientation", "bin"}.isdisjoint(dataset.dims)
