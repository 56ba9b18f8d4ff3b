"""Progress, log lines and warnings on stderr."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from tensorflow_free_tl.progress import Progress

SECONDS_BETWEEN_LINES = 10.0

logger = logging.getLogger("tensorflow_free_tl")


class LineHandler(logging.Handler):
    """Writes messages as plain lines, and progress only now and then, to suit a batch log."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line: float | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self.show(progress)
        elif record.levelno >= logging.WARNING:
            self.write(f"Warning: {record.getMessage()}")
        elif record.levelno >= logging.INFO:
            self.write(record.getMessage())

    def write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def show(self, progress: Progress) -> None:
        if self._last_line is None:
            # Start-up is not work: counting it would print the first step of the shortest job.
            self._last_line = time.monotonic()
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.write(f"{progress.task}: {progress.done}/{progress.total}")


class BarHandler(LineHandler):
    """Draws a bar for each unfinished task, with messages above the bars."""

    def __init__(self) -> None:
        super().__init__()
        self._tasks: dict[str, TaskID] = {}
        self._bars = Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )

    def write(self, line: str) -> None:
        self._bars.console.out(line, highlight=False)

    def show(self, progress: Progress) -> None:
        if progress.task not in self._tasks:
            self._bars.start()
            self._tasks[progress.task] = self._bars.add_task(progress.task)
        self._bars.update(self._tasks[progress.task], completed=progress.done, total=progress.total)
        if progress.done >= progress.total:
            self._bars.remove_task(self._tasks.pop(progress.task))
        if not self._tasks:
            self._bars.stop()

    def close(self) -> None:
        self._bars.stop()
        super().close()


def _log_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    logger.warning("%s", message)


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    """Show the package's progress, logs and warnings for the length of one command."""
    handler = BarHandler() if sys.stderr.isatty() else LineHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    # Prefect puts its own handler on the root logger, which would repeat every line.
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _log_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        handler.close()
