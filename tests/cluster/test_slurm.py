import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.distributed
import numpy as np
import pytest
import xarray as xr

import tensorflow_free_tl as tftl
from tensorflow_free_tl.cluster.connect import connect

pytestmark = pytest.mark.skipif(
    "TFTL_TEST_SLURM" not in os.environ, reason="needs the one-machine SLURM that .ci/slurm starts"
)

SHIPPED = Path(__file__).parents[2] / "cluster"

# Leaves a file when a worker finishes a task, which shows that the fit did not run in the driver.
WITNESS = """
import os, pathlib
from distributed import WorkerPlugin

class Witness(WorkerPlugin):
    def transition(self, key, start, finish, **details):
        if (start, finish) == ("executing", "memory"):
            pathlib.Path(f"computed-in-job-{os.environ['SLURM_JOB_ID']}").touch()

async def dask_setup(worker):
    await worker.plugin_add(Witness(), name="witness")
"""


def run(*command):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert ran.returncode == 0, ran.stderr + "".join(f.read_text() for f in Path().glob("*.out"))
    return ran.stdout


def jobs(*filters):
    return run("squeue", "--noheader", "--format=%i", *filters).split()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """A folder with the shipped profiles, bound to loopback; no job may outlast a test."""
    shutil.copytree(SHIPPED, tmp_path / "cluster")
    for profile in (tmp_path / "cluster").glob("slurm*.toml"):
        profile.write_text(profile.read_text().replace('"hostname"', '"127.0.0.1"'))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    yield
    assert not jobs("--states=PENDING,RUNNING")
    assert not list(tmp_path.rglob("*.pem"))


def profile_with(lines):
    path = Path("cluster/slurm.toml")
    path.write_text(path.read_text() + lines)
    return path


@pytest.mark.parametrize("mode", ["submitting", "allocation"])
def test_a_fit_through_slurm_equals_the_fit_in_memory(rng, mode, monkeypatch):
    Path("witness.py").write_text(WITNESS)
    monkeypatch.setenv(
        "DASK_DISTRIBUTED__WORKER__PRELOAD", str([str(Path("witness.py").absolute())])
    )
    x = rng.normal(size=(400, 5, 4))
    y = x[:, 0, 0] - x[:, 1, 2] + rng.normal(size=400) / 10
    data = xr.Dataset({"x": (("sample", "row", "column"), x), "y": ("sample", y)})
    tftl.write_store(data, "data.zarr", chunk_bytes=8000)
    arguments = ["data.zarr", "--rank", "2", "--alpha", "1", "-o", "model.zarr"]
    if mode == "submitting":
        run("tftl", "fit", *arguments, "--cluster", "cluster/slurm.toml")
    else:
        run("sbatch", "--wait", "--ntasks=2", "cluster/fit.sbatch", *arguments)
    expected = tftl.TensorRidge(rank=2, alpha=1.0).fit(x, y)
    np.testing.assert_allclose(tftl.load("model.zarr").coef_, expected.coef_, atol=1e-3)
    logs = [log.read_text() for log in Path(".tftl/cluster").glob("tftl-worker-*")]
    assert sum("Registered to:" in log and "tls://" in log for log in logs) == 2
    assert list(Path().glob("computed-in-job-*"))


def test_a_cancelled_worker_is_replaced():
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "0.1s"}),
        connect("cluster/slurm.toml", workers=1) as client,
    ):
        first = client.submit(os.getenv, "SLURM_JOB_ID", pure=False).result()
        run("scancel", first)
        eventually(lambda: first not in jobs())
        second = client.submit(os.getenv, "SLURM_JOB_ID", pure=False).result(timeout=60)
        assert [second] == jobs()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_job_in_the_queue(number):
    profile = profile_with("directives = ['--hold']")
    code = f"from {connect.__module__} import connect\nwith connect('{profile}'): pass"
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{code}"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as driver:
        eventually(lambda: len(jobs("--states=PENDING")) == 2)
        driver.send_signal(number)
        assert driver.wait(60) in (128 + number, -number)


@pytest.mark.parametrize(
    ("lines", "error", "message"),
    [
        ("queue = 'absent'", ValueError, r"refused a worker's job: .*invalid partition"),
        ("prologue = ['exit 1']", ConnectionError, "ended before it connected.*logs are in"),
        ("directives = ['--hold']\ntimeout = 1", TimeoutError, "No worker arrived"),
    ],
    ids=["refused", "crashed", "never started"],
)
def test_jobs_that_give_no_worker_end_with_a_message(lines, error, message):
    with pytest.raises(error, match=message), connect(profile_with(lines)):
        pass
