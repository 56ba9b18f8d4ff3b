import contextlib
import io
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import pytest
import xarray as xr

from tensorflow_free_tl import write_store
from tensorflow_free_tl.cli import main


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def facts(self):
        pairs = (line.strip().split("  ", 1) for line in self.out.splitlines())
        return {pair[0]: pair[1].strip() for pair in pairs if len(pair) == 2}


@pytest.fixture(scope="session")
def tftl():
    """Run a command in this process, and require it to end with `status`."""

    def run(*words, status=0):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            finished = Finished(main([str(word) for word in words]), out.getvalue(), err.getvalue())
        assert finished.status == status, finished
        return finished

    return run


@pytest.fixture
def spawn():
    """Start a command as a process of its own, which does not outlive the test."""
    processes = []

    def start(*words, **options):
        command = [sys.executable, "-m", "tensorflow_free_tl.cli", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, **(pipes | options)))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def wait_for():
    def wait(condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "waited too long"
            time.sleep(0.05)
        return found

    return wait


@pytest.fixture(scope="session")
def planted():
    """Make a dataset whose two outputs have rank-one weights, under noise of 0.1."""

    def make(n=240, seed=0, first=0, sign=1):
        fixed, rng = np.random.default_rng(99), np.random.default_rng(seed)
        weights = np.einsum("oi,oj->oij", fixed.normal(size=(2, 6)), fixed.normal(size=(2, 5)))
        x = rng.normal(size=(n, 6, 5))
        y = sign * np.einsum("nij,oij->no", x, weights) + 0.1 * rng.normal(size=(n, 2))
        index = np.arange(n)
        coords = {
            "sample": first + index,
            "angle": np.array(["pan", "tilt"], dtype=object),
            "site": ("sample", np.array(["north", "south"], dtype=object)[index % 2]),
            "person": ("sample", index * 8 // n),
            "split": ("sample", np.where(index < 0.75 * n, "train", "test").astype(object)),
        }
        variables = {
            "x": (("sample", "row", "column"), x),
            "y": (("sample", "angle"), y, {"units": "degrees"}),
        }
        return xr.Dataset(variables, coords)

    return make


@pytest.fixture
def store(planted, tmp_path):
    write_store(planted(), tmp_path / "data.zarr")
    return tmp_path / "data.zarr"


@pytest.fixture(scope="session")
def prefect_home(tmp_path_factory):
    """Keep every Prefect client and server of the tests away from the user's own settings."""
    home = tmp_path_factory.mktemp("prefect")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_API")]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(home))
        patch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        yield home


@pytest.fixture(scope="session")
def server(prefect_home, wait_for):
    """A client of one real Prefect server on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "prefect", "server", "start", "--no-ui", "--analytics-off"]
    with (prefect_home / "server.log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ | {"PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False, timeout=60)

    def answers():
        assert process.poll() is None, (prefect_home / "server.log").read_text()
        with contextlib.suppress(httpx.TransportError):
            return client.get("/health").is_success

    try:
        wait_for(answers)
        yield client
        if "prefect.events.worker" in sys.modules:
            sys.modules["prefect.events.worker"].EventsWorker.drain_all(timeout=10)
            sys.modules["prefect.logging.handlers"].APILogWorker.drain_all(timeout=10)
    finally:
        client.close()
        process.kill()
        process.wait()


@pytest.fixture
def configured(server, monkeypatch):
    """Point this process, and those that it starts, at the server."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    url = str(server.base_url).rstrip("/")
    monkeypatch.setenv("PREFECT_API_URL", url)
    with temporary_settings({PREFECT_API_URL: url}):
        yield server


@pytest.fixture
def follow(tftl, tmp_path, monkeypatch):
    """Carry out a docs page in the scratch folder, and return what each command printed."""

    def run(page):
        monkeypatch.chdir(tmp_path)
        text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
        printed, names = [], {"__name__": "example"}
        for language, body in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "toml":
                Path(body.splitlines()[0].removeprefix("# ")).write_text(body, encoding="utf-8")
            elif language == "sh":
                printed += [tftl(*shlex.split(line)[1:]) for line in body.splitlines()]
            elif language == "python":
                exec(compile(body, page, "exec"), names)
        return printed

    return run
