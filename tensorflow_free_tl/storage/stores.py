"""Datasets as Zarr stores that are chunked for fitting and checked on every read."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import Any

import xarray as xr

from tensorflow_free_tl.storage.appending import conform, sample_dim
from tensorflow_free_tl.storage.chunks import (
    CHUNK_BYTES,
    Layout,
    parse_layout,
    read_array,
    rows_per_chunk,
)
from tensorflow_free_tl.storage.commits import Transaction, transaction
from tensorflow_free_tl.storage.encoding import TYPE, choose_encoding, decode, own_attrs
from tensorflow_free_tl.storage.foreign import open_foreign
from tensorflow_free_tl.storage.locations import PRIVATE, Location, PathLike, locate, redact
from tensorflow_free_tl.storage.manifests import ROOT, Manifest, read_manifest
from tensorflow_free_tl.storage.streaming import Upload, lazy_array, storable_values, write_all


def open_store(path: PathLike) -> xr.Dataset:
    """Open a store of ours, any other Zarr store, or a NetCDF file.

    Parameters
    ----------
    path : str or Path
        A local path or a URL.

    Returns
    -------
    xarray.Dataset
        Its data variables are Dask arrays. In a store of ours, reading a chunk that is missing
        or damaged raises ValueError, in whichever process reads it.
    """
    location = locate(path)
    manifest = read_manifest(location)
    if manifest is None:
        return open_foreign(path)
    if manifest.kind != "store":
        raise ValueError(f"{redact(path)} is a {manifest.kind}, not a store of data.")
    try:
        return _dataset(path, location, manifest)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{location}/zarr.json is damaged: {error!r}.") from None


def _dataset(path: PathLike, location: Location, manifest: Manifest) -> xr.Dataset:
    coords: dict[str, xr.Variable] = {}
    data: dict[str, xr.Variable] = {}
    for name, document in manifest.arrays.items():
        if document["node_type"] != "array":
            continue
        layout = parse_layout(name, document)
        is_coord = name in manifest.details["coords"] or document.get("dimension_names") == [name]
        if layout is None:  # another program added it, with codecs of its own
            variable = open_foreign(path).variables[name]
        elif is_coord:
            values = decode(read_array(location, layout), layout.attrs)
            variable = xr.Variable(layout.dims, values, _attrs(layout))
        else:
            variable = xr.Variable(layout.dims, lazy_array(location, layout), _attrs(layout))
        (coords if is_coord else data)[name] = variable
    attrs = {key: value for key, value in manifest.attrs.items() if key != "coordinates"}
    return xr.Dataset(data, coords, attrs)


def _attrs(layout: Layout) -> dict[str, Any]:
    return {key: value for key, value in own_attrs(layout.attrs).items() if key != "_FillValue"}


def write_store(
    ds: xr.Dataset, path: PathLike, *, overwrite: bool = False, chunk_bytes: int = CHUNK_BYTES
) -> None:
    """Write a dataset, whole or not at all; a lazy one is streamed.

    Parameters
    ----------
    ds : xarray.Dataset
        Variables shaped (n_samples, ...), and attributes that are JSON values.
    path : str or Path
        A local path or a URL.
    overwrite : bool
        Whether to replace a store of ours. Nothing else is ever replaced.
    chunk_bytes : int
        The most that a chunk holds, unless one sample is larger.
    """
    if not isinstance(ds, xr.Dataset):
        raise ValueError(f"A store holds an xarray.Dataset, not a {type(ds).__name__}.")
    ds = without_multiindexes(ds)
    details = {"coords": list(ds.coords), "chunk_bytes": chunk_bytes}
    attrs = dict(ds.attrs)
    if others := [str(name) for name in ds.coords if name not in ds.dims and " " not in str(name)]:
        attrs["coordinates"] = " ".join(others)
    with transaction(path, "store", overwrite=overwrite) as change:
        uploads = [
            _whole(change, name, variable, chunk_bytes) for name, variable in ds.variables.items()
        ]
        _commit(change, Manifest("store", details, attrs, {}), uploads)


def without_multiindexes(ds: xr.Dataset) -> xr.Dataset:
    """Turn the levels of stacked dimensions into plain coordinates, which files can hold."""
    stacked = [dim for dim in ds.dims if dim in ds.indexes and ds.indexes[dim].nlevels > 1]
    return ds.reset_index(stacked) if stacked else ds


def append_store(ds: xr.Dataset, path: PathLike, *, dim: str | None = None) -> None:
    """Add samples to a store of ours, all of them or none.

    Parameters
    ----------
    ds : xarray.Dataset
        The store's variables, with the same sizes and labels along all other dimensions, and
        no label along `dim` that the store already holds.
    path : str or Path
        A local path or a URL.
    dim : str, optional
        The dimension that grows; by default the first of the largest variable.
    """
    if read_manifest(locate(path)) is None:
        open_foreign(path).close()
        raise ValueError(f"{redact(path)} is not a store of ours; ingest it before appending.")
    with transaction(path, "store", overwrite=True) as change:
        assert change.old is not None
        stored = _dataset(path, change.location, change.old)
        dim = sample_dim(stored, dim)
        uploads = [
            _extended(change, change.old, str(name), stored.variables[name], variable, dim)
            for name, variable in conform(without_multiindexes(ds), stored, dim).items()
        ]
        if ds.sizes[dim]:
            _commit(change, change.old, uploads)


def _whole(change: Transaction, name: Any, variable: xr.Variable, chunk_bytes: int) -> Upload:
    values = storable_values(variable)
    encoding = choose_encoding(values, name)
    rows = rows_per_chunk(values.shape, encoding.dtype, chunk_bytes)
    dims = tuple(map(str, variable.dims))
    attrs = {**own_attrs(variable.attrs), **encoding.attrs}
    if "_FillValue" in attrs:  # xarray reads that name only in a binary form of its own
        attrs.setdefault("missing_value", attrs.pop("_FillValue"))
    layout = Layout(name, dims, values.shape, encoding.dtype, rows, attrs=attrs)
    return Upload(change.beside_old(layout), encoding, values)


def _extended(
    change: Transaction, manifest: Manifest, name: str, old: xr.Variable, new: xr.Variable, dim: str
) -> Upload:
    layout = parse_layout(name, manifest.arrays[name])
    old = old.to_base_variable()
    encoding = choose_encoding(storable_values(new), name)
    # Rewriting a small array lets its chunks grow, however few samples it began with.
    if (
        layout is None
        or layout.n_chunks <= 1
        or old.dims[0] != dim
        or "json" in (layout.attrs.get(TYPE), encoding.attrs.get(TYPE))
    ):
        return _whole(change, name, _join(old, new, dim), manifest.details["chunk_bytes"])
    # The last chunk is replaced by one that begins with the same samples, so it serves both
    # versions.
    first = len(old) // layout.rows
    values = storable_values(_join(old[first * layout.rows :], new, dim))
    grown = replace(layout, shape=(len(old) + len(new), *old.shape[1:]))
    return Upload(grown, encoding, values, first)


def _join(old: xr.Variable, new: xr.Variable, dim: str) -> xr.Variable:
    parts = [old, new]
    if old.chunks or new.chunks:
        parts = [part if part.chunks else part.chunk(-1) for part in parts]
    return xr.Variable.concat(parts, dim)


def _commit(change: Transaction, manifest: Manifest, uploads: list[Upload]) -> None:
    arrays = manifest.arrays | {upload.layout.name: upload.layout.document() for upload in uploads}
    change.commit(replace(manifest, arrays=arrays), lambda: write_all(change.location, uploads))


def fingerprint(path: PathLike) -> str:
    """Return a digest that changes whenever a file, or any file under a folder, does.

    It is made from sizes and times of change (ETags on object stores), so no data is read.
    """
    location = locate(path)
    stamps = location.stamp() or sorted(
        (key, stamp)
        for key, stamp in location.stamps().items()
        if not key.rpartition("/")[2].startswith(PRIVATE)
    )
    if not stamps:
        raise FileNotFoundError(f"{redact(path)} does not exist, or is empty.")
    return hashlib.sha256(json.dumps(stamps).encode()).hexdigest()[:32]


def chunk_stamps(path: PathLike, name: str, dim: str | None) -> list[tuple[int, str]]:
    """Return each chunk's number of samples, and a digest that changes whenever its meaning does.

    The list is empty unless `name` is an array in a store of ours that is cut along `dim`.
    """
    location = locate(path)
    manifest = read_manifest(location)
    if manifest is None or name not in manifest.arrays:
        return []
    layout = parse_layout(name, manifest.arrays[name])
    if layout is None or layout.dims[:1] != (dim,):
        return []
    grid = [
        sorted(item for item in location.stamps(other).items() if ROOT not in item[0])
        for other, document in manifest.arrays.items()
        if dim not in (document.get("dimension_names") or ())
    ]
    shared, stamps = json.dumps([layout.attrs, grid]), location.stamps(name)
    return [
        (
            layout.rows_in(i),
            hashlib.sha256(f"{shared}{stamps.get(layout.key(i))}".encode()).hexdigest(),
        )
        for i in range(layout.n_chunks)
    ]
