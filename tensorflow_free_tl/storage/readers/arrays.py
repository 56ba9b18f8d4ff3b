"""NumPy and MATLAB arrays as inputs, targets and groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.readers.array_files import ARRAY_SUFFIXES, array_shapes, open_array
from tensorflow_free_tl.storage.readers.files import find_files


@dataclass(frozen=True)
class _Entry:
    path: Path
    name: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name!r} in {self.path}"


def read_arrays(
    source: Path,
    x: str | None = None,
    y: str | None = None,
    groups: Sequence[str] = (),
    sample_axis: int = 0,
) -> xr.Dataset:
    """Read one file, a folder that holds x.npy and y.npy, or many files to join end to end.

    Parameters
    ----------
    x, y
        Names of the arrays, by default x and y in either case. A file's only array is `x`.
        Beside a single .npy file, `y` and `groups` name other .npy files.
    groups
        Arrays with one value for each sample, kept as coordinates.
    sample_axis
        The axis of `x` that counts samples; MATLAB users often have it last, -1.

    Returns
    -------
    xarray.Dataset
        ``x`` (sample, mode_1, ...) and, if there are targets, ``y`` (sample, output, ...).
    """
    bundles = _bundles(find_files(source, ARRAY_SUFFIXES), x, [*filter(None, [y]), *groups])
    parts = [_dataset(bundle, x, y, groups, sample_axis) for bundle in bundles]
    if len(parts) == 1:
        return parts[0]
    layouts = [{name: v.shape[1:] for name, v in part.variables.items()} for part in parts]
    for bundle, layout in zip(bundles, layouts, strict=True):
        if layout != layouts[0]:
            path = next(iter(bundle.values())).path
            raise ValueError(f"Samples in {path} are {layout}, but the first are {layouts[0]}.")
    return xr.concat(parts, "sample", coords="minimal", compat="override", join="exact")


def _entries(path: Path) -> dict[str, _Entry]:
    return {name: _Entry(path, name, shape) for name, shape in array_shapes(path).items()}


def _bundles(paths: list[Path], x: str | None, others: list[str]) -> list[dict[str, _Entry]]:
    """Group the arrays that describe the same samples."""
    bundles = [_entries(path) for path in paths]
    if any(path.suffix.lower() != ".npy" for path in paths):
        return bundles
    if len(paths) > 1:
        pooled = {name: entry for bundle in bundles for name, entry in bundle.items()}
        if not _named(pooled, x or "x"):
            return bundles
        folders = dict.fromkeys(path.parent for path in paths)
        return [
            {
                name: entry
                for b in bundles
                for name, entry in b.items()
                if entry.path.parent == folder
            }
            for folder in folders
        ]
    bundle = {x or "x": bundles[0][paths[0].stem]}
    for name in others:
        file = name if name.endswith(".npy") else f"{name}.npy"
        beside = paths[0].parent / file
        (bundle[name],) = _entries(beside if beside.is_file() else Path(file)).values()
    return [bundle]


def _named(bundle: dict[str, _Entry], name: str) -> _Entry | None:
    alike = (entry for key, entry in bundle.items() if key.casefold() == name.casefold())
    return bundle.get(name) or next(alike, None)


def _required(bundle: dict[str, _Entry], name: str, role: str) -> _Entry:
    entry = _named(bundle, name)
    if entry is None:
        where = next((entry.path for entry in bundle.values()), "The file")
        held = {key: entry.shape for key, entry in bundle.items()}
        raise ValueError(f"{where} has no array {name!r}; set {role} to one of {held}.")
    return entry


def _dataset(
    bundle: dict[str, _Entry], x: str | None, y: str | None, groups: Sequence[str], axis: int
) -> xr.Dataset:
    only = next(iter(bundle)) if len(bundle) == 1 else "x"
    entry = _required(bundle, x or only, "x")
    ndim = len(entry.shape)
    if ndim < 2 or not -ndim <= axis < ndim or not prod(entry.shape):
        raise ValueError(
            f"{entry} has shape {entry.shape}; it needs samples along axis {axis} and another axis."
        )
    inputs = open_array(entry.path, entry.name, axis)
    if inputs.dtype.kind not in "biuf":
        raise ValueError(f"{entry} holds {inputs.dtype} values, not numbers.")
    dataset = xr.Dataset({"x": (("sample", *(f"mode_{m}" for m in range(1, ndim))), inputs)})
    target = _required(bundle, y, "y") if y else _named(bundle, "y")
    if target is not None and (y or target is not entry):
        values = _per_sample(target, len(inputs), axis % ndim != 0)
        outputs = ["output"] if values.ndim == 2 else [f"output_{m}" for m in range(1, values.ndim)]
        dataset["y"] = (("sample", *outputs), values)
    for name in groups:
        group = _required(bundle, name, "groups")
        values = _per_sample(group, len(inputs), False)
        if values.ndim != 1 or group.name in (*dataset.variables, *dataset.dims):
            raise ValueError(f"{group} must have one value a sample, and a name of its own.")
        dataset.coords[group.name] = ("sample", np.asarray(values))
    return dataset


def _per_sample(entry: _Entry, n_samples: int, samples_last: bool) -> Any:
    ends = (-1, 0) if samples_last else (0, -1)
    vector = prod(entry.shape) == n_samples and len(entry.shape) <= 2
    axes = [end for end in ends if entry.shape and entry.shape[end] == n_samples]
    if not axes or (axes[0] == -1 and not samples_last and not vector):
        raise ValueError(
            f"{entry} has shape {entry.shape}, but there are {n_samples} samples. "
            "If they do not lie along the first axis, set sample_axis."
        )
    values = open_array(entry.path, entry.name, axes[0])
    if values.dtype.kind in "SU":
        values = np.asarray(values).astype(str).astype(object)
    # MATLAB has no 1-D arrays.
    return values.reshape(n_samples) if vector else values
