"""The scoring flow's work: apply a saved model to the samples that it has not yet seen."""

from itertools import takewhile
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import is_classifier

from tensorflow_free_tl.flows.applying import load_model, open_inputs, predict
from tensorflow_free_tl.flows.jobs.experiments import Findings
from tensorflow_free_tl.flows.jobs.ledger import Stage
from tensorflow_free_tl.flows.jobs.runs import Run
from tensorflow_free_tl.flows.reports.figures import error_pictures
from tensorflow_free_tl.flows.scores import score_title, scores
from tensorflow_free_tl.flows.selection import Selection
from tensorflow_free_tl.flows.tables import Row, Table
from tensorflow_free_tl.storage.export import export
from tensorflow_free_tl.storage.stores import chunk_stamps, fingerprint


def run_scoring(run: Run, source: str) -> tuple[Selection, Findings]:
    """Bring the job's file of predictions up to date, and score them if the targets are known."""
    job = run.job
    assert job.score is not None
    recipe = fingerprint(job.score.model), job.data.model_dump(), job.score.format
    model = load_model(job.score.model, job.compute.device)
    known = model.metadata_
    x, dim = job.data.x or known.get("x") or "x", job.data.sample_dim or known.get("sample_dim")
    # Taken before the data is opened, so that a change in between cannot pass for none.
    chunks = [] if job.data.select else chunk_stamps(source, x, dim)
    samples = open_inputs(model, source, job.data, y="optional")
    output = run.path(f"predictions.{job.score.format}")
    stage = Stage.of("score", output, recipe, samples.origin)
    series = Stage.of("score", output, recipe, job.public_settings().get("ingest")).recipe

    def work() -> Row:
        earlier = run.ledger.last_result(stage) or {}
        earlier = earlier if earlier.get("series") == series else {}
        predictions, n_new = _extended(earlier, chunks, samples, model)
        export(predictions, output, overwrite=True)
        return {"series": series, "chunks": chunks, "predictions": predictions, "n_new": n_new}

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
    earlier: Row, chunks: list[tuple[int, str]], samples: Selection, model: Any
) -> tuple[xr.DataArray, int]:
    """Return predictions for all the samples, and how many had to be computed.

    Earlier predictions stand only for leading chunks whose files have not been touched since.
    """
    pairs = zip(chunks, earlier.get("chunks", ()), strict=False)
    n_kept = sum(rows for (rows, _), _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if not n_kept:
        return predict(model, samples).compute(), len(samples)
    parts = [earlier["predictions"].values[:n_kept]]
    if n_kept < len(samples):
        parts.append(predict(model, samples.take(np.arange(n_kept, len(samples)))).values)
    return predict(model, samples).copy(data=np.concatenate(parts)), len(samples) - n_kept
