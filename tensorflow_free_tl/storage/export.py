"""Results as Zarr, NetCDF or CSV, streamed in bounded memory."""

from __future__ import annotations

import csv
import itertools
import json
import math
from collections.abc import Hashable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import dask
import numpy as np
import xarray as xr

from tensorflow_free_tl import progress
from tensorflow_free_tl.storage.encoding import TYPE, as_json, choose_encoding
from tensorflow_free_tl.storage.locations import PathLike, redact
from tensorflow_free_tl.storage.outputs import check_target, whole_file
from tensorflow_free_tl.storage.stores import without_multiindexes, write_store
from tensorflow_free_tl.storage.streaming import storable_values

MAX_CSV_COLUMNS = 16_384

_KINDS = {".zarr": "store", ".nc": "file", ".csv": "file"}
_BATCH_BYTES = 64 * 2**20
_CELLS_AT_ONCE = 200_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_export(path: PathLike, overwrite: bool) -> str:
    """Refuse, before any work, a path that `export` would refuse; return its suffix."""
    suffix = PurePosixPath(redact(path)).suffix.lower()
    if suffix not in _KINDS:
        raise ValueError(f"The output {redact(path)} must end in .zarr, .nc or .csv.")
    check_target(path, overwrite, _KINDS[suffix])
    return suffix


def export(data: xr.DataArray | xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Write labelled data, whole or not at all, in the format that the path's suffix names.

    Parameters
    ----------
    data : DataArray or Dataset
        Variables shaped (n_samples, ...), lazy or not.
    path : str or Path
        A local path or a URL ending in .zarr, .nc or .csv. A CSV file has a row for each
        sample, and a column for each coordinate along the samples and each output.
    overwrite : bool
        Whether to replace the file, or a store of ours.
    """
    suffix = check_export(path, overwrite)
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name="values" if data.name is None else data.name)
    if suffix == ".zarr":
        write_store(data, path, overwrite=overwrite)
        return
    with whole_file(path, overwrite=overwrite) as partial:
        (_write_netcdf if suffix == ".nc" else _write_csv)(without_multiindexes(data), partial)


def _batches(ds: xr.Dataset, dim: Hashable) -> Iterator[xr.Dataset]:
    """Compute `ds` in runs of whole chunks, so that no chunk is computed twice."""
    n_rows = ds.sizes[dim]
    lazy = [v.chunksizes[dim] for v in ds.variables.values() if dim in v.chunksizes]
    rows = max(1, _BATCH_BYTES * n_rows // max(1, ds.nbytes))
    start = 0
    for stop in itertools.accumulate(max(lazy, key=len, default=[n_rows])):
        if stop - start >= rows or stop == n_rows > start:
            yield ds.isel({dim: slice(start, stop)}).compute()
            progress.report("Writing", stop, n_rows)
            start = stop


def _write_netcdf(ds: xr.Dataset, file: Path) -> None:
    """Write from this process alone: workers may not see the file, and cannot share it."""
    ds = xr.Dataset(
        {name: _for_netcdf(ds.variables[name]) for name in ds.data_vars},
        {name: _for_netcdf(ds.variables[name]) for name in ds.coords},
        _netcdf_attrs(ds.attrs),
    )
    large = [
        name
        for name, array in ds.data_vars.items()
        if array.chunks and array.dtype.kind in "iuf" and array.nbytes > _BATCH_BYTES
    ]
    small = ds.drop_vars(large).compute()
    with dask.config.set(scheduler="synchronous"):
        small.to_netcdf(file, engine="netcdf4")
    for name in large:
        _stream_variable(ds[name], file)


def _for_netcdf(variable: xr.Variable) -> xr.Variable:
    values = storable_values(variable)
    if choose_encoding(values, "A variable").attrs.get(TYPE) == "json":
        values = values.astype(str)
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    elif values.dtype.kind == "c":
        raise ValueError("NetCDF cannot hold complex numbers; write .zarr instead.")
    # CF wants dates and their bounds in the same units, which xarray does only if they are given.
    dated = "bounds" in variable.attrs and values.dtype.kind in "MO"
    encoding = {"units": "seconds since 1970-01-01", "dtype": "float64"} if dated else None
    return xr.Variable(variable.dims, values, _netcdf_attrs(variable.attrs), encoding)


def _stream_variable(array: xr.DataArray, file: Path) -> None:
    import netCDF4

    with netCDF4.Dataset(file, "a") as target:
        for dim, size in array.sizes.items():
            if dim not in target.dimensions:
                target.createDimension(str(dim), size)
        dims = tuple(map(str, array.dims))
        variable = target.createVariable(str(array.name), array.dtype, dims, fill_value=False)
        variable.set_auto_maskandscale(False)
        variable.setncatts(array.attrs)
        start = 0
        for batch in _batches(xr.Dataset({"values": array.variable}), array.dims[0]):
            values = batch["values"].values
            variable[start : start + len(values)] = values
            start += len(values)


def _netcdf_attrs(attrs: dict[Any, Any]) -> dict[Any, Any]:
    return {key: _netcdf_attribute(value) for key, value in attrs.items()}


def _netcdf_attribute(value: Any) -> Any:
    """Keep text and numbers; NetCDF has no other attributes, so the rest become JSON text."""
    items = value if isinstance(value, list | tuple) and value else [value]
    numbers = all(type(item) in (int, float) or isinstance(item, np.number) for item in items)
    if numbers or isinstance(value, str | np.ndarray):
        return value
    return json.dumps(value, default=as_json)


def _write_csv(ds: xr.Dataset, file: Path) -> None:
    dim = next((array.dims[0] for array in ds.data_vars.values() if array.ndim), None)
    if dim is None:
        ds, dim = ds.expand_dims("row"), "row"
    if odd := [name for name, array in ds.data_vars.items() if dim not in array.dims]:
        raise ValueError(f"{odd[0]!r} does not run along {dim!r}; write .zarr or .nc instead.")
    if dim not in ds.coords:
        ds = ds.assign_coords({dim: np.arange(ds.sizes[dim])})
    ds = ds.transpose(dim, ...)
    names = [dim, *(n for n, c in ds.coords.items() if c.dims == (dim,) and n != dim), *ds]
    width = sum(math.prod(ds[name].shape[1:]) for name in names)
    if width > MAX_CSV_COLUMNS:
        raise ValueError(
            f"The table would have {width} columns, and CSV output is limited to "
            f"{MAX_CSV_COLUMNS}; write .zarr or .nc instead."
        )
    step = max(1, _CELLS_AT_ONCE // width)
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(_inert(title) for name in names for title in _titles(ds[name]))
        for batch in _batches(ds, dim):
            columns = [batch[name].values.reshape(batch.sizes[dim], -1) for name in names]
            for start in range(0, batch.sizes[dim], step):
                cells = [_cells(column[start : start + step]) for column in columns]
                writer.writerows(np.hstack(cells).tolist())


def _titles(array: xr.DataArray) -> list[str]:
    """Name a variable's columns, such as ``y_head_x`` for joint "head" and axis "x"."""
    labels = [array[dim].values for dim in array.dims[1:]]
    return ["_".join(map(str, (array.name, *cell))) for cell in itertools.product(*labels)]


def _cells(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "OUST":
        return np.frompyfunc(_inert, 1, 1)(values.astype(object))
    if values.dtype.kind == "M":
        seconds = values.astype("datetime64[s]")
        text = np.where(seconds == values, seconds.astype(str), values.astype(str))
    else:
        text = values.astype(str)
    return np.where(values != values, "", text).astype(object)


def _inert(value: Any) -> str:
    """Return text that a spreadsheet will not run as a formula."""
    if value is None or value != value:
        return ""
    text = value.decode() if isinstance(value, bytes) else str(value)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
