"""The predict stage: a saved model applied to samples."""

from typing import Any, Literal

import xarray as xr

import tensorflow_free_tl as tftl
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.flows.fitting import origin_of
from tensorflow_free_tl.flows.inputs import input_fingerprint, is_raw, open_for_model
from tensorflow_free_tl.flows.selection import Selection, selection_of
from tensorflow_free_tl.flows.stage_settings import DataSettings


def load_model(path: str, device: str = "cpu") -> Any:
    """Load a model that can predict, set to compute on this device wherever it was fitted."""
    model = tftl.load(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"A {type(model).__name__} makes no predictions; use tftl inspect on it.")
    if (reduction := model.metadata_.get("reduction")) is not None:
        reduction.set_params(device=device)
    return model.set_params(device=device)


def open_inputs(
    model: Any,
    source: str,
    data: DataSettings,
    *,
    y: Literal["required", "optional", "unused"] = "required",
) -> Selection:
    """Open a store or raw images for a model, preprocessed as the model's own samples were."""
    known = model.metadata_
    origin = origin_of(source, input_fingerprint(source, known.get("preprocessing")), data)
    ds = open_for_model(source, known.get("preprocessing"))
    x = data.x or known.get("x") or "x"
    target = data.y or known.get("y") or "y"
    wanted = y == "required" or (y == "optional" and (data.y or target in ds.variables))
    if wanted and target not in ds.variables and is_raw(source):
        raise ValueError(
            f"{source} has images but no targets. Give a table that lists the images with their "
            "targets, or for classes a folder with a sub-folder for each."
        )
    dim = data.sample_dim or known.get("sample_dim") or getattr(model, "sample_dim", None)
    if not data.sample_dim and x in ds and dim not in ds[x].dims:
        dim = None
    samples = selection_of(ds, x, target if wanted else None, dim, origin=origin)
    return samples.select(data.select)


def predict(model: Any, samples: Selection) -> xr.DataArray:
    """Return labelled predictions, lazy if the samples are."""
    known, predictions = model.metadata_, model.predict(samples.x)
    if units := known.get("units"):
        predictions = predictions.assign_attrs(units=units)
    return predictions.rename(known.get("y") or predictions.name or "y")


def plan_prediction(samples: Selection, predictions: xr.DataArray) -> Plan:
    """Return the route, passes and memory of computing these predictions."""
    chunk = samples.x.nbytes // getattr(samples.x.data, "npartitions", 1)
    return Plan("one product for each chunk", "1", samples.x.nbytes, predictions.nbytes, chunk)
