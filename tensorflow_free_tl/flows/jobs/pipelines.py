"""The Prefect flows.

Each takes the path of a job file, which is read again at every run. The optional `compute`
replaces keys of the job's [compute] table, as the flags of tftl run do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from prefect import Flow, flow
from prefect.runtime import flow_run

import tensorflow_free_tl as tftl
from tensorflow_free_tl.flows.fitting import decompose, open_selection
from tensorflow_free_tl.flows.jobs.experiments import Findings, run_experiment
from tensorflow_free_tl.flows.jobs.files import read_job
from tensorflow_free_tl.flows.jobs.ledger import Stage
from tensorflow_free_tl.flows.jobs.preparing import prepare_store
from tensorflow_free_tl.flows.jobs.runs import Run, open_run
from tensorflow_free_tl.flows.jobs.scoring import run_scoring
from tensorflow_free_tl.flows.reports.artifacts import publish
from tensorflow_free_tl.flows.reports.figures import model_pictures
from tensorflow_free_tl.flows.reports.pages import Report, write_report
from tensorflow_free_tl.flows.selection import Selection
from tensorflow_free_tl.flows.summaries import describe_model
from tensorflow_free_tl.flows.tables import Table
from tensorflow_free_tl.storage.locations import redact


@flow(name="tftl-fit", persist_result=False)
def fit_flow(job: str, compute: dict[str, Any] | None = None) -> Report:
    """Ingest, compute features, search, fit, evaluate and report."""
    return _carry_out(job, compute, "fit", run_experiment)


@flow(name="tftl-decompose", persist_result=False)
def decompose_flow(job: str, compute: dict[str, Any] | None = None) -> Report:
    """Ingest, compute features, decompose and report."""
    return _carry_out(job, compute, "decompose", _run_decomposition)


@flow(name="tftl-score", persist_result=False)
def score_flow(job: str, compute: dict[str, Any] | None = None) -> Report:
    """Apply a saved model to the samples that have arrived since the last run."""
    return _carry_out(job, compute, "score", run_scoring)


FLOWS: dict[str, Flow[..., Any]] = {
    "fit": fit_flow,
    "decompose": decompose_flow,
    "score": score_flow,
}


def _carry_out(
    path: str,
    compute: dict[str, Any] | None,
    kind: str,
    middle: Callable[[Run, str], tuple[Selection, Findings]],
) -> Report:
    job = read_job(path, compute)
    if job.flow != kind:
        raise ValueError(f'{path} has flow = "{job.flow}", so it needs {job.flow}_flow.')
    with open_run(job) as run:
        samples, findings = middle(run, prepare_store(run))
        return run.step("report", partial(_report, run, samples, findings))


def _run_decomposition(run: Run, store: str) -> tuple[Selection, Findings]:
    job, output = run.job, run.path("models", "tucker.zarr")
    settings = job.decompose
    assert settings is not None
    samples = open_selection(store, job.data, need_y=False)

    def work() -> dict[str, Any]:
        model = decompose(samples, settings, output, overwrite=True, device=job.compute.device)
        return describe_model(model)

    stage = Stage.of("decompose", output, samples.origin, settings.model_dump())
    facts = run.stage(stage, work).result
    row = {key: facts[key] for key in ("rank", "relative error", "passes")}
    tables = {"scores": Table("Decomposition", [row])}
    return samples, (tables, model_pictures(str(samples.x.name), tftl.load(output)))


def _report(run: Run, samples: Selection, findings: Findings) -> Report:
    job, (tables, pictures) = run.job, findings
    stages = [
        {
            "stage": outcome.stage.name,
            "reused": outcome.reused,
            "seconds": outcome.result["seconds"],
            "output": redact(outcome.stage.output).removeprefix(redact(job.output)).lstrip("/"),
        }
        for outcome in run.outcomes
    ]
    data = {
        "store": samples.origin["store"],
        "fingerprint": samples.origin["fingerprint"],
        "shape": ", ".join(f"{dim}: {size}" for dim, size in samples.x.sizes.items()),
        "preprocessing": samples.attrs.get("preprocessing"),
        "flow run": flow_run.name,
    }
    tables = tables | {"stages": Table("Stages", stages, detail=True)}
    report = Report(job.name, job.note, job.public_settings(), data, tables, pictures)
    write_report(report, job.output)
    publish(report)
    return report
