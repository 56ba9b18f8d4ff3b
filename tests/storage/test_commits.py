import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import xarray as xr

from tensorflow_free_tl.storage import locks
from tensorflow_free_tl.storage.locations import Folder, locate, read_bytes
from tensorflow_free_tl.storage.locks import LEASE
from tensorflow_free_tl.storage.models import write_state
from tensorflow_free_tl.storage.outputs import check_target, kind_of, write_file
from tensorflow_free_tl.storage.stores import append_store, open_store, write_store


def with_hook(dataset, hook):
    """Return `dataset` made lazy, calling `hook` when its last block is computed."""

    def block(values, block_id):
        if block_id[0] == 3:
            hook()
        return values

    lazy = dataset.x.chunk(sample=10).data
    return dataset.assign(x=dataset.x.copy(data=lazy.map_blocks(block, meta=lazy._meta)))


def no_file_locks(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")


def fail():
    raise RuntimeError("source failed")


@pytest.mark.parametrize("change", ["replace", "append"])
def test_at_every_step_of_a_write_the_store_is_the_old_or_the_new(
    dataset, tmp_path, monkeypatch, change
):
    """A copy taken between two file operations is what kill -9 would leave there."""
    path, old = tmp_path / "a.zarr", dataset.isel(sample=slice(17))
    write_store(old, path, chunk_bytes=480)
    new, copies = dataset if change == "append" else dataset[["x"]] * 2, []

    def spy(operation):
        def copying(*args, **kwargs):
            copies.append(shutil.copytree(path, tmp_path / f"{len(copies)}.zarr"))
            return operation(*args, **kwargs)

        return copying

    with monkeypatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(os, "replace", spy(os.replace))
        patch.setattr(os, "unlink", spy(os.unlink))
        if change == "append":
            append_store(dataset.isel(sample=slice(17, None)), path)
        else:
            write_store(new, path, overwrite=True, chunk_bytes=480)
    versions = []
    for copy in copies:
        found = open_store(copy).compute()
        assert found.identical(old) or found.identical(new)
        versions.append(found.identical(new))
        write_store(xr.Dataset({"z": ("n", [1])}), copy, overwrite=True)
        assert sorted(Folder(copy).stamps()) == ["z/c/0", "z/zarr.json", "zarr.json"]
    assert [version for version, _ in itertools.groupby(versions)] == [False, True]


KILLED_WRITER = """
import os, sys, dask.array as da, xarray as xr
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from tensorflow_free_tl.storage.stores import write_store

all_midway = Barrier(len(sys.argv) - 1, action=lambda: os.kill(os.getpid(), 9))

def block(values, block_id):
    if block_id[0] == 2:
        all_midway.wait()
    return values

def write(path):
    x = da.ones((50, 4), chunks=(10, 4)).map_blocks(block, meta=da.ones((1, 1))._meta)
    write_store(xr.Dataset({"killed": (("sample", "a"), x)}), path, overwrite=True, chunk_bytes=320)

list(ThreadPoolExecutor(4).map(write, sys.argv[1:]))
"""


def test_kill_9_leaves_the_old_output_or_none_and_the_next_write_tidies(dataset, tmp_path, bucket):
    old, fresh = ([f"{place}/{name}" for place in (tmp_path, bucket)] for name in ("old", "fresh"))
    for path in old:
        write_store(dataset, path)
    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER, *old, *fresh], timeout=120)
    assert writer.returncode == -signal.SIGKILL
    for path in old:
        xr.testing.assert_identical(open_store(path).compute(), dataset)
    assert not (tmp_path / "fresh").exists()
    for path in fresh:
        assert kind_of(path) is None
        with pytest.raises(FileNotFoundError):
            open_store(path)
    for path in old + fresh:
        write_store(dataset * 2, path, overwrite=path in old)
        xr.testing.assert_identical(open_store(path).compute(), dataset * 2)
        assert {key.split("/")[0] for key in locate(path).stamps()} == {
            "zarr.json",
            *dataset.variables,
        }
    assert sorted(os.listdir(tmp_path)) == ["fresh", "old"]


def test_a_failed_write_leaves_no_trace(dataset, place):
    with pytest.raises(RuntimeError, match="source failed"):
        write_store(with_hook(dataset, fail), f"{place}/a.zarr", chunk_bytes=480)
    assert not locate(place).stamps()
    write_store(dataset, f"{place}/a.zarr")
    before = locate(place).stamps()
    with pytest.raises(RuntimeError, match="source failed"):
        write_store(with_hook(dataset * 2, fail), f"{place}/a.zarr", overwrite=True, chunk_bytes=48)
    assert locate(place).stamps() == before


def test_a_second_writer_is_refused_and_the_first_is_unharmed(dataset, place):
    path, midway, refused = f"{place}/a.zarr", threading.Event(), threading.Event()
    slow = with_hook(dataset, lambda: (midway.set(), refused.wait(60)))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(write_store, slow, path, chunk_bytes=480)
        assert midway.wait(60)
        try:
            with pytest.raises(FileExistsError, match="Another process is writing"):
                write_store(dataset * 2, path, overwrite=True)
        finally:
            refused.set()
        first.result()
    xr.testing.assert_identical(open_store(path).compute(), dataset)


def test_writers_exclude_each_other_where_there_are_no_file_locks(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", no_file_locks)
    test_a_second_writer_is_refused_and_the_first_is_unharmed(dataset, tmp_path)
    assert os.listdir(tmp_path) == ["a.zarr"]


def test_racing_appends_are_each_whole_or_refused(dataset, place):
    path = f"{place}/a.zarr"
    write_store(dataset.isel(sample=slice(8)), path, chunk_bytes=240)

    def append(start):
        try:
            append_store(dataset.isel(sample=slice(start, start + 8)), path)
        except FileExistsError:
            return []
        return list(range(start, start + 8))

    with ThreadPoolExecutor(4) as pool:
        kept = sorted(itertools.chain(range(8), *pool.map(append, (8, 16, 24, 32))))
    found = open_store(path).compute().sortby("sample")
    xr.testing.assert_identical(found, dataset.isel(sample=kept))


def test_the_lease_of_another_machine_holds_until_it_expires(dataset, bucket):
    path = f"{bucket}/a.zarr"

    def claim(seconds):
        lease = {"host": "elsewhere", "pid": 1, "expires": time.time() + seconds}
        locate(path).write(f"{LEASE}other", json.dumps(lease).encode())

    claim(100)
    with pytest.raises(FileExistsError, match="lapses within"):
        write_store(dataset, path)
    claim(-1)
    write_store(dataset, path)
    assert kind_of(path) == "store"


def test_a_writer_that_lost_its_lease_does_not_commit(dataset, bucket):
    location = locate(f"{bucket}/a.zarr")
    write_store(dataset, f"{bucket}/a.zarr")

    def take_lease():
        location.delete(name for name in location.names() if name.startswith(LEASE))

    with pytest.raises(FileExistsError, match="took over"):
        write_store(with_hook(dataset * 2, take_lease), f"{bucket}/a.zarr", overwrite=True)
    xr.testing.assert_identical(open_store(f"{bucket}/a.zarr").compute(), dataset)


@pytest.mark.parametrize("change", ["replace", "append"])
@pytest.mark.parametrize("operation", ["write", "move"])
def test_a_writer_that_stalls_at_any_step_cannot_harm_the_one_that_took_over(
    place, monkeypatch, change, operation
):
    def filled(value, n_samples=3):
        return xr.Dataset({"x": ("sample", np.full(n_samples, value))})

    def write(value, path):
        if change == "append":
            append_store(filled(value), path)
        else:
            write_store(filled(value), path, overwrite=True, chunk_bytes=16)

    def write_with_a_stall(path, calls_before):
        calls = itertools.count()

        def stalling(location, *arguments):
            if next(calls) == calls_before:
                with monkeypatch.context() as patch:
                    patch.setattr(locks, "_is_alive", lambda content: False)
                    write(2, path)
            return original(location, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(type(locate(path)), operation, stalling)
            write(1, path)

    monkeypatch.setattr("fcntl.flock", no_file_locks)
    original, n_refused = getattr(type(locate(place)), operation), 0
    for step in itertools.count():
        path = f"{place}/{step}.zarr"
        write_store(filled(0), path, chunk_bytes=16)
        try:
            write_with_a_stall(path, step)
        except FileExistsError:
            n_refused += 1
            assert open_store(path).x.values[-3:].tolist() == [2, 2, 2]
        else:
            assert open_store(path).x.values[-3:].tolist() == [1, 1, 1]
            if n_refused:
                break
    assert n_refused >= 4


def test_a_late_renewal_does_not_restore_a_lost_lease(dataset, bucket, monkeypatch):
    path = f"{bucket}/a.zarr"
    location = locate(path)

    def lose_and_renew():
        leases = {key: read_bytes(location, key) for key in location.names() if LEASE in key}
        with monkeypatch.context() as patch:
            patch.setattr(locks, "_is_alive", lambda content: False)
            write_store(dataset, path)
        for key in filter(lambda key: locks._is_alive(leases[key]), leases):
            location.write(key, leases[key])

    with pytest.raises(FileExistsError, match="took over"):
        write_store(with_hook(dataset * 2, lose_and_renew), path)
    xr.testing.assert_identical(open_store(path).compute(), dataset)


@pytest.mark.parametrize(
    "files", [{"thesis.tex": b"x"}, {"zarr.json": b'{"node_type": "group"}', "x/c/0": b"x"}]
)
def test_overwrite_never_touches_a_folder_that_is_not_ours(dataset, place, files):
    for key, content in files.items():
        write_file(f"{place}/theirs/{key}", content)
    before = locate(place).stamps()
    for write, what in ((write_store, dataset), (write_state, {})):
        with pytest.raises(FileExistsError, match="not a store or model of ours"):
            write(what, f"{place}/theirs", overwrite=True)
    with pytest.raises(FileExistsError):
        write_file(f"{place}/theirs", b"", overwrite=True)
    assert locate(place).stamps() == before


def test_overwrite_keeps_files_that_were_put_inside_our_output(dataset, tmp_path):
    write_store(dataset, tmp_path / "a.zarr")
    theirs = [tmp_path / "a.zarr" / key for key in ("notes.txt", "y/plot.png", "runs/1")]
    for file in theirs:
        write_file(file, b"mine")
    write_store(dataset[["x"]], tmp_path / "a.zarr", overwrite=True)
    assert all(file.read_bytes() == b"mine" for file in theirs)


def test_an_output_replaces_only_its_own_kind_and_only_when_asked(dataset, place):
    write_store(dataset, f"{place}/data")
    write_file(f"{place}/file", b"old")
    with pytest.raises(FileExistsError, match="--overwrite"):
        check_target(f"{place}/data", False)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_file(f"{place}/file", b"new")
    with pytest.raises(FileExistsError, match="is a store; a model never"):
        write_state({"a": np.ones(2)}, f"{place}/data", overwrite=True)
    with pytest.raises(FileExistsError, match="is a file; a store never"):
        write_store(dataset, f"{place}/file", overwrite=True)
    write_file(f"{place}/file", b"new", overwrite=True)
    with locate(place).open("file") as file:
        assert file.read() == b"new"


def test_an_empty_folder_or_a_link_can_be_the_output(dataset, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    write_store(dataset, tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert kind_of(tmp_path / "real") == "store"
