"""What Prefect, the ledger and the report add to a job: python -m benchmarks.orchestration [N].

A job of N groups (default 30) and two models is run by `tftl run`, which starts its own Prefect
server. The same fits are then sent to the same kind of cluster by a bare loop. The data is
synthetic, and each side is timed as a whole process.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xarray as xr

import tensorflow_free_tl as tftl
from benchmarks.harness import seconds, table, timed, verdict

JOB = """
output = "out"
compute.workers = 2
data.store = "data.zarr"
split = { each = "group", test_fraction = 0.5 }
models.vector = { rank = "full", cv = 3 }
models.tensor = { ranks = [2, 4], cv = 3 }
"""
SAMPLES_EACH = 700


def write_job(folder, n_groups):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_groups * SAMPLES_EACH, 6, 5, 9))
    factors = [rng.normal(size=(57, size, 3)) for size in x.shape[1:]]
    weights = np.einsum("oir,ojr,okr->ijko", *factors)
    y = np.tensordot(x, weights, 3) + 10 * rng.normal(size=(len(x), 57))
    variables = {"x": (("sample", "row", "column", "bin"), x), "y": (("sample", "output"), y)}
    groups = {"group": ("sample", np.arange(len(x)) // SAMPLES_EACH)}
    tftl.write_store(xr.Dataset(variables, groups), folder / "data.zarr")
    (folder / "job.toml").write_text(JOB)
    return str(folder / "job.toml")


def bare_loop(path):
    from tensorflow_free_tl.flows.fitting import open_selection
    from tensorflow_free_tl.flows.jobs.files import read_job
    from tensorflow_free_tl.flows.jobs.trials import plan_trials, run_trial

    job = read_job(path)
    samples = open_selection(job.data.store, job.data)
    with job.compute.connect() as client, ThreadPoolExecutor(3) as pool:
        trials = plan_trials(job, samples)
        list(pool.map(lambda trial: run_trial(trial, samples, client, alone=False), trials))


def process_time(*words):
    command = [sys.executable, "-m", *words]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True, text=True), 1)


def main(n_groups):
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(Path(folder), n_groups)
        flow, _ = process_time("tensorflow_free_tl.cli", "run", job)
        rerun, done = process_time("tensorflow_free_tl.cli", "run", job)
        bare, _ = process_time("benchmarks.orchestration", "--bare", job)
    added = flow / bare - 1
    stages = next(line for line in done.stdout.splitlines() if line.startswith("Stages"))
    table(
        [f"{2 * n_groups} fits on two workers", "Time", "Result", "Target", ""],
        [
            ["a bare loop", seconds(bare), "", "", ""],
            ["tftl run", seconds(flow), f"{added:+.1%}", "under +10%", verdict(added < 0.1)],
            [
                "unchanged rerun",
                seconds(rerun),
                stages,
                "fits nothing",
                verdict(" 0 run" in stages),
            ],
        ],
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--bare"]:
        bare_loop(sys.argv[2])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 30)
