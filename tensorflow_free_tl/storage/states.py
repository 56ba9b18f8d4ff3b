"""Nested state as a JSON tree and a flat set of named arrays, with no pickle."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorflow_free_tl.storage.encoding import choose_encoding, decode, values_of
from tensorflow_free_tl.storage.manifests import ROOT

_NAME_LENGTH = 100


@dataclass(frozen=True)
class Leaf:
    """An array as it is stored: numbers or text, with the attributes that decode it."""

    values: np.ndarray
    dims: tuple[str, ...]
    attrs: dict[str, Any]


class Flattener:
    """Turns state into a JSON tree, gathering its arrays in `leaves`.

    Arrays are named after their place in the state. Labelled ones keep their dimensions and
    share their coordinates where they agree, so that the leaves read as one xarray Dataset.
    """

    def __init__(self) -> None:
        self.leaves: dict[str, Leaf] = {}
        self._taken = {ROOT}
        self._axes: dict[str, list[tuple[str, int, Any]]] = {}

    def flatten(self, value: Any, place: str = "") -> Any:
        """Return the tree for `value`: a JSON scalar, or an object whose one key is its type."""
        if isinstance(value, np.generic):
            if value.dtype.kind in "biufU":
                return {"scalar": [value.dtype.str, self.flatten(value.item())]}
            return {"element": self._array(np.asarray(value), place)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            return {"array": self._array(value, place)}
        if isinstance(value, list | tuple):
            items = [self.flatten(item, f"{place}.{i}") for i, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {k: self.flatten(item, f"{place}.{k}") for k, item in value.items()}}
        xarray = sys.modules.get("xarray")
        if xarray and isinstance(value, xarray.DataArray | xarray.Dataset):
            return self._labelled(value, place)
        raise ValueError(f"{place.lstrip('.') or 'The state'} cannot be saved: it is {value!r}.")

    def _labelled(self, value: Any, place: str) -> dict[str, Any]:
        axes = {dim: self._axis(value, dim) for dim in value.dims}

        def variable(array: Any, place: str, stored: str | None = None) -> dict[str, Any]:
            dims = tuple(axes[dim] for dim in array.dims)
            return {
                "array": stored or self._array(values_of(array), place, dims),
                "dims": self.flatten(array.dims),
                "attrs": self.flatten(dict(array.attrs), f"{place}.attrs"),
            }

        stacked = {
            str(dim): list(index.names)
            for dim, index in value.indexes.items()
            if dim in value.dims and index.nlevels > 1
        }
        coords = {
            str(name): variable(array, f"{place}.{name}", axes.get(name))
            for name, array in value.coords.variables.items()
            if name not in stacked
        }
        node: dict[str, Any] = {"coords": coords, "stacked": stacked}
        if not hasattr(value, "data_vars"):
            node |= {"name": self.flatten(value.name), "variable": variable(value.variable, place)}
            return {"dataarray": node}
        node["variables"] = {str(k): variable(a.variable, f"{place}.{k}") for k, a in value.items()}
        return {"dataset": node | {"attrs": self.flatten(dict(value.attrs), f"{place}.attrs")}}

    def _axis(self, value: Any, dim: Any) -> str:
        """Name a dimension, sharing the name of an earlier one with the same size and labels."""
        size, labels = value.sizes[dim], None
        if dim in value.coords and getattr(value.indexes.get(dim), "nlevels", 1) == 1:
            labels = values_of(value.coords.variables[dim])
        known = self._axes.setdefault(str(dim), [])
        for name, known_size, known_labels in known:
            if known_size == size and _same_labels(labels, known_labels):
                return name
        name = self._fresh(str(dim))
        if labels is not None:
            self._store(name, labels, (name,))
        known.append((name, size, labels))
        return name

    def _array(self, values: np.ndarray, place: str, dims: tuple[str, ...] | None = None) -> str:
        name = self._fresh(place)
        if dims is None:
            dims = tuple(self._fresh(f"{name}_axis{axis}") for axis in range(values.ndim))
        self._store(name, values, dims)
        return name

    def _store(self, name: str, values: np.ndarray, dims: tuple[str, ...]) -> None:
        if values.dtype.kind == "S":  # as objects they stay bytes, which new data must match
            values = values.astype(object)
        encoding = choose_encoding(values, name)
        self.leaves[name] = Leaf(encoding.encode(values), dims, encoding.attrs)

    def _fresh(self, wish: str) -> str:
        """Return a name that is safe as a file name and unused, even ignoring letter case."""
        name = stem = re.sub(r"[^\w.-]", "_", wish, flags=re.A).lstrip("._")[:_NAME_LENGTH] or "a"
        count = 1
        while name.lower() in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name.lower())
        return name


def _same_labels(ours: np.ndarray | None, theirs: np.ndarray | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return (
        ours.dtype == theirs.dtype
        and list(map(type, ours[:1])) == list(map(type, theirs[:1]))
        and np.array_equal(ours, theirs)
    )


def rebuild(tree: Any, leaves: dict[str, Leaf]) -> Any:
    """Return the state that was flattened into `tree` and `leaves`."""

    def array(name: str) -> np.ndarray:
        return decode(leaves[name].values, leaves[name].attrs)

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        return builders[kind](content)

    builders: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "scalar": lambda content: np.dtype(content[0]).type(build(content[1])),
        "element": lambda name: array(name)[()],
        "array": array,
        "list": lambda items: [build(item) for item in items],
        "tuple": lambda items: tuple(build(item) for item in items),
        "dict": lambda items: {key: build(item) for key, item in items.items()},
        "dataarray": lambda node: _rebuild_labelled(node, build, array),
        "dataset": lambda node: _rebuild_labelled(node, build, array),
    }
    return build(tree)


def _rebuild_labelled(
    node: dict[str, Any], build: Callable[[Any], Any], array: Callable[[str], np.ndarray]
) -> Any:
    import xarray as xr

    def variable(entry: dict[str, Any]) -> xr.Variable:
        return xr.Variable(build(entry["dims"]), array(entry["array"]), build(entry["attrs"]))

    coords = {name: variable(entry) for name, entry in node["coords"].items()}
    result: Any
    if "variable" in node:
        data = variable(node["variable"])
        result = xr.DataArray(data, coords, data.dims, build(node["name"]), data.attrs)
    else:
        variables = {name: variable(entry) for name, entry in node["variables"].items()}
        result = xr.Dataset(variables, coords, build(node["attrs"]))
    return result.set_index(node["stacked"]) if node["stacked"] else result
