"""The fit and decompose stages: samples in, a saved model out."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr

import tensorflow_free_tl as tftl
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.flows.building import build_model, build_reduction, build_tucker
from tensorflow_free_tl.flows.naming import beside, digest
from tensorflow_free_tl.flows.selection import Selection, selection_of
from tensorflow_free_tl.flows.stage_settings import DataSettings, DecomposeSettings, ModelSettings
from tensorflow_free_tl.flows.summaries import validation_errors
from tensorflow_free_tl.flows.tables import Row
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.storage.locations import redact
from tensorflow_free_tl.storage.outputs import check_target
from tensorflow_free_tl.storage.stores import fingerprint, open_store


def open_selection(store: str, data: DataSettings, *, need_y: bool = True) -> Selection:
    """Open the chosen variables and samples of a store, reading only their coordinates."""
    origin = origin_of(store, fingerprint(store), data)
    ds = open_store(store)
    y = (data.y or "y") if need_y else None
    return selection_of(ds, data.x or "x", y, data.sample_dim, origin=origin).select(data.select)


def origin_of(store: str, stamp: str, data: DataSettings) -> dict[str, Any]:
    """Return what identifies these samples. Take `stamp` before reading, or a change is missed."""
    chosen = data.model_dump(mode="json", exclude_defaults=True, exclude={"store"})
    return {"store": redact(store), "fingerprint": stamp, **chosen}


def groups_for(samples: Selection, settings: ModelSettings) -> np.ndarray | None:
    """Return each sample's validation group, refusing a name that is no coordinate."""
    return samples.coordinate(settings.groups).values if settings.groups else None


def plan_fit(samples: Selection, settings: ModelSettings, device: str = "cpu") -> Plan:
    """Return the route, passes and memory of the fit, or of the reduction that leads it."""
    groups_for(samples, settings)
    if (reduction := build_reduction(settings, device)) is not None:
        return reduction.plan(_reduction_input(samples.x, samples.dim, settings.reduce))
    return build_model(settings, samples.dim, device).plan(samples.x, samples.y)


def fit(
    samples: Selection,
    settings: ModelSettings,
    output: str,
    *,
    overwrite: bool = False,
    device: str = "cpu",
) -> Any:
    """Fit a model, save it and return it. A fit that was stopped resumes from its checkpoint."""
    check_target(output, overwrite, "model")
    with _resumable(samples, settings, output):
        x, reduction = samples.x, build_reduction(settings, device)
        if reduction is not None:
            x = reduction.fit_transform(_reduction_input(x, samples.dim, settings.reduce)).compute()
        model = _fitted(x, samples, settings, device)
        model.metadata_ |= _metadata(samples, settings)
        if reduction is not None:
            cells = Axes.of(samples.x, [dim for dim in samples.x.dims if dim != samples.dim])
            model.metadata_ |= {"reduction": reduction, "unreduced": cells}
        model.save(output, overwrite=overwrite)
    return model


def compared_errors(model: Any, samples: Selection, settings: ModelSettings, device: str) -> Row:
    """Return a search's validation error beside those of the tuned vector model and of the mean.

    The vector model is tuned now if the search itself did not try it over its own strengths.
    """
    errors = validation_errors(model)
    tuned = settings.alpha is None and settings.C is None and not settings.reduce
    if errors and not (tuned and "vector" in errors):
        vector = _fitted(samples.x, samples, settings.vector_baseline(), device)
        errors["vector"] = validation_errors(vector)["model"]
    return errors


def decompose(
    samples: Selection,
    settings: DecomposeSettings,
    output: str,
    *,
    overwrite: bool = False,
    device: str = "cpu",
) -> Any:
    """Compute a Tucker decomposition, save it and return it, resuming as `fit` does."""
    check_target(output, overwrite, "model")
    with _resumable(samples, settings, output):
        model = build_tucker(settings, device).fit(samples.x)
        model.metadata_ |= _metadata(samples, settings)
        model.save(output, overwrite=overwrite)
    return model


def _reduction_input(x: xr.DataArray, dim: str, reduce: str | None) -> xr.DataArray:
    """Put the samples first, and for PCA also flatten each of them."""
    x = x.transpose(dim, ...)
    if reduce != "pca":
        return x
    labels = {name: value for name, value in x.coords.items() if value.dims == (dim,)}
    return xr.DataArray(x.data.reshape(x.shape[0], -1), labels, (dim, "feature"))


@contextmanager
def _resumable(
    samples: Selection, settings: ModelSettings | DecomposeSettings, output: str
) -> Iterator[None]:
    data_id = digest(samples.origin, settings.model_dump())
    with tftl.checkpoint(beside(output, ".checkpoint"), data_id=data_id):
        yield


def _metadata(samples: Selection, settings: ModelSettings | DecomposeSettings) -> dict[str, Any]:
    targets = samples.y
    return {
        "x": samples.x.name,
        "y": None if targets is None else targets.name,
        "units": None if targets is None else targets.attrs.get("units"),
        "sample_dim": samples.dim,
        "n_samples": len(samples),
        "preprocessing": samples.attrs.get("preprocessing"),
        "data": dict(samples.origin),
        "settings": settings.model_dump(exclude_defaults=True),
        "version": tftl.__version__,
    }


def _fitted(x: xr.DataArray, samples: Selection, settings: ModelSettings, device: str) -> Any:
    """Fit the model to these inputs and the samples' targets."""
    model = build_model(settings, samples.dim, device)
    y = samples.targets.compute()
    if settings.model != "subspace" and y.dtype.kind not in "fiub":
        raise ValueError(f"{y.name!r} holds class labels, not numbers; set model to subspace.")
    groups = groups_for(samples, settings)
    if groups is not None and "groups" in inspect.signature(model.fit).parameters:
        return model.fit(x, y, groups=groups)
    return model.fit(x, y)
