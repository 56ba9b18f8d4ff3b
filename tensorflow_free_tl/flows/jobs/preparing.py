"""The stages that give a job its store: ingest, then features."""

from functools import partial
from typing import Any

from tensorflow_free_tl.flows.ingest import IngestSettings, ingest
from tensorflow_free_tl.flows.inputs import files_fingerprint
from tensorflow_free_tl.flows.jobs.files import ingest_paths
from tensorflow_free_tl.flows.jobs.ledger import Stage
from tensorflow_free_tl.flows.jobs.runs import Run
from tensorflow_free_tl.flows.preprocessing import extract_features
from tensorflow_free_tl.storage.stores import fingerprint


def prepare_store(run: Run) -> str:
    """Bring the job's stores up to date, and return the path of the last."""
    job, store = run.job, run.job.data.store
    if job.ingest is not None:
        store = run.path("stores", "ingested.zarr")
        stage = Stage.of("ingest", store, job.ingest.model_dump(), _source_stamps(job.ingest))
        run.stage(stage, partial(_write, ingest, job.ingest, store))
    assert store is not None
    for number, settings in enumerate(job.features, start=1):
        output = run.path("stores", f"features-{number}.zarr")
        name = f"features {number} {settings.kind}"
        stage = Stage.of(name, output, settings.model_dump(), fingerprint(store))
        run.stage(stage, partial(_write, extract_features, store, settings, output))
        store = output
    return store


def _source_stamps(settings: IngestSettings) -> list[str]:
    """Return the fingerprint of every file or folder that the settings read."""
    table = settings.model_dump(mode="json")
    return [files_fingerprint(table[key]) for key in ingest_paths(table)]


def _write(stage: Any, *arguments: Any) -> dict[str, Any]:
    stage(*arguments, overwrite=True)
    return {}
