"""Lets a long fit resume after it was stopped."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorflow_free_tl import __version__
from tensorflow_free_tl.blocks.memo import Memo, using
from tensorflow_free_tl.storage.journal import Journal


@contextmanager
def checkpoint(path: Any, *, data_id: str, interval: float = 10.0) -> Iterator[None]:
    """Record the work of the fit inside this block, so that running it again resumes.

    The checkpoint is removed when the block ends without an error.

    Parameters
    ----------
    path : str, Path or URL
        A folder for the checkpoint.
    data_id : str
        Must change whenever the values of X do, like `storage.stores.fingerprint` of its store
        joined with the selection made from it. Targets and settings are checked without it.
    interval : float
        Work is written at the end of a pass, once this many seconds of it have built up.
    """
    journal = Journal(path)
    memo = Memo(journal, f"{__version__}:{data_id}", interval)
    try:
        with using(memo):
            yield
    except (ValueError, MemoryError):
        # Bad input will be as bad next time, so nothing more is worth keeping.
        raise
    except BaseException:
        memo.flush()
        raise
    journal.clear()
