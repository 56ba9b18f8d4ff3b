"""Zarr stores and NetCDF files that other programs wrote."""

from __future__ import annotations

import json
import os
import uuid
from typing import Any

import xarray as xr

from tensorflow_free_tl.storage.chunks import CHUNK_BYTES, rows_per_chunk
from tensorflow_free_tl.storage.locations import (
    Folder,
    Location,
    PathLike,
    locate,
    locate_file,
    read_bytes,
    redact,
)
from tensorflow_free_tl.storage.manifests import ROOT
from tensorflow_free_tl.storage.outputs import PENDING
from tensorflow_free_tl.storage.remote import Bucket


def open_foreign(path: PathLike) -> xr.Dataset:
    """Open a Zarr group or a NetCDF file lazily, under Dask names that no earlier opening has."""
    location, name = locate(path), redact(path)
    consolidated = _is_consolidated(location)
    is_file = consolidated is None
    if is_file and location.stamp() is None:
        raise _not_a_store(location, name)
    try:
        dataset = _open_netcdf(path) if is_file else _open_zarr(path, consolidated)
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError) as error:
        kind = "NetCDF file" if is_file else "Zarr group with named dimensions"
        reason = str(error).replace(os.fspath(path), name)
        raise ValueError(f"{name} is not a readable {kind}: {reason}") from None
    for key, array in dataset.data_vars.items():
        variable = array.variable
        if variable.ndim and variable.size:
            dataset[key] = variable.chunk(_chunks(variable), name=f"read-{uuid.uuid4().hex}")
    return dataset


def _is_consolidated(location: Location) -> bool | None:
    """Tell whether a Zarr group has consolidated metadata; None means that there is no group."""
    if root := read_bytes(location, ROOT):
        return bool(json.loads(root).get("consolidated_metadata"))
    if read_bytes(location, ".zmetadata"):
        return True
    return False if read_bytes(location, ".zgroup") or read_bytes(location, ".zarray") else None


def _not_a_store(location: Location, name: str) -> Exception:
    names = location.names()
    if PENDING in names:
        return FileNotFoundError(f"{name} holds only a write that never finished; write it again.")
    if names or (isinstance(location, Folder) and location.root.exists()):
        return ValueError(f"{name} is a folder, but not a Zarr store: it has no {ROOT}.")
    return FileNotFoundError(f"{name} does not exist.")


def _open_netcdf(path: PathLike) -> xr.Dataset:
    parent, name = locate_file(path)
    # The NetCDF library reads only local files and memory.
    source: Any = parent.root / name if isinstance(parent, Folder) else read_bytes(parent, name)
    return xr.open_dataset(source, engine="netcdf4", cache=False)


def _open_zarr(path: PathLike, consolidated: bool | None) -> xr.Dataset:
    location = locate(path)
    store: Any = location.root if isinstance(location, Folder) else os.fspath(path)
    if isinstance(location, Bucket):
        from obstore.store import from_url
        from zarr.storage import ObjectStore

        options = location.client.client_options
        store = ObjectStore(from_url(location.url, client_options=options), read_only=True)
    return xr.open_dataset(store, engine="zarr", consolidated=consolidated, cache=False)


def _chunks(variable: xr.Variable) -> dict[Any, int]:
    """Join stored chunks along the first dimension, so that none is decoded twice in a pass."""
    stored = variable.encoding.get("preferred_chunks", {})
    first, *others = variable.dims
    sizes = {dim: stored.get(dim, variable.sizes[dim]) for dim in others}
    rows = rows_per_chunk((variable.shape[0], *sizes.values()), variable.dtype, CHUNK_BYTES)
    step = stored.get(first, 1)
    if rows < variable.shape[0]:
        rows = max(1, rows // step) * step
    return {first: rows, **sizes}
