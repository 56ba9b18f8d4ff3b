"""tftl run"""

from tensorflow_free_tl.cli.options import DEFAULT_COMPUTE, Compute


def run(job: str, /, *, compute: Compute = DEFAULT_COMPUTE) -> None:
    """Run a job file as a Prefect flow.

    Stages that an earlier run finished are reused. The server at PREFECT_API_URL is used if that
    is set, and otherwise one is started for this run. Flags replace the job's [compute] keys.

    Parameters
    ----------
    job
        A TOML job file.
    """
    from tensorflow_free_tl.cli.printing import print_facts, print_report
    from tensorflow_free_tl.flows.jobs.launching import describe_job, run_job

    if compute.dry_run:
        print_facts(describe_job(job, compute.given()))
    else:
        print_report(run_job(job, compute.given()))
