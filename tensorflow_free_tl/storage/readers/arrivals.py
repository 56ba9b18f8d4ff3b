"""Which of a source's samples a store does not hold yet, so that an append can be repeated."""

import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.chunks import CHUNK_BYTES, rows_per_chunk

_BATCH_BYTES = 4 * CHUNK_BYTES


def new_samples(source: xr.Dataset, stored: xr.Dataset, dim: str) -> xr.Dataset:
    """Return `source` without the samples that are stored already.

    Raises ValueError if a known label comes with other data, as when names are used again.
    Every known sample is read for that, since one that is passed over would be lost.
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
    if changed := _changed(source, stored, dim, known, places[known]):
        name, position = changed
        raise ValueError(
            f"Cannot append: {dim} labels such as {source.indexes[dim][position]} are in the "
            f"store already but with another {name!r}. Give new samples new names, or ingest "
            "everything again with overwrite."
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
    return 0 if _changed(source, stored, dim, ours, theirs) else n_shared


def _changed(
    source: xr.Dataset, stored: xr.Dataset, dim: str, ours: np.ndarray, theirs: np.ndarray
) -> tuple[str, int] | None:
    """Name a variable that differs between paired samples, and the first such one of `ours`."""
    names = [name for name in source.variables if name != dim and name in stored.variables]
    # Variables in memory go first, since a difference there saves reading the images.
    for name in sorted(names, key=lambda name: source.variables[name].chunks is not None):
        new, old = source.variables[name], stored.variables[name]
        if dim not in new.dims:
            continue
        # Given all samples at once, Dask can hold one side whole before it reads the other.
        step = rows_per_chunk(new.transpose(dim, ...).shape, new.dtype, _BATCH_BYTES)
        for start in range(0, len(ours), step):
            batch = slice(start, start + step)
            same = _same(new.isel({dim: ours[batch]}), old.isel({dim: theirs[batch]}), dim)
            if not same.all():
                return str(name), int(ours[start + same.argmin()])
    return None


def _same(new: xr.Variable, old: xr.Variable, dim: str) -> np.ndarray:
    """Tell for each sample whether all its values agree."""
    if dict(new.sizes) != dict(old.sizes):
        return np.zeros(new.sizes[dim], dtype=bool)
    agree = (new == old) | (new.isnull() & old.isnull())
    return agree.all([other for other in new.dims if other != dim]).values
