"""Real worker processes and zarr stores, and what happens when they fail."""

import os
import signal
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import tensorflow_free_tl as tftl
from tensorflow_free_tl.blocks import in_memory, on_dask, runners
from tests.problems import planted

WIDE = planted(400, (14, 12, 10), noise=0.1, rank=1)[:2]
PROBLEMS = {
    "moments": (tftl.TensorRidge(2), *planted()[:2]),
    "passes": (tftl.TensorRidge(1), *WIDE),
    "dual": (tftl.TensorRidge(1), *planted(50, (200, 4), rank=1)[:2]),
    "svr": (tftl.TensorSVR(1), *WIDE),
    "search": (tftl.TensorRidgeCV([1, "full"], alphas=[1, 100], cv=2), *WIDE),
}


@pytest.mark.parametrize("chunks", [(37, -1, -1, -1), (-1, 3, 2, 2)])
@pytest.mark.parametrize("name", PROBLEMS)
def test_result_does_not_depend_on_chunking(client, name, chunks):
    model, X, y = PROBLEMS[name]
    expected = model.fit(X, y).coef_
    np.testing.assert_allclose(
        model.fit(da.from_array(X, chunks[: X.ndim]), y).coef_, expected, atol=1e-7
    )


def test_rows_of_chunks_too_large_for_a_task_are_rechunked(client, monkeypatch):
    model, X, y = PROBLEMS["passes"]
    expected, opened = model.fit(X, y).coef_, runners.ClusterRunner.__init__

    def cramped(self, *args):
        opened(self, *args)
        self.task_bytes = 4 * 10**6

    monkeypatch.setattr(runners.ClusterRunner, "__init__", cramped)
    np.testing.assert_allclose(
        model.fit(da.from_array(X, (-1, 3, 3, 5)), y).coef_, expected, atol=1e-7
    )


def test_a_store_changed_in_place_is_read_again(client, tmp_path, monkeypatch):
    model, X, y = PROBLEMS["passes"]
    array = xr.DataArray(X, dims=("sample", "a", "b", "c"), name="x").chunk(sample=100)
    array.to_zarr(tmp_path, consolidated=False)
    stale = xr.open_zarr(tmp_path, consolidated=False).x.persist()
    first = model.fit(stale, y).coef_
    (-array).to_zarr(tmp_path, mode="r+", consolidated=False)
    fresh = xr.open_zarr(tmp_path, consolidated=False).x
    xr.testing.assert_allclose(model.fit(fresh, y).coef_, -first, atol=1e-7)
    # An array whose chunks depend on each other is computed by the scheduler instead.
    monkeypatch.setattr(on_dask, "holds_at_most", lambda *args: False)
    xr.testing.assert_allclose(model.fit(fresh - fresh.mean(), y).coef_, -first, atol=1e-7)


def after_passes(monkeypatch, owner, name, count, action):
    """Run `action` when pass number `count` is about to start."""
    original, calls = getattr(owner, name), []

    def counted(*args):
        calls.append(None)
        if len(calls) == count:
            action()
        return original(*args)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize("name", ["passes", "svr"])
def test_a_killed_worker_changes_nothing(client, monkeypatch, name):
    model, X, y = PROBLEMS[name]
    expected = model.fit(lazy := da.from_array(X, (50, -1, -1, -1)), y).coef_
    victim = next(iter(client.run(os.getpid).values()))
    calls = after_passes(
        monkeypatch, runners.ClusterRunner, "run", 3, lambda: os.kill(victim, signal.SIGKILL)
    )
    np.testing.assert_array_equal(model.fit(lazy, y).coef_, expected)
    assert len(calls) > 3
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()


def test_without_workers_the_fit_fails_in_bounded_time(monkeypatch):
    model, X, y = PROBLEMS["passes"]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster):
        after_passes(
            monkeypatch,
            runners.ClusterRunner,
            "run",
            2,
            lambda: cluster.scale(0) or cluster.sync(cluster._correct_state),
        )
        with (
            dask.config.set({"tftl.no-workers-timeout": "1s"}),
            pytest.raises(RuntimeError, match="no workers for 1 s"),
        ):
            model.fit(da.from_array(X, (100, -1, -1, -1)), y)


@pytest.mark.parametrize("name", ["svr", "search"])
def test_a_checkpoint_resumes_only_the_same_work(tmp_path, monkeypatch, name):
    model, X, y = PROBLEMS[name]
    expected, passes = model.fit(X, y).coef_, model.n_passes_

    def interrupt():
        raise KeyboardInterrupt

    def resumed(data_id, y_after):
        after_passes(monkeypatch, in_memory.MemoryBlocks, "_run", 5, interrupt)
        with pytest.raises(KeyboardInterrupt), tftl.checkpoint(tmp_path / "c", data_id="x"):
            model.fit(X, y)
        with tftl.checkpoint(tmp_path / "c", data_id=data_id):
            return model.fit(X, y_after)

    np.testing.assert_array_equal(resumed("x", y).coef_, expected)
    assert model.n_passes_ == passes - 4
    assert not (tmp_path / "c").exists()
    assert resumed("other", y).n_passes_ == passes
    np.testing.assert_allclose(resumed("x", -y).coef_, -expected, atol=1e-7)


def test_four_times_the_chunks_take_the_same_memory():
    peaks = []
    for n_chunks in (8, 32):
        X = da.random.default_rng(0).random((n_chunks * 4000, 16, 16), chunks=(4000, 16, 16))
        y = np.arange(len(X), dtype="float32")
        tracemalloc.start()
        tftl.TensorRidge(1).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0] < X.nbytes / 2
