"""Dates, durations and text as the numbers and strings that Zarr and the CF conventions hold."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorflow_free_tl.storage.labels import dump_label, load_label

#: The attribute that says what an encoded array held.
TYPE = "tftl_type"

_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_EPOCH = "since 1970-01-01"


@dataclass(frozen=True)
class Encoding:
    """The stored dtype of an array, and the attributes from which it is decoded."""

    dtype: np.dtype
    attrs: dict[str, Any]

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return `values` in the stored dtype, with the same shape."""
        kind = self.attrs.get(TYPE)
        if kind == "cftime":
            return _count_dates(values, self.attrs)
        if kind == "json":
            return _each(dump_label, values)
        if self.dtype.kind == "O":
            return _as_text(values)
        return values.astype(kind, copy=False).view(np.int64) if kind else values


def choose_encoding(values: Any, name: str) -> Encoding:
    """Return the encoding for a NumPy or Dask array."""
    dtype, counts = values.dtype, np.dtype(np.int64)
    if dtype.kind in "biufc" and dtype.char not in "gG":
        return Encoding(dtype.newbyteorder("="), {})
    if dtype.kind in "mM":
        attrs = {TYPE: dtype.name}
        if unit := _UNITS.get(np.datetime_data(dtype)[0]):
            dates = {"units": f"{unit} {_EPOCH}", "calendar": "proleptic_gregorian"}
            attrs |= dates if dtype.kind == "M" else {"units": unit, "dtype": dtype.name}
        return Encoding(counts, attrs)
    if dtype.kind == "O" and values.size:
        first = values.flat[0]
        if type(first).__module__.startswith("cftime"):
            attrs = {TYPE: "cftime", "units": f"microseconds {_EPOCH}", "calendar": first.calendar}
            return Encoding(counts, attrs | {"has_year_zero": int(first.has_year_zero)})
        if not all(issubclass(kind, str) for kind in set(map(type, values.flat))):
            return Encoding(dtype, {TYPE: "json"})
    if dtype.kind in "OUST":
        return Encoding(np.dtype(object), {TYPE: "str"} if dtype.kind in "US" else {})
    raise ValueError(f"{name!r} has dtype {dtype}, which cannot be stored.")


def decode(values: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
    """Return the array that was encoded as `values` with `attrs`."""
    kind = attrs.get(TYPE)
    if kind == "cftime":
        import cftime

        year_zero = bool(attrs["has_year_zero"])
        dates = cftime.num2date(values, attrs["units"], attrs["calendar"], has_year_zero=year_zero)
        return np.asarray(dates, dtype=object)
    if kind == "json":
        return _each(load_label, values)
    if kind == "str":
        return values.astype(str)
    return values.view(kind) if kind else values


def own_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    """Return an array's attributes without those that its encoding added."""
    if attrs.get(TYPE) in (None, "str", "json"):
        added: tuple[str, ...] = (TYPE,)
    else:
        added = (TYPE, "units", "calendar", "dtype", "has_year_zero")
    return {key: value for key, value in attrs.items() if key not in added}


def as_json(value: Any) -> Any:
    """Convert an attribute that JSON lacks; this is the `default` of ``json.dumps``."""
    if isinstance(value, np.ndarray | np.generic):
        return (value.astype(str) if value.dtype.kind in "mMS" else value).tolist()
    if isinstance(value, os.PathLike | datetime.date):
        return str(value)
    raise ValueError(f"Attributes must be JSON values, and one is a {type(value).__name__}.")


def values_of(variable: Any) -> np.ndarray:
    """Return an xarray Variable's values, with those of pandas's own dtypes as objects."""
    if isinstance(variable.dtype, np.dtype):
        return np.asarray(variable.values)
    return variable.to_index().to_numpy(object)


def _each(function: Callable[[Any], Any], values: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, values.flat), object, values.size).reshape(values.shape)


def _count_dates(dates: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
    import cftime

    year_zero = bool(attrs["has_year_zero"])
    counts = cftime.date2num(dates, attrs["units"], attrs["calendar"], has_year_zero=year_zero)
    return np.asarray(counts, dtype=np.int64)


def _as_text(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "O":
        return _each(str, values)
    return (np.char.decode(values) if values.dtype.kind == "S" else values).astype(object)
