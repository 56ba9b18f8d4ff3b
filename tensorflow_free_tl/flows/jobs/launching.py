"""Runs and schedules job files, with the configured Prefect server or one of our own."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorflow_free_tl.flows.jobs.files import Job, read_job
from tensorflow_free_tl.flows.jobs.ledger import check_output
from tensorflow_free_tl.flows.jobs.server import configure_client, prefect_server
from tensorflow_free_tl.flows.naming import file_name
from tensorflow_free_tl.flows.tables import counted
from tensorflow_free_tl.storage.locations import locate, redact

if TYPE_CHECKING:
    from prefect.schedules import Schedule

    from tensorflow_free_tl.flows.reports.pages import Report

logger = logging.getLogger(__name__)


def run_job(path: str | os.PathLike[str], compute: dict[str, Any] | None = None) -> "Report":
    """Run a job file as a Prefect flow and return its report; `compute` replaces the job's keys."""
    job = _checked_job(path, compute)
    _check_inputs_exist(job)
    configure_client(quiet=True)
    with prefect_server(meanwhile=_flows):
        return _flows()[job.flow](**_parameters(path, compute))


def make_schedule(cron: str | None, interval: float | None, timezone: str) -> "Schedule":
    """Return a Prefect schedule from a cron line or a number of seconds."""
    from zoneinfo import available_timezones

    if (cron is None) == (interval is None):
        raise ValueError("Give either --cron or --interval.")
    if interval is not None and not 1 <= interval < 1e9:
        raise ValueError(f"The interval must be at least one second; got {interval}.")
    if timezone != "UTC" and timezone not in available_timezones():
        raise ValueError(f"Unknown timezone {timezone!r}; write it as in Europe/Paris.")
    configure_client(quiet=False)
    from prefect.schedules import Cron, Interval

    return Cron(cron, timezone=timezone) if cron is not None else Interval(interval or 0)


def serve_job(
    path: str | os.PathLike[str], schedule: "Schedule", compute: dict[str, Any] | None = None
) -> None:
    """Register a job as a Prefect deployment, and run it on schedule until stopped."""
    from prefect.types.entrypoint import EntrypointType

    job = _checked_job(path, compute)
    with prefect_server(meanwhile=_flows, scheduling=True):
        flow, name = _flows()[job.flow], file_name(job.name)
        logger.info("Serving %s/%s. Stop with Ctrl-C.", flow.name, name)
        flow.serve(
            name=name,
            schedule=schedule,
            parameters=_parameters(path, compute),
            # Runs share one output folder, so a late one must wait for the one before.
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


def describe_job(path: str | os.PathLike[str], compute: dict[str, Any] | None) -> dict[str, str]:
    """Check a job, and return its stages in order. A fit on an existing store adds its plan."""
    job = _checked_job(path, compute)
    facts = {"flow": job.flow, "output": redact(job.output)}
    if job.ingest is not None:
        facts["ingest"] = f"{job.ingest.kind} from {job.public_settings()['ingest']['source']}"
    if job.features:
        facts["features"] = ", then ".join(step.kind for step in job.features)
    facts |= {f"model {name}": text for name, text in _describe_models(job).items()}
    return facts


def _describe_models(job: Job) -> dict[str, str]:
    from tensorflow_free_tl.flows.building import build_model
    from tensorflow_free_tl.flows.fitting import open_selection, plan_fit
    from tensorflow_free_tl.flows.jobs.splits import make_splits
    from tensorflow_free_tl.flows.summaries import one_line

    models = job.all_models() if job.models else {}
    if not models or job.data.store is None or job.features:
        return {name: one_line(build_model(settings)) for name, settings in models.items()}
    samples = open_selection(job.data.store, job.data)
    splits = make_splits(samples, job.split)
    first = samples.take(splits[0].train)
    return {
        name: f"{counted(len(splits), 'fit')}; "
        + one_line(str(plan_fit(first, settings, job.compute.device)).replace("\n", "; "))
        for name, settings in models.items()
    }


def _checked_job(path: str | os.PathLike[str], compute: dict[str, Any] | None) -> Job:
    job = read_job(path, compute)
    check_output(job.output)
    return job


def _check_inputs_exist(job: Job) -> None:
    """Refuse a mistyped path before the seconds that a server takes to start."""
    for path in (job.data.store, job.score and job.score.model):
        if path and (location := locate(path)).stamp() is None and not location.names():
            raise FileNotFoundError(f"{redact(path)} does not exist, or is empty.")


def _parameters(path: str | os.PathLike[str], compute: dict[str, Any] | None) -> dict[str, Any]:
    return {"job": str(Path(path).expanduser().resolve()), "compute": compute or None}


def _flows() -> dict[str, Any]:
    from tensorflow_free_tl.flows.jobs.pipelines import FLOWS

    return FLOWS
