"""NetCDF files, one or many, joined along their samples."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.readers.files import find_files, reading
from tensorflow_free_tl.storage.readers.lazy import Part, lazy_slabs

_SUFFIXES = frozenset({".nc", ".nc3", ".nc4", ".cdf", ".netcdf"})
_LOAD_BELOW_CELLS = 2**10
_FILE = "file"


def read_netcdf(
    source: Path, variables: Sequence[str] | None = None, sample_dim: str | None = None
) -> xr.Dataset:
    """Read a NetCDF file, a folder of them or a pattern, with the sample dimension first.

    Packed integers are unpacked, fill values become NaN, and dates keep their calendar. Files
    with the same variables are joined in order of their labels; the rest are merged.

    Parameters
    ----------
    variables
        The data variables to keep; by default all.
    sample_dim
        By default the dimension of dates, or else the first of the largest variable.
    """
    files = {path: _open(path) for path in find_files(source, _SUFFIXES)}
    if variables is not None:
        held = dict.fromkeys(name for dataset in files.values() for name in dataset.data_vars)
        if absent := [name for name in variables if name not in held]:
            raise ValueError(f"{source} has no variable {absent[0]!r}; it has {list(held)}.")
        files = {path: ds[[n for n in variables if n in ds]] for path, ds in files.items()}
    files = {path: dataset for path, dataset in files.items() if dataset.data_vars}
    if not any(array.ndim for dataset in files.values() for array in dataset.data_vars.values()):
        raise ValueError(f"{source} holds no variable with dimensions.")
    dim = sample_dim or _sample_dim(max(files.values(), key=lambda dataset: dataset.nbytes))
    series: dict[frozenset[Any], dict[Path, xr.Dataset]] = defaultdict(dict)
    for path, dataset in files.items():
        series[frozenset(dataset.data_vars)][path] = _lazy(path, dataset, dim)
    joined = [_join(parts, files, dim) for parts in series.values()]
    try:
        merged = xr.merge(joined, compat="equals", join="exact", combine_attrs="drop_conflicts")
    except ValueError as error:
        examples = " and ".join(str(next(iter(parts))) for parts in series.values())
        raise ValueError(
            f"{examples} hold different variables that do not match: {error}"
        ) from None
    if dim not in merged.dims:
        raise ValueError(f"{source} has no dimension {dim!r}; it has {tuple(merged.dims)}.")
    return merged


def _open(path: Path) -> xr.Dataset:
    with reading(path):
        _check_classic_length(path)
        with xr.backends.NetCDF4DataStore.open(str(path.resolve())) as file:
            dataset = xr.open_dataset(file, cache=False)
    # xarray opens the file again for each read, but a dataset can close it only once.
    dataset.encoding[_FILE] = file
    return dataset


def _check_classic_length(path: Path) -> None:
    """The library reads zeros past the end of a classic file, but not past that of a buffer."""
    with path.open("rb") as file:
        if file.read(3) != b"CDF":
            return
    with netCDF4.Dataset(path.name, memory=np.memmap(path, mode="r").data) as dataset:
        dataset.set_auto_maskandscale(False)
        for name, variable in dataset.variables.items():
            try:
                if variable.size:
                    variable[(-1,) * variable.ndim]
            except (RuntimeError, OSError, IndexError):
                raise ValueError(f"it is cut short before the end of {name!r}") from None


def _sample_dim(dataset: xr.Dataset) -> str:
    dims = max(dataset.data_vars.values(), key=lambda array: array.size).dims
    dated = [dim for dim in dims if dim in dataset.indexes and _calendar(dataset, dim)]
    if not dated and "time" in dataset.coords and not dataset["time"].ndim:
        return "time"
    return str((dated or dims)[0])


def _calendar(dataset: xr.Dataset, dim: Any) -> str | None:
    index = dataset.indexes.get(dim)
    if isinstance(index, xr.CFTimeIndex):
        return f"{index.calendar} (cftime)"
    return "standard" if index is not None and index.dtype.kind == "M" else None


def _lazy(path: Path, dataset: xr.Dataset, dim: str) -> xr.Dataset:
    """Read slabs of samples however the file is chunked: a Dask rechunk can hold all of it."""
    variables = {}
    values: Any
    for name, variable in dataset.variables.items():
        dims = sorted(variable.dims, key=lambda other: other != dim)
        shape = tuple(variable.sizes[other] for other in dims)
        small = name in dataset.coords or prod(shape) < _LOAD_BELOW_CELLS
        if small or variable.dtype.kind not in "biuf":
            with reading(path):
                values = _slab(variable, dims, slice(None))
        else:
            values = lazy_slabs([_part(path, dataset, name, dims)], shape[1:], variable.dtype)
        variables[name] = xr.Variable(dims, values, variable.attrs)
    dataset.encoding[_FILE].close()
    lazy = xr.Dataset(variables, attrs=dataset.attrs).set_coords(list(dataset.coords))
    return lazy.expand_dims(dim) if dim in lazy.coords and not lazy[dim].ndim else lazy


def _slab(variable: xr.Variable, dims: list[Any], rows: slice) -> np.ndarray:
    part = variable.isel({dims[0]: rows}) if dims else variable
    return part.values.transpose(variable.get_axis_num(dims))


def _part(path: Path, dataset: xr.Dataset, name: Any, dims: Sequence[Any]) -> Part:
    return Part(path, dataset.sizes[dims[0]], partial(_slab_alone, dataset, name, list(dims)))


def _slab_alone(dataset: xr.Dataset, name: Any, dims: list[Any], rows: slice) -> np.ndarray:
    """Close the file afterwards, since each open one keeps about a megabyte."""
    with dataset.encoding[_FILE]:
        return _slab(dataset.variables[name], dims, rows)


def _join(parts: dict[Path, xr.Dataset], files: dict[Path, xr.Dataset], dim: str) -> xr.Dataset:
    """Join the lazy datasets `parts`, which were made from the opened `files`."""
    (first_path, first), *others = parts.items()
    if not others:
        return first
    for path, dataset in parts.items():
        if dim not in dataset.dims:
            raise ValueError(f"{path} has no dimension {dim!r} to join the files along.")
        if difference := _difference(first, dataset, dim):
            raise ValueError(f"{path} cannot be joined to {first_path}: {difference}.")
    ordered = [item for item in parts.items() if item[1].sizes[dim]] or [(first_path, first)]
    if dim in first.indexes:
        ordered.sort(key=lambda item: item[1].indexes[dim].min())
    joined = xr.concat(
        [dataset for _, dataset in ordered],
        dim,
        data_vars="minimal",
        coords="different",
        compat="equals",
        join="exact",
        combine_attrs="drop_conflicts",
    )
    if dim in joined.indexes and (index := joined.indexes[dim]).has_duplicates:
        label = index[index.duplicated()][0]
        holders = " and ".join(str(path) for path, ds in ordered if label in ds.indexes[dim])
        raise ValueError(f"{dim} {label} occurs more than once, in {holders}.")
    # Slabs that run on from file to file are written as they are, with no regrouping.
    for name, array in joined.data_vars.items():
        if array.chunks and all(dim in files[path][name].dims for path, _ in ordered):
            pieces = [_part(path, files[path], name, array.dims) for path, _ in ordered]
            array.variable.data = lazy_slabs(pieces, array.shape[1:], array.dtype)
    return joined


def _difference(first: xr.Dataset, other: xr.Dataset, dim: str) -> str | None:
    if _calendar(first, dim) != _calendar(other, dim):
        return f"its calendar is {_calendar(other, dim)}, not {_calendar(first, dim)}"
    if odd := set(first.variables) ^ set(other.variables):
        return f"only one of them has {sorted(map(str, odd))}"
    for name, ours in first.variables.items():
        theirs = other.variables[name]
        if {**ours.sizes, dim: 0} != {**theirs.sizes, dim: 0}:
            return f"{name!r} has sizes {dict(theirs.sizes)}, not {dict(ours.sizes)}"
        if (units := theirs.attrs.get("units")) != ours.attrs.get("units"):
            return f"{name!r} is in {units}, not {ours.attrs.get('units')}"
        fixed = dim not in ours.dims and (ours.ndim or name in first.data_vars)
        if fixed and not ours.equals(theirs):
            return f"{name!r} has other values"
    return None
