"""The names and coordinates of some of an array's axes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import xarray as xr

_NO_COORDS = xr.Dataset()


@dataclass(frozen=True)
class Axes:
    """A run of axes. `dims` is None when they came from a plain array, and then stay unlabelled.

    `coords` is a Dataset without data variables.
    """

    shape: tuple[int, ...]
    dims: tuple[Hashable, ...] | None = None
    coords: xr.Dataset | None = None

    @classmethod
    def of(cls, array: xr.DataArray, dims: Sequence[Hashable]) -> "Axes":
        """Take these dimensions of a DataArray, with every coordinate that lies along them only."""
        coords, wanted = array.coords.to_dataset(), set(dims)
        others = [n for n, c in coords.variables.items() if not c.dims or set(c.dims) - wanted]
        shape = tuple(array.sizes[dim] for dim in dims)
        return cls(shape, tuple(dims), coords.drop_vars(others) if others else coords)

    @classmethod
    def named(cls, dim: Hashable, labels: Any) -> "Axes":
        """Make one new axis from its labels, or from its size."""
        if isinstance(labels, int):
            return cls((labels,), (dim,), _NO_COORDS)
        return cls((len(labels),), (dim,), xr.Dataset(coords={dim: labels}))

    @property
    def size(self) -> int:
        """The number of cells."""
        return prod(self.shape)

    def with_names(self, name: str) -> "Axes":
        """Return the axes, named `name` (and numbered, if several) where they have no names."""
        if self.dims is not None:
            return self
        dims = (
            (name,)
            if len(self.shape) == 1
            else tuple(f"{name}_{i}" for i in range(len(self.shape)))
        )
        return Axes(self.shape, dims, _NO_COORDS)

    def pick(self, axis: int) -> "Axes":
        """Return one of the axes."""
        if self.dims is None or self.coords is None:
            return Axes((self.shape[axis],))
        others = [dim for dim in self.coords.dims if dim != self.dims[axis]]
        return Axes((self.shape[axis],), (self.dims[axis],), self.coords.drop_dims(others))

    def __add__(self, other: "Axes") -> "Axes":
        """Join two runs. A name that both use gets the suffix ``_output`` on the left."""
        shape = self.shape + other.shape
        if self.dims is None or other.dims is None or self.coords is None or other.coords is None:
            return Axes(shape)
        clashes = {*self.dims, *self.coords.variables} & {*other.dims, *other.coords.variables}
        names = {name: f"{name}_output" for name in clashes}
        left = self.coords
        if names:
            left = left.rename(
                {n: new for n, new in names.items() if n in {*left.dims, *left.coords}}
            )
        dims = tuple(names.get(dim, dim) for dim in self.dims) + other.dims
        joined = left.assign_coords(other.coords.coords) if other.coords.variables else left
        return Axes(shape, dims, joined)

    def label(self, values: Any, name: Hashable = None, attrs: dict | None = None) -> Any:
        """Shape the values to these axes, and make them a DataArray if the axes have names."""
        values = values.reshape(self.shape)
        if self.dims is None or self.coords is None:
            return values
        array = xr.DataArray(values, dims=self.dims, coords=self.coords.coords, attrs=attrs)
        array.name = name
        return array
