import signal
import subprocess
import sys

import numpy as np
import pytest

from tensorflow_free_tl import load, write_store
from tensorflow_free_tl.blocks.memo import Memo

# The command as a user runs it, except that it checkpoints at every pass and is killed after three.
DOOMED = """
import functools, os, sys
import tensorflow_free_tl as tftl
from tensorflow_free_tl.blocks.memo import Memo
from tensorflow_free_tl.cli import main

tftl.checkpoint = functools.partial(tftl.checkpoint, interval=0)
flush, flushes = Memo.flush, []

def flush_then_die(memo):
    flush(memo)
    flushes.append(memo)
    if len(flushes) == 3:
        os.kill(os.getpid(), int(sys.argv[1]))

Memo.flush = flush_then_die
main(sys.argv[2:])
"""
SVR = ("--model", "svr", "--rank", "2", "--C", "1")


@pytest.fixture
def computed(monkeypatch):
    """Every sum over the data that was computed, and not found in a checkpoint."""
    sums, recall = [], Memo.recall

    def counting(memo, identity, compute):
        return recall(memo, identity, lambda: sums.append(identity) or compute())

    monkeypatch.setattr(Memo, "recall", counting)
    return sums


def kill_a_fit(number, store, output):
    words = [str(int(number)), "fit", str(store), *SVR, "-o", str(output)]
    assert subprocess.run([sys.executable, "-c", DOOMED, *words]).returncode == -number
    assert not output.exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_same_command_resumes_a_killed_fit(tftl, store, tmp_path, computed, number):
    tftl("fit", store, *SVR, "-o", tmp_path / "undisturbed")
    whole = len(computed)
    kill_a_fit(number, store, tmp_path / "model")
    tftl("fit", store, *SVR, "-o", tmp_path / "model")
    assert len(computed) - whole == whole - 3
    assert load(tmp_path / "model").coef_.equals(load(tmp_path / "undisturbed").coef_)
    assert {path.name for path in tmp_path.iterdir()} == {"data.zarr", "model", "undisturbed"}


def test_a_checkpoint_of_other_data_is_not_used(tftl, store, planted, tmp_path):
    kill_a_fit(signal.SIGKILL, store, tmp_path / "model")
    ds = planted()
    write_store(ds.assign(x=-ds.x), store, overwrite=True)
    tftl("fit", store, *SVR, "-o", tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(-ds.x), ds.y, atol=0.5)
