import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tensorflow_free_tl.cluster.batch import count_workers, job_options
from tensorflow_free_tl.cluster.jobs import CLUSTERS
from tensorflow_free_tl.cluster.local import visible_gpus, worker_environments
from tensorflow_free_tl.cluster.network import listening_ip, security_for
from tensorflow_free_tl.cluster.profiles import Profile, find_profile

SHIPPED = sorted((Path(__file__).parents[2] / "cluster").glob("*.toml"))
SLURM = "kind = 'slurm'\nhost = 'localhost'\nmemory_limit = '1GB'\n"


def read(tmp_path, text):
    (tmp_path / "profile.toml").write_text(text)
    return find_profile(tmp_path / "profile.toml", None, None)


def script_for(profile, device="cpu"):
    options = job_options(profile, "127.0.0.1", device)
    return CLUSTERS[profile.kind].job_cls("tcp://127.0.0.1:1", name="w", **options).job_script()


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_profiles_are_valid_and_flags_override_them(path):
    assert find_profile(path, 7, None).workers == 7


@pytest.mark.parametrize("name", ["tcp://node-1:8786", "10.0.0.1:8786", "tls://[::1]:8786"])
def test_an_address_names_a_scheduler(name):
    assert find_profile(name, None, None) == Profile(kind="scheduler", address=name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("locl", None, None), "Did you mean 'local'"),
        (("local", 0, None), "workers should be greater than or equal to 1"),
        (("local", None, "4"), "not an amount of memory"),
        (("local", None, "1,5GB"), "not an amount of memory"),
        (("local", None, "4MB"), "too little"),
        (("127.0.0.1:1", None, "4GB"), "memory_limit does not apply"),
    ],
)
def test_bad_flags_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        find_profile(*arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLURM + "wokers = 2", "Unknown key 'wokers'. Did you mean 'workers'"),
        (SLURM + "[tls]\nca_fiel = 'a'", "Did you mean 'ca_file'"),
        ("kind = 'slrum'", "Did you mean 'slurm'"),
        ("kind = 'local'\nqueue = 'a'", "queue does not apply"),
        ("kind = 'scheduler'", "either address or scheduler_file"),
        ("kind = 'slurm'\nmemory_limit = '1GB'", "where workers can reach"),
        ("kind = 'pbs'\nhost = 'localhost'", "memory_limit is missing"),
        (SLURM + "queue = 'a; rm b'", "must be one word"),
        (SLURM + 'directives = ["-x\\nrm b"]', "must be one line"),
        (SLURM + "workers = true", "workers: true and false are not"),
        (SLURM + "timeout = true", "timeout: true and false are not"),
    ],
)
def test_bad_profiles_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"profile.toml: .*{message}"):
        read(tmp_path, text)


def test_paths_start_at_the_profile(tmp_path):
    text = "kind = 'scheduler'\nscheduler_file = 's.json'\ntls = {ca_file='a', cert='b', key='~/c'}"
    profile = read(tmp_path, text)
    assert (profile.scheduler_file, profile.tls.cert) == (tmp_path / "s.json", tmp_path / "b")
    assert profile.tls.key == Path.home() / "c"


def test_a_tilde_in_a_workers_path_is_the_home_folder(tmp_path):
    text = "log_directory = '.'\npython = '~/env/python'\nlocal_directory = '~/spill'"
    script = script_for(read(tmp_path, SLURM + text))
    assert f"{Path.home()}/env/python" in script
    assert f"{Path.home()}/spill" in script


def test_tls_is_on_beyond_loopback_unless_the_profile_opts_out():
    assert listening_ip(Profile(kind="local")) == "127.0.0.1"
    assert security_for(Profile(kind="local"), "127.0.0.1") is None
    assert security_for(Profile(kind="local"), "192.0.2.1").require_encryption
    assert security_for(Profile(kind="local", tls=False), "192.0.2.1") is None
    with pytest.raises(ValueError, match="one address"):
        listening_ip(Profile(kind="local", host="0.0.0.0"))


@pytest.mark.filterwarnings("ignore:OAR Job memory")
@pytest.mark.parametrize("kind", sorted(set(CLUSTERS) - {"slurm-allocation"}))
def test_every_kind_of_queue_makes_a_job_from_the_same_profile(tmp_path, kind):
    extra = "options.disk = '1GB'" if kind == "htcondor" else "queue = 'night'\naccount = 'lab'"
    profile = read(tmp_path, SLURM.replace("slurm", kind) + f"log_directory = '.'\n{extra}")
    script = script_for(profile)
    assert "OPENBLAS_NUM_THREADS=1" in script
    assert "--nthreads 1" in script
    assert kind == "htcondor" or ("night" in script and "lab" in script)


def test_paths_reach_the_worker_as_they_were_typed(tmp_path):
    python = tmp_path / "my env's" / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    python.chmod(0o755)
    text = f"log_directory = '.'\npython = \"{python}\"\nlocal_directory = '$SCRATCH/a b;$(c)`d`'"
    script = script_for(read(tmp_path, SLURM + text))
    ran = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"SCRATCH": "/s t"}, capture_output=True, text=True
    )
    assert "/s t/a b;$(c)`d`" in ran.stdout.splitlines()


def test_each_gpu_gets_one_worker(tmp_path):
    environments = worker_environments(Profile(kind="local"), ["2", "5"])
    assert environments == [{"CUDA_VISIBLE_DEVICES": "2"}, {"CUDA_VISIBLE_DEVICES": "5"}]
    with pytest.raises(ValueError, match="its own GPU"):
        worker_environments(Profile(kind="local", workers=3), ["2", "5"])
    profile = read(tmp_path, SLURM + "log_directory = '.'")
    assert "#SBATCH --gres=gpu:1" in script_for(profile, "cuda")
    assert "--gres" not in script_for(profile)


def test_gpus_are_named_as_the_environment_names_them(monkeypatch):
    cupy = mock.Mock(**{"cuda.runtime.getDeviceCount.return_value": 2})
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 2,-1")
    assert visible_gpus() == ["5", "2"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert visible_gpus() == ["0", "1"]


def test_an_allocation_sets_the_workers_threads_and_memory(tmp_path, monkeypatch):
    profile = read(tmp_path, "kind = 'slurm-allocation'\nhost = 'localhost'\nlog_directory = '.'")
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(ValueError, match="only inside sbatch"):
        count_workers(profile)
    slurm = {"JOB_ID": 1, "NTASKS": 7, "CPUS_PER_TASK": 2, "MEM_PER_NODE": 3000}
    os.environ.update({f"SLURM_{name}": str(value) for name, value in slurm.items()})
    os.environ["SLURM_TASKS_PER_NODE"] = "3,2(x2)"
    options = job_options(profile, "127.0.0.1", "cpu")
    assert (count_workers(profile), options["cores"]) == (7, 2)
    assert options["memory"] == f"{800 * 2**20}B"
    os.environ["SLURM_STEP_NUM_TASKS"] = "7"
    with pytest.raises(ValueError, match="without srun"):
        count_workers(profile)
