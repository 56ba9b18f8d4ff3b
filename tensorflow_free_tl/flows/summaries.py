"""What a fitted model or a store holds, as plain values for the terminal and for reports."""

import itertools
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tensorflow_free_tl.blocks.plan import size_text
from tensorflow_free_tl.flows.tables import Row, counted

FULL_RANK = -1
_PER_OUTPUT = {
    "rank": "rank_",
    "alpha": "alpha_",
    "C": "C_",
    "epsilon": "epsilon_",
    "iterations": "n_iter_",
    "converged": "converged_",
    "missing targets": "n_missing_",
}
_VALIDATION = {"model": "best_error", "vector": "vector_error", "mean": "baseline_error"}


def output_names(per_output: Any) -> list[str]:
    """Name each output by its labels, such as "head, x", in C order."""
    if not isinstance(per_output, xr.DataArray):
        per_output = xr.DataArray(per_output)
    labels = [per_output[dim].values for dim in per_output.dims]
    return [", ".join(map(str, cell)) or "y" for cell in itertools.product(*labels)]


def output_rows(model: Any) -> list[Row]:
    """Return each output's rank, strength, validation error and convergence."""
    if hasattr(model, "regressors_"):
        clusters = [output_rows(regressor) for regressor in model.regressors_]
        return [_across_clusters(rows) for rows in zip(*clusters, strict=True)]
    if not hasattr(model, "coef_"):
        return []
    columns = {title: getattr(model, name, None) for title, name in _PER_OUTPUT.items()}
    if hasattr(model, "cv_results_"):
        results = model.cv_results_
        columns[f"validation {results.attrs['metric'].upper()}"] = results["best_error"]
    values = {title: np.ravel(c).tolist() for title, c in columns.items() if c is not None}
    values["rank"] = ["full" if rank == FULL_RANK else rank for rank in values["rank"]]
    if not any(values["missing targets"]):
        del values["missing targets"]
    table = {"output": output_names(model.rank_), **values}
    return [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]


def _across_clusters(rows: tuple[Row, ...]) -> Row:
    return {
        "output": rows[0]["output"],
        "rank": ", ".join(sorted({str(row["rank"]) for row in rows}, key=lambda r: (len(r), r))),
        "iterations": max(row["iterations"] for row in rows),
        "converged": all(row["converged"] for row in rows),
    }


def validation_errors(model: Any) -> Row:
    """Return a search's metric, and the mean errors of its choice, the vector model and the mean.

    A model that was not validated gives an empty mapping, and one that a search lacks is absent.
    """
    results = getattr(model, "cv_results_", None)
    if not isinstance(results, xr.Dataset) or "best_error" not in results:
        return {}
    means = {
        key: float(results[name].mean()) for key, name in _VALIDATION.items() if name in results
    }
    known = {key: value for key, value in means.items() if np.isfinite(value)}
    return {"metric": results.attrs["metric"].upper(), **known}


def describe_model(model: Any) -> Row:
    """Return the facts of a saved model, in the order in which people look for them."""
    known = getattr(model, "metadata_", {})
    facts: Row = {"model": one_line(model)}
    if rows := output_rows(model):
        ranks = [str(row["rank"]) for row in rows]
        facts["outputs"] = len(rows)
        facts["ranks"] = "; ".join(
            f"{rank} for {counted(count, 'output')}" for rank, count in Counter(ranks).items()
        )
        if hasattr(model, "regressors_"):
            facts["clusters"] = int(model.n_clusters_)
            del facts["ranks"]
        facts["converged"] = f"{sum(row['converged'] for row in rows)} of {len(rows)} outputs"
        if missing := sum(row.get("missing targets", 0) for row in rows):
            facts["missing targets"] = f"{missing}, left out"
    elif hasattr(model, "rank_"):
        facts["rank"] = str(model.rank_)
    if hasattr(model, "classes_"):
        facts["classes"] = len(model.classes_)
    if hasattr(model, "relative_error_"):
        facts["relative error"] = float(model.relative_error_)
    if (reduction := known.get("reduction")) is not None:
        facts["reduced"] = f"by {known['settings']['reduce'].upper()} to {reduction.rank_}"
    if hasattr(model, "n_passes_"):
        facts["passes"] = int(model.n_passes_)
    facts["route"] = getattr(model, "route_", None)
    facts["samples"] = known.get("n_samples")
    return {key: value for key, value in facts.items() if value is not None}


def describe_origin(model: Any) -> Row:
    """Return what a model's stage recorded of its data; a model saved from Python has none."""
    known = model.metadata_
    keys = ("x", "y", "units", "sample_dim", "data", "preprocessing", "version")
    return {key.replace("_", " "): known[key] for key in keys if known.get(key) is not None}


def one_line(value: Any) -> str:
    """Return an estimator, or any other value, as text without line breaks."""
    return " ".join(str(value).split())


def describe_store(ds: xr.Dataset) -> Row:
    """Return a store's variables, coordinates and attributes, reading no large array."""
    facts: Row = {}
    for name, array in ds.data_vars.items():
        shape = ", ".join(f"{dim}: {size}" for dim, size in array.sizes.items())
        chunks = f" in {counted(array.data.npartitions, 'chunk')}" if array.chunks else ""
        units = f", {array.attrs['units']}" if "units" in array.attrs else ""
        facts[str(name)] = f"({shape}) {array.dtype}, {size_text(array.nbytes)}{chunks}{units}"
    for name, coordinate in ds.coords.items():
        facts[f"coordinate {name}"] = _distinct(coordinate.values.ravel())
    return facts | {f"attribute {key}": value for key, value in ds.attrs.items()}


def _distinct(values: np.ndarray) -> str:
    distinct = pd.unique(values)
    shown = distinct if len(distinct) <= 8 else distinct[[0, -1]]
    if shown.dtype.kind == "M":
        shown = np.datetime_as_string(shown, unit="auto")
    if len(distinct) <= 8:
        return ", ".join(map(str, shown))
    return f"{shown[0]!s} ... {shown[1]!s} ({len(distinct)} values)"
