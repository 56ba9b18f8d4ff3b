"""Which of a source's samples a store does not hold yet, so that an append can be repeated."""

import numpy as np
import xarray as xr

_SPOT_CHECKS = 8


def new_samples(source: xr.Dataset, stored: xr.Dataset, dim: str) -> xr.Dataset:
    """Return `source` without the samples that are stored already.

    Raises ValueError if a known label comes with other data, as when names are used again.
    """
    if dim not in source.dims:
        raise ValueError(f"Cannot append: the new data has no dimension {dim!r}.")
    if dim not in source.indexes or dim not in stored.indexes:
        return source.isel({dim: slice(_n_known(source, stored, dim), None)})
    if not stored.indexes[dim].is_unique:
        raise ValueError(f"Cannot append: the store's {dim} labels are not unique.")
    if _kind(source, dim) != _kind(stored, dim):
        raise ValueError(
            f"Cannot append: the store's {dim} labels are {_kind(stored, dim)}, but the new ones "
            f"are {_kind(source, dim)}."
        )
    places = stored.indexes[dim].get_indexer(source.indexes[dim])
    known = np.flatnonzero(places >= 0)
    if not known.size:
        return source
    if name := _differing(source, stored, dim, known, places[known], _SPOT_CHECKS):
        raise ValueError(
            f"Cannot append: {known.size} {dim} labels, such as {source.indexes[dim][known[0]]}, "
            f"are in the store already but with another {name!r}. Give new samples new names, "
            "or ingest everything again with overwrite."
        )
    return source.isel({dim: np.flatnonzero(places < 0)})


def _kind(dataset: xr.Dataset, dim: str) -> str:
    index = dataset.indexes[dim]
    if calendar := getattr(index, "calendar", None):
        return f"{calendar} dates"
    return {"M": "dates", "O": "text"}.get(index.dtype.kind, "numbers")


def _n_known(source: xr.Dataset, stored: xr.Dataset, dim: str) -> int:
    """Without labels, recognise a source that has grown, or the last batch given again."""
    n_source, n_stored = source.sizes[dim], stored.sizes[dim]
    n_shared = min(n_source, n_stored)
    ours, theirs = np.arange(n_shared), np.arange(n_stored - n_shared, n_stored)
    for n_checks in (_SPOT_CHECKS, n_shared):
        if _differing(source, stored, dim, ours, theirs, n_checks):
            return 0
    return n_shared


def _differing(
    source: xr.Dataset,
    stored: xr.Dataset,
    dim: str,
    ours: np.ndarray,
    theirs: np.ndarray,
    n_checks: int,
) -> str | None:
    """Name a variable that differs. Lazy ones are compared at `n_checks` samples only."""
    spots = np.linspace(0, len(ours) - 1, min(n_checks, len(ours))).round().astype(int)
    for name, new in source.variables.items():
        if dim in new.dims and name != dim and name in stored.variables:
            picks = spots if new.chunks else slice(None)
            old = stored.variables[name].isel({dim: theirs[picks]})
            if not new.isel({dim: ours[picks]}).equals(old):
                return str(name)
    return None
