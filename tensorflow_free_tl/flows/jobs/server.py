"""Finds the Prefect server to use, and starts a private one when none is configured.

Prefect's own temporary server loses task records at exit and cannot schedule runs. The one here is
a child process (`server_process`) that listens on loopback behind a random password
and stops when its parent does, even if the parent is killed.
"""

import logging
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorflow_free_tl.flows.jobs import server_process
from tensorflow_free_tl.flows.jobs.server_process import SHUTDOWN_SECONDS

SERVER_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    # Nothing here reads the event feed or sets automations, which would double a task's cost.
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}

logger = logging.getLogger(__name__)


def configure_client(*, quiet: bool) -> None:
    """Turn Prefect's telemetry off. Call this before Prefect is first imported.

    With `quiet`, its logs and tracebacks go to the server alone and not to the terminal too.
    """
    os.environ.setdefault("DO_NOT_TRACK", "1")
    if quiet:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


@contextmanager
def prefect_server(*, meanwhile: Callable[[], object], scheduling: bool = False) -> Iterator[None]:
    """Make sure that flows run inside this context have a server to report to.

    Parameters
    ----------
    meanwhile
        Something useful to do while a server starts.
    scheduling
        Whether a server that is started here must also turn schedules into runs.
    """
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    if url := PREFECT_API_URL.value():
        _check_reachable(url)
        yield
        return
    password = f"tftl:{secrets.token_urlsafe()}"
    with (
        _own_server(password, meanwhile, scheduling) as url,
        temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}),
    ):
        try:
            yield
        finally:
            _send_pending_records()


@contextmanager
def _own_server(password: str, meanwhile: Callable[[], object], scheduling: bool) -> Iterator[str]:
    """Start a server on the database of the Prefect home folder, and yield its API's address."""
    from filelock import FileLock
    from prefect.settings import PREFECT_HOME

    logger.info("No Prefect server is configured; starting one for this command.")
    home = PREFECT_HOME.value()
    home.mkdir(parents=True, exist_ok=True)
    flags = ["--scheduling"] if scheduling else []
    # Two servers that create one database at the same moment would both fail.
    starting = FileLock(home / "tftl-server.lock")
    with starting:
        process = subprocess.Popen(
            [sys.executable, "-m", server_process.__name__, *flags],
            env={**os.environ, **SERVER_ENVIRONMENT, "PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Ctrl-C must not reach the server before the flow has recorded how it ended.
            start_new_session=True,
        )
        assert process.stdout is not None
        meanwhile()
        port = process.stdout.readline().strip()
    try:
        if not port.isdigit():
            raise ConnectionError("The Prefect server did not start; its own message is above.")
        yield f"http://127.0.0.1:{port}/api"
    finally:
        try:
            process.communicate(timeout=SHUTDOWN_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()


def _check_reachable(url: str) -> None:
    from prefect.client.orchestration import get_client

    from tensorflow_free_tl.storage.locations import redact

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ConnectionError(
                f"The Prefect server at {redact(url)} does not answer ({type(error).__name__}). "
                "Start it, or unset PREFECT_API_URL to let tftl start its own."
            )


def _send_pending_records() -> None:
    """Wait until the server holds the end of each task, which Prefect sends in the background."""
    from prefect.client.orchestration import get_client
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=SHUTDOWN_SECONDS)
    APILogWorker.drain_all(timeout=SHUTDOWN_SECONDS)
    deadline, previous = time.monotonic() + SHUTDOWN_SECONDS, None
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            finished = client.request("POST", "/task_runs/count", json=_FINISHED).json()
            if finished == previous:
                return
            previous = finished
            time.sleep(0.3)


_FINISHED = {"task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}}
