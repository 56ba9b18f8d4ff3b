"""Which variables and samples of a store a stage works on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorflow_free_tl.flows.naming import digest

if TYPE_CHECKING:
    import xarray as xr

RANGE = ".."
_DATE = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d(:\d\d)?)?)?)?)?")


@dataclass(frozen=True)
class Selection:
    """Inputs, and perhaps targets, with the dimension that counts their samples.

    `attrs` are the store's. `origin` says where the samples are from, and differs whenever their
    values do.
    """

    x: "xr.DataArray"
    y: "xr.DataArray | None"
    dim: str
    attrs: Mapping[str, Any]
    origin: Mapping[str, Any]

    def __len__(self) -> int:
        return self.x.sizes[self.dim]

    @property
    def targets(self) -> "xr.DataArray":
        """The targets, for stages that opened the samples with targets required."""
        assert self.y is not None
        return self.y

    def take(self, positions: np.ndarray) -> "Selection":
        """Return the samples at these increasing positions, reading nothing."""
        if len(positions) == len(self):
            return self
        first, last = int(positions[0]), int(positions[-1])
        # A slice keeps Dask's chunks as they are stored, where a list makes it shuffle them.
        run = slice(first, last + 1) if last - first + 1 == len(positions) else positions
        y = None if self.y is None else self.y.isel({self.dim: run})
        origin = {**self.origin, "samples": digest(self.origin.get("samples"), positions.tolist())}
        return replace(self, x=self.x.isel({self.dim: run}), y=y, origin=origin)

    def loaded(self) -> "Selection":
        """Return the samples in memory, read by this thread even if a cluster is active."""
        x = self.x.compute(scheduler="synchronous")
        y = None if self.y is None else self.y.compute(scheduler="synchronous")
        return replace(self, x=x, y=y)

    def coordinate(self, name: str) -> "xr.DataArray":
        """Return a coordinate that has one value for each sample."""
        names = [str(key) for key, value in self.x.coords.items() if value.dims == (self.dim,)]
        if name not in names and name != self.dim:
            raise ValueError(f"The samples have no coordinate {name!r}; they have {names}.")
        return self.x[name]

    def matching(self, conditions: Mapping[str, Sequence[str]]) -> np.ndarray:
        """Return a mask of the samples whose coordinates each have one of the wanted values."""
        mask = np.ones(len(self), dtype=bool)
        for name, wanted in conditions.items():
            labels = self.coordinate(name)
            mask &= np.any([_matches(labels, value) for value in wanted], axis=0)
        if not mask.any():
            raise ValueError(f"No sample meets all of {dict(conditions)}.")
        return mask

    def select(self, conditions: Mapping[str, Sequence[str]]) -> "Selection":
        """Return the samples that meet the conditions."""
        return self.take(np.flatnonzero(self.matching(conditions)))


def check_variable(ds: "xr.Dataset", key: str, name: str) -> None:
    """Refuse a setting `key` that names a variable which the dataset lacks."""
    if name not in ds.variables:
        raise ValueError(
            f"The data has no variable {name!r}; set {key} to one of {list(ds.data_vars)}."
        )


def selection_of(
    ds: "xr.Dataset", x: str, y: str | None, sample_dim: str | None, *, origin: Mapping[str, Any]
) -> Selection:
    """Pick the inputs from a dataset, and the targets unless `y` is None."""
    check_variable(ds, "x", x)
    if y is not None:
        check_variable(ds, "y", y)
    # A foreign store's coordinates are lazy, and every split and selection would read them again.
    ds = ds.assign_coords(
        {name: c.variable.compute() for name, c in ds.coords.items() if c.chunks and c.ndim == 1}
    )
    inputs = ds[x]
    if not inputs.ndim:
        raise ValueError(f"{x!r} is a single value; set x to a variable with dimensions.")
    dim = sample_dim or str(inputs.dims[0])
    targets = None if y is None else ds[y]
    for array in (inputs, targets):
        if array is not None and dim not in array.dims:
            raise ValueError(
                f"{array.name!r} has no dimension {dim!r}; set sample_dim to one of {array.dims}."
            )
    if not inputs.sizes[dim]:
        raise ValueError(f"{x!r} holds no samples.")
    targets = None if targets is None else targets.transpose(dim, ...)
    return Selection(inputs, targets, dim, ds.attrs, origin)


def _matches(labels: "xr.DataArray", wanted: str) -> np.ndarray:
    """Compare a coordinate with one typed value, or with a range LOW..HIGH that has both ends."""
    low, is_range, high = wanted.partition(RANGE)
    high = high if is_range else low
    if labels.dtype.kind in "iuf":
        mask = _between_numbers(labels, low, high)
    elif labels.dtype.kind == "M" or hasattr(labels.values[0], "calendar"):
        mask = _between_dates(labels, low, high)
    else:
        text = labels.values.astype(str)
        mask = np.char.lower(text) == wanted.lower() if labels.dtype == bool else text == wanted
    if not mask.any():
        known = [str(value) for value in dict.fromkeys(labels.values)]
        shown = known if len(known) <= 12 else [*known[:6], "...", *known[-3:]]
        raise ValueError(f"No sample has {labels.name}={wanted}; it holds {', '.join(shown)}.")
    return mask


def _between_numbers(labels: "xr.DataArray", low: str, high: str) -> np.ndarray:
    try:
        # Python floats are compared in the labels' own precision, so float32 0.1 equals "0.1".
        return (labels.values >= float(low or "-inf")) & (labels.values <= float(high or "inf"))
    except ValueError:
        raise ValueError(
            f"{labels.name} holds numbers; select a number or a range such as 10..20."
        ) from None


def _between_dates(labels: "xr.DataArray", low: str, high: str) -> np.ndarray:
    if not all(_DATE.fullmatch(end) for end in (low, high) if end):
        raise ValueError(
            f"{labels.name} holds dates; select a date or a range such as 2006-04..2009."
        )
    # ISO text sorts as time does in every calendar, and a prefix stands for its whole period.
    text = labels.dt.strftime("%Y-%m-%dT%H:%M:%S").values.astype(str)
    return (text >= low) & (text <= high + "~")
