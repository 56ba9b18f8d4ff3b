"""The scoring flow's work: apply a saved model to the samples that it has not yet seen."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from tensorflow_free_tl.flows.applying import load_model, open_inputs, predict, score_title, scores
from tensorflow_free_tl.flows.jobs.experiments import Findings
from tensorflow_free_tl.flows.jobs.ledger import Stage
from tensorflow_free_tl.flows.jobs.runs import Run
from tensorflow_free_tl.flows.reports.figures import error_pictures
from tensorflow_free_tl.flows.selection import Selection
from tensorflow_free_tl.flows.tables import Row, Table
from tensorflow_free_tl.storage.export import export
from tensorflow_free_tl.storage.stores import fingerprint


def run_scoring(run: Run, source: str) -> tuple[Selection, Findings]:
    """Bring the job's file of predictions up to date, and score them if the targets are known."""
    job = run.job
    assert job.score is not None
    recipe = fingerprint(job.score.model), job.data.model_dump(), job.score.format
    model = load_model(job.score.model, job.compute.device)
    samples = open_inputs(model, source, job.data, y="optional")
    output = run.path(f"predictions.{job.score.format}")
    stage = Stage.of("score", output, recipe, samples.origin)
    series = Stage.of("score", output, recipe, job.public_settings().get("ingest")).recipe

    def work() -> Row:
        earlier = run.ledger.last_result(stage) or {}
        kept = earlier["predictions"] if earlier.get("series") == series else None
        predictions, n_new = _extended(kept, samples, partial(predict, model))
        export(predictions, output, overwrite=True)
        return {"series": series, "predictions": predictions, "n_new": n_new}

    outcome = run.stage(stage, work)
    predictions = outcome.result["predictions"]
    row = {
        "samples": len(samples),
        "newly scored": 0 if outcome.reused else outcome.result["n_new"],
    }
    pictures = []
    if samples.y is not None and (y := samples.y.compute()).notnull().any():
        found = scores(y, predictions, classes=is_classifier(model))
        row |= {score_title(name, y.attrs): value for name, value in found.items()}
        if not is_classifier(model):
            pictures = error_pictures("the saved model", y, {"the saved model": predictions})
    return samples, ({"scores": Table("Predictions", [row])}, pictures)


def _extended(
    kept: xr.DataArray | None, samples: Selection, apply: "partial[xr.DataArray]"
) -> tuple[xr.DataArray, int]:
    """Return predictions for all the samples, and how many had to be computed.

    Earlier predictions stand only if the data has purely grown: each sample that they cover is
    still there under its labels, and there are more. Any other change may have altered values.
    """
    if kept is not None:
        known, present = _identities(kept, samples.dim), _identities(samples.x, samples.dim)
        if known is not None and present is not None and len(known) < len(present):
            places = known.get_indexer(present)
            new = np.flatnonzero(places < 0)
            if len(new) == len(present) - len(known):
                places[new] = len(known) + np.arange(len(new))
                fresh = apply(samples.take(new)).compute()
                values = np.concatenate([kept.values, fresh.values])[places]
                return apply(samples).copy(data=values), len(new)
    return apply(samples).compute(), len(samples)


def _identities(array: xr.DataArray, dim: str) -> pd.MultiIndex | None:
    """Return an index of each sample's labels, or None if they do not tell the samples apart."""
    names = sorted(str(name) for name, labels in array.coords.items() if labels.dims == (dim,))
    if not names:
        return None
    index = pd.MultiIndex.from_arrays([array[name].values.astype(str) for name in names])
    return index if index.is_unique else None
