"""Matching by label: targets to samples, and new grids to the fitted one."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tensorflow_free_tl.labelled.axes import Axes

# Coordinates that went through float32 differ from the originals by about this much.
_RTOL = 3e-7


def _examples(labels: pd.Index) -> str:
    return ", ".join(map(str, labels[:3])) + (", ..." if len(labels) > 3 else "")


def _positions(wanted: pd.Index, offered: pd.Index, dim: Hashable, who: tuple[str, str]) -> Any:
    """Return where each wanted label is among the offered ones, as a slice if that is possible.

    `who` names the owners of the wanted and of the offered labels, for messages.
    """

    def sides(own: pd.Index) -> str:
        return f"{who[0]} has {_examples(own)}; {who[1]} has {_examples(offered)}"

    repeated = offered.duplicated(keep=False)
    if (ambiguous := offered[repeated & offered.isin(wanted)].unique()).size:
        raise ValueError(
            f"Labels along {dim!r} are duplicated in {who[1]}, so the match is ambiguous: "
            f"{_examples(ambiguous)} ({sides(wanted)})"
        )
    usable = np.flatnonzero(~repeated)
    found = _find(wanted, offered[usable])
    if (absent := wanted[found < 0]).size:
        raise ValueError(
            f"{absent.size} of the {wanted.size} labels of {who[0]} along {dim!r} are not in "
            f"{who[1]} ({sides(absent)})"
        )
    found = usable[found]
    steps = np.unique(np.diff(found))
    if steps.size == 1 and steps[0]:
        stop = found[-1] + steps[0]
        return slice(found[0], stop if stop >= 0 else None, steps[0])
    return found


def _find(wanted: pd.Index, offered: pd.Index) -> np.ndarray:
    if {wanted.dtype, offered.dtype} == {np.dtype("float32"), np.dtype("float64")}:
        narrow = offered.astype("float32")
        if narrow.is_unique:
            return narrow.get_indexer(wanted.astype("float32"))
    try:
        return offered.get_indexer(wanted)
    except TypeError:
        # Dates of different calendars cannot even be compared.
        return np.full(len(wanted), -1)


def matched(array: xr.DataArray, axes: Axes, who: tuple[str, str]) -> xr.DataArray:
    """Select and order the array along the axes: by label where both sides have labels."""
    assert axes.dims is not None
    assert axes.coords is not None
    selection, wanted, offered = {}, axes.coords.xindexes, array.xindexes
    for dim, size in zip(axes.dims, axes.shape, strict=True):
        if dim not in array.dims:
            raise ValueError(f"{who[1]} has no dimension {dim!r}, only {array.dims}.")
        if dim in wanted and dim in offered:
            labels = wanted[dim].to_pandas_index(), offered[dim].to_pandas_index()
            if not labels[0].equals(labels[1]):
                selection[dim] = _positions(*labels, dim, who)
        elif array.sizes[dim] != size:
            raise ValueError(
                f"{who[0]} has {size} entries along {dim!r} and {who[1]} has {array.sizes[dim]}, "
                "and they do not both have labels to match by."
            )
    return array.isel(selection) if selection else array


def conformed(X: xr.DataArray, cells: Axes) -> xr.DataArray:
    """Put new input on the fitted grid, which it must have too, in any order."""
    assert cells.dims is not None
    assert cells.coords is not None
    result = matched(X, cells, ("the model", "X"))
    for dim, size in zip(cells.dims, cells.shape, strict=True):
        if X.sizes[dim] != size:
            raise ValueError(
                f"X is on another grid: it has {X.sizes[dim]} entries along {dim!r}, and the "
                f"model was fitted on {size}."
            )
    # A curvilinear grid is described by coordinates that are not indexes.
    for name, fitted in cells.coords.variables.items():
        if name not in cells.dims and name in result.coords and fitted.dtype.kind == "f":
            given = result[name].variable
            if set(given.dims) != set(fitted.dims) or not np.allclose(
                given.transpose(*fitted.dims), fitted, rtol=_RTOL, atol=0, equal_nan=True
            ):
                raise ValueError(f"X is on another grid: its coordinate {name!r} differs.")
    return result
