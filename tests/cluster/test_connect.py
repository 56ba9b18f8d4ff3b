import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys

import dask.array as da
import psutil
import pytest
from distributed import LocalCluster, Security

from tensorflow_free_tl.cluster.connect import connect
from tensorflow_free_tl.cluster.network import save_for_workers


def threaded_cluster(**options):
    return LocalCluster(
        n_workers=1,
        processes=False,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        **{"protocol": "tcp://"} | options,
    )


def test_nothing_starts_unless_asked():
    with connect() as client:
        assert client is None


def test_a_local_cluster_is_tuned_private_and_gone_after_an_error(tmp_path, monkeypatch):
    def blas_threads():
        import numpy  # noqa: F401
        from threadpoolctl import threadpool_info

        return {library["num_threads"] for library in threadpool_info()}

    def listening(process):
        return {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    names = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_")
    environment, already = {name: os.getenv(name) for name in names}, listening(psutil.Process())
    (tmp_path / "p.toml").write_text("kind = 'local'\nworkers = 1\ntls = true")
    workers = []

    def work():
        with connect(tmp_path / "p.toml", workers=2, memory_limit="500MB") as client:
            assert client.scheduler.address.startswith("tls://127.0.0.1:")
            assert list(client.run(blas_threads).values()) == [{1}, {1}]
            limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
            assert set(limits.values()) == {500_000_000}
            workers.extend(map(psutil.Process, client.run(os.getpid).values()))
            ports = set().union(*map(listening, [psutil.Process(), *workers])) - already
            assert {port.ip for port in ports} == {"127.0.0.1"}
            assert {name: os.getenv(name) for name in environment} == environment
            raise KeyError("work failed")

    with pytest.raises(KeyError, match="work failed"):
        work()
    assert not any(worker.is_running() for worker in workers)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


DRIVER = """
import os, time
from tensorflow_free_tl.cluster.connect import connect
with connect(workers=1) as client:
    print(*client.run(os.getpid).values(), flush=True)
    client.submit(time.sleep, 0.1).result()
    time.sleep(120)
"""


def test_sigterm_stops_the_workers_before_the_process_ends():
    with subprocess.Popen([sys.executable, "-c", DRIVER], stdout=subprocess.PIPE) as driver:
        worker = psutil.Process(int(driver.stdout.readline()))
        driver.terminate()
        assert driver.wait(60) == 128 + signal.SIGTERM
    assert not worker.is_running()


def test_an_existing_scheduler_is_used_and_left_running(two_workers, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"address": two_workers.scheduler_address}))
    for name in (two_workers.scheduler_address.removeprefix("tcp://"), tmp_path / "s.json"):
        with connect(name, workers=2) as client:
            assert client.submit(os.getpid).result() != os.getpid()
    assert not any(name.startswith("tftl") for name in two_workers.scheduler.worker_plugins)


def test_a_tls_scheduler_admits_only_its_own_certificates(tmp_path):
    for name in ("right", "wrong"):
        (tmp_path / name).mkdir()
    security = save_for_workers(Security.temporary(), tmp_path / "right")
    save_for_workers(Security.temporary(), tmp_path / "wrong")
    with threaded_cluster(protocol="tls://", security=security) as cluster:
        for name in ("right", "wrong"):
            (tmp_path / name / "p.toml").write_text(
                f"kind = 'scheduler'\naddress = '{cluster.scheduler_address}'\ntimeout = 5\n"
                "[tls]\nca_file = 'ca_file.pem'\ncert = 'cert.pem'\nkey = 'key.pem'"
            )
        with connect(tmp_path / "right/p.toml") as client:
            assert client.submit(abs, -1).result() == 1
        with pytest.raises(ConnectionError, match="Cannot"), connect(tmp_path / "wrong/p.toml"):
            pass
        with pytest.raises(ValueError, match=r"\[tls\]"), connect(cluster.scheduler_address):
            pass


def test_work_fails_once_every_worker_has_gone(tmp_path):
    def work(cluster):
        with connect(tmp_path / "p.toml") as client:
            client.retire_workers(list(client.nthreads()), close_workers=True)
            cluster.scale(0)
            da.ones(4, chunks=1).sum().compute()

    with threaded_cluster() as cluster:
        (tmp_path / "p.toml").write_text(
            f"kind = 'scheduler'\naddress = '{cluster.scheduler_address}'\ntimeout = 2"
        )
        with pytest.raises(ConnectionError, match="Every worker is gone"):
            work(cluster)


def test_a_scheduler_that_does_not_answer_is_named(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*reserved.getsockname())
        (tmp_path / "p.toml").write_text(
            f"kind = 'scheduler'\naddress = '{address}'\ntimeout = 0.3"
        )
        with pytest.raises(ConnectionError, match=address), connect(tmp_path / "p.toml"):
            pass


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")
def test_asking_for_a_gpu_without_one_is_an_error():
    with pytest.raises(ValueError, match="needs a GPU"), connect("local", device="cuda"):
        pass
