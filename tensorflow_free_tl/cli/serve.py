"""tftl serve"""

from tensorflow_free_tl.cli.options import DEFAULT_COMPUTE, Compute


def serve(
    job: str,
    /,
    *,
    cron: str | None = None,
    interval: float | None = None,
    timezone: str = "UTC",
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Run a job file on a schedule, until stopped.

    Parameters
    ----------
    job
        A TOML job file. It is read again at every run.
    cron
        When to run, such as "0 3 * * *".
    interval
        Seconds between runs, instead of --cron.
    timezone
        The zone of the times in --cron, such as Europe/Paris.
    """
    from tensorflow_free_tl.cli.printing import print_facts
    from tensorflow_free_tl.flows.jobs.launching import describe_job, make_schedule, serve_job

    schedule = make_schedule(cron, interval, timezone)
    if compute.dry_run:
        print_facts(describe_job(job, compute.given()))
    else:
        serve_job(job, schedule, compute.given())
