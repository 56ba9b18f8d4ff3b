"""Whether new samples belong with those that a store already holds."""

from __future__ import annotations

import json
from collections.abc import Hashable

import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.encoding import as_json, choose_encoding
from tensorflow_free_tl.storage.streaming import storable_values


def sample_dim(stored: xr.Dataset, dim: str | None) -> str:
    """Return `dim`, or by default the first dimension of the store's largest variable."""
    if dim is None:
        largest = max(stored.data_vars.values(), key=lambda array: array.size, default=None)
        dim = str(largest.dims[0]) if largest is not None and largest.ndim else None
    if dim not in stored.dims:
        raise ValueError(f"The store has no dimension {dim!r}; choose from {tuple(stored.dims)}.")
    return str(dim)


def conform(new: xr.Dataset, stored: xr.Dataset, dim: str) -> dict[Hashable, xr.Variable]:
    """Return the variables of `new` along `dim`, with the store's axis order and dtypes.

    Raises ValueError for any difference that would change what the stored values mean.
    """
    if odd := set(new.variables) ^ set(stored.variables):
        raise ValueError(f"Cannot append: only one side has {sorted(map(str, odd))}.")
    records = [
        json.dumps(side.attrs.get("preprocessing"), default=as_json, sort_keys=True)
        for side in (stored, new)
    ]
    if records[0] != records[1]:
        raise ValueError(
            f"Cannot append: the store's preprocessing is {records[0]}, but that of the new "
            f"samples is {records[1]}."
        )
    conformed = {
        name: _conform_variable(str(name), new.variables[name], old, dim)
        for name, old in stored.variables.items()
    }
    if dim in stored.indexes and len(held := stored.indexes[dim].intersection(new.indexes[dim])):
        raise ValueError(
            f"Cannot append: the store already holds {len(held)} of the new {dim} labels, "
            f"such as {held[0]}."
        )
    return {name: variable for name, variable in conformed.items() if dim in variable.dims}


def _conform_variable(name: str, new: xr.Variable, old: xr.Variable, dim: str) -> xr.Variable:
    def refuse(what: str, ours: object, theirs: object) -> ValueError:
        return ValueError(
            f"Cannot append: {name!r} has {what} {ours} in the store, but {theirs} in the new "
            "samples."
        )

    old_sizes, new_sizes = ({d: n for d, n in v.sizes.items() if d != dim} for v in (old, new))
    if set(new.dims) != set(old.dims) or new_sizes != old_sizes:
        raise refuse("sizes", dict(old.sizes), dict(new.sizes))
    new = new.to_base_variable().transpose(*old.dims)
    if old.attrs.get("units") != new.attrs.get("units"):
        raise refuse("units", old.attrs.get("units"), new.attrs.get("units"))
    if dim not in old.dims:
        if not old.equals(new):
            raise refuse("values", *(np.array2string(v.values, threshold=6) for v in (old, new)))
        return new
    if old.dtype.kind in "OUST" and new.dtype.kind in "OUST":
        calendars = [_calendar(variable, name) for variable in (old, new)]
        if old.size and new.size and calendars[0] != calendars[1]:
            raise refuse("calendar", *calendars)
        return new
    if not _fits(new, old.dtype):
        raise refuse("dtype", old.dtype, new.dtype)
    return new.astype(old.dtype)


def _calendar(variable: xr.Variable, name: str) -> str | None:
    return choose_encoding(storable_values(variable), name).attrs.get("calendar")


def _fits(new: xr.Variable, dtype: np.dtype) -> bool:
    """Tell whether the values survive a cast to `dtype`."""
    kinds = {new.dtype.kind, dtype.kind}
    if len(kinds) > 1 and not kinds <= set("biuf"):
        return False
    if np.can_cast(new.dtype, dtype):
        return True
    with np.errstate(invalid="ignore", over="ignore"):
        return new.chunks is None and new.astype(dtype).equals(new)
