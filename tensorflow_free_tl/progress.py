"""Progress as log records, which the command line draws as bars and batch logs keep as lines."""

import logging
from dataclasses import dataclass

logger = logging.getLogger("tensorflow_free_tl.progress")


@dataclass(frozen=True)
class Progress:
    """How far one piece of work has come; found on a log record as ``record.progress``."""

    task: str
    done: int
    total: int


def report(task: str, done: int, total: int) -> None:
    """Announce that `done` of `total` units of `task` are finished."""
    logger.debug("%s: %d/%d", task, done, total, extra={"progress": Progress(task, done, total)})
