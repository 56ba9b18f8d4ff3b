"""Fitted state as a Zarr group; storage/model-format.md gives the format."""

from __future__ import annotations

import json
from typing import Any

from tensorflow_free_tl.storage.chunks import (
    CHUNK_BYTES,
    Layout,
    checksum,
    parse_layout,
    read_array,
    rows_per_chunk,
    write_array,
)
from tensorflow_free_tl.storage.commits import transaction
from tensorflow_free_tl.storage.locations import PathLike, locate, redact
from tensorflow_free_tl.storage.manifests import ROOT, Manifest, read_manifest
from tensorflow_free_tl.storage.states import Flattener, Leaf, rebuild


def write_state(state: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a model's state, whole or not at all.

    Parameters
    ----------
    state : object
        Any nesting of dict (with string keys), list, tuple, None, bool, int, float, str, NumPy
        scalars and arrays, DataArrays and Datasets.
    path : str or Path
        A local path or a URL.
    overwrite : bool
        Whether to replace a model of ours. Nothing else is ever replaced.
    """
    flattener = Flattener()
    tree = json.dumps(flattener.flatten(state))
    with transaction(path, "model", overwrite=overwrite) as change:
        layouts = [change.beside_old(_layout(*item)) for item in flattener.leaves.items()]

        def write_chunks() -> None:
            for layout in layouts:
                write_array(change.location, layout, flattener.leaves[layout.name].values)

        details = {"state": tree, "checksum": _digest(tree, layouts)}
        arrays = {layout.name: layout.document() for layout in layouts}
        change.commit(Manifest("model", details, {}, arrays), write_chunks)


def read_state(path: PathLike) -> Any:
    """Return the state that `write_state` saved, after checking every byte of it."""
    location = locate(path)
    manifest = read_manifest(location)
    if manifest is None and location.stamp() is None and ROOT not in location.names():
        raise FileNotFoundError(f"There is no saved model at {redact(path)}.")
    if manifest is None or manifest.kind != "model":
        found = f"a {manifest.kind}" if manifest else "something else"
        raise ValueError(f"{redact(path)} is not a saved model, but {found}.")
    try:
        tree = manifest.details["state"]
        parsed = [parse_layout(name, document) for name, document in manifest.arrays.items()]
        layouts = [layout for layout in parsed if layout]
        intact = _digest(tree, layouts) == manifest.details["checksum"]
    except (KeyError, TypeError, AttributeError):
        intact = False
    if not intact:
        raise ValueError(f"{location}/{ROOT} is damaged: its checksum does not match.")
    leaves = {a.name: Leaf(read_array(location, a), a.dims, a.attrs) for a in layouts}
    return rebuild(json.loads(tree), leaves)


def _layout(name: str, leaf: Leaf) -> Layout:
    shape, dtype = leaf.values.shape, leaf.values.dtype.newbyteorder("=")
    rows = rows_per_chunk(shape, dtype, CHUNK_BYTES)
    return Layout(name, leaf.dims, shape, dtype, rows, attrs=leaf.attrs)


def _digest(tree: str, layouts: list[Layout]) -> str:
    arrays = {layout.name: [layout.shape, layout.dtype.name, layout.attrs] for layout in layouts}
    return checksum(json.dumps([tree, arrays], sort_keys=True).encode()).hex()
