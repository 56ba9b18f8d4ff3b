"""Flows against one real Prefect server, which is why they share a file."""

import json
import os
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.linear_model import Ridge

from tensorflow_free_tl import load, open_store, write_store
from tensorflow_free_tl.flows.demo import prepare_demo
from tensorflow_free_tl.storage.stores import append_store, fingerprint

ROOT = Path(__file__).parents[2]
JOB = """
output = "out"
retry_delay = 0
[data]
store = "data.zarr"
[split]
each = "site"
test = { split = "test" }
[models.tensor]
rank = 1
alpha = 0.01
[models.plain]
rank = "full"
alphas = [3.0]
"""


@pytest.fixture
def job(store, tmp_path):
    path = tmp_path / f"{tmp_path.name}.toml"
    path.write_text(JOB)
    return path


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes most of a tiny job's time, and the demo's test covers it."""
    from tensorflow_free_tl.flows.jobs import experiments

    monkeypatch.setattr(experiments, "model_pictures", lambda *_: [])
    monkeypatch.setattr(experiments, "error_pictures", lambda *_: [])


def tables(folder):
    return json.loads((folder / "report.json").read_text())["tables"]


def stages_run(folder):
    return [row["stage"] for row in tables(folder)["stages"] if not row["reused"]]


def find(server, kind, **filters):
    return server.post(f"/{kind}/filter", json=filters).raise_for_status().json()


def artifact_rows(artifact):
    return json.loads(artifact["data"])


def test_a_served_job_runs_on_schedule_on_two_single_thread_workers(
    job, configured, spawn, wait_for, two_workers, tmp_path
):
    with (tmp_path / "serve.log").open("w") as log:
        serving = spawn(
            *("serve", job, "--interval", 2, "--cluster", two_workers.scheduler_address),
            env=os.environ | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"},
            stdout=log,
            stderr=log,
        )

    def first_finished():
        assert serving.poll() is None, (tmp_path / "serve.log").read_text()
        ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        ours = {"name": {"like_": "test_a_served"}}
        return find(configured, "flow_runs", flow_runs=ended, deployments=ours)

    run = min(wait_for(first_finished), key=lambda run: run["start_time"])
    children = psutil.Process(serving.pid).children(recursive=True)
    for process in (serving, *children):
        process.kill()
    assert run["state_type"] == "COMPLETED", run["state"]["message"]
    assert run["auto_scheduled"]

    this_run = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    fits = {f"fit {model} {site}" for model in ("tensor", "plain") for site in ("north", "south")}

    def completed():
        tasks = find(configured, "task_runs", **this_run)
        return {task["name"] for task in tasks if task["state_name"] == "Completed"}

    wait_for(lambda: completed() == {*fits, "evaluate", "report"}, 30)
    artifacts = find(configured, "artifacts", **this_run)
    (outputs,) = [artifact_rows(a) for a in artifacts if a["key"].endswith("outputs-tensor")]
    assert [(row["split"], row["output"]) for row in outputs] == [
        (site, angle) for site in ("north", "south") for angle in ("pan", "tilt")
    ]
    assert all(r["rank"] == 1 and r["converged"] and r["held-out MAE"] < 0.2 for r in outputs)


@pytest.mark.usefixtures("configured", "no_plots")
def test_a_rerun_redoes_only_what_changed(tftl, job, store, planted, tmp_path):
    out = tmp_path / "out"
    tftl("run", job)
    ds, errors = planted(), []
    for site in ("north", "south"):
        part = ds.isel(sample=ds.site == site)
        x, y, train = part.x.values.reshape(120, -1), part.y.values, (part.split == "train").values
        errors.append(
            np.abs(Ridge(3).fit(x[train], y[train]).predict(x[~train]) - y[~train]).mean()
        )
    scores = {row["model"]: row["MAE (degrees)"] for row in tables(out)["scores"]}
    assert scores["plain"] == pytest.approx(np.mean(errors))
    assert scores["tensor"] < scores["plain"] < scores["mean"]

    models, first = fingerprint(out / "models"), tables(out)["scores"]
    assert "0 run, 4 reused" in tftl("run", job).out
    assert (fingerprint(out / "models"), tables(out)["scores"]) == (models, first)

    job.write_text(JOB.replace("0.01", "0.02"))
    shutil.rmtree(out / "models" / "plain" / "south.zarr")
    tftl("run", job)
    assert stages_run(out) == ["fit tensor north", "fit tensor south", "fit plain south"]

    before = load(out / "models" / "tensor" / "north.zarr").coef_
    write_store(planted(sign=-1), store, overwrite=True)
    tftl("run", job)
    after = load(out / "models" / "tensor" / "north.zarr").coef_
    np.testing.assert_allclose(after, -before, atol=0.15)


@pytest.mark.usefixtures("configured", "no_plots")
def test_passing_faults_are_retried_and_bad_input_is_not(tftl, job, monkeypatch, tmp_path):
    from tensorflow_free_tl.flows.jobs import trials

    fit, calls, faults = trials.fit, [], [ConnectionResetError("the disk blinked")]

    def flaky_fit(*arguments, **options):
        calls.append(arguments[2])
        if faults:
            raise faults.pop()
        return fit(*arguments, **options)

    monkeypatch.setattr(trials, "fit", flaky_fit)
    assert "will be tried again" in tftl("run", job).err
    assert (len(calls), len(set(calls))) == (5, 4)

    shutil.rmtree(tmp_path / "out")
    calls.clear()
    faults.append(ValueError("X holds NaN"))
    assert tftl("run", job, status=2).err.endswith("Error: fit tensor north: X holds NaN\n")
    assert len(calls) == 1


@pytest.mark.usefixtures("configured", "no_plots")
def test_a_second_run_at_the_same_output_is_refused(tftl, job, monkeypatch, tmp_path):
    from tensorflow_free_tl.flows.jobs import trials
    from tensorflow_free_tl.flows.jobs.files import read_job
    from tensorflow_free_tl.flows.jobs.runs import open_run

    fit, refusals = trials.fit, []

    def rival():
        try:
            with open_run(read_job(job)):
                pass
        except FileExistsError as error:
            refusals.append(str(error))

    def interrupted_fit(*arguments, **options):
        (thread := threading.Thread(target=rival)).start()
        thread.join()
        return fit(*arguments, **options)

    monkeypatch.setattr(trials, "fit", interrupted_fit)
    tftl("run", job)
    assert len(refusals) == len(stages_run(tmp_path / "out")) == 4


def test_with_no_server_a_killed_run_resumes_and_leaves_nothing_running(
    job, server, prefect_home, spawn, wait_for, tmp_path
):
    job.write_text(JOB.replace('"site"\ntest = { split = "test" }', '"person"'))
    first = spawn("run", job)
    assert any(line.startswith("fit ") for line in first.stderr)
    children = psutil.Process(first.pid).children(recursive=True)
    first.send_signal(signal.SIGKILL)
    assert children
    assert not (tmp_path / "out" / "report.html").exists()
    wait_for(lambda: not any(map(is_running, children)), 60)

    second = spawn("run", job)
    out, err = second.communicate(timeout=300)
    assert second.returncode == 0, err
    assert "Traceback" not in err
    ran, reused = map(int, re.search(r"(\d+) run, (\d+) reused", out).groups())
    assert ran + reused == 16
    assert reused > 0

    name = json.loads((tmp_path / "out" / "report.json").read_text())["data"]["flow run"]
    query = (
        "select count(*) from task_run t join flow_run f on t.flow_run_id = f.id "
        "where f.name = ? and t.state_type = 'COMPLETED'"
    )
    with closing(sqlite3.connect(prefect_home / "prefect.db")) as database:
        assert database.execute(query, [name]).fetchone() == (18,)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_labels_stay_text_in_the_report_and_artifacts(tftl, configured, job, planted, tmp_path):
    labels = np.array(["<b>x</b>", "../a|b {y} $\\q$"], dtype=object)
    ds = planted().assign_coords(site=("sample", labels[np.arange(240) % 2]), angle=labels)
    write_store(ds, tmp_path / "data.zarr", overwrite=True)
    job.write_text('name = "<i>labels</i>"' + JOB.replace("models.tensor", 'models."<u>t</u>"'))
    tftl("run", job)

    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert not re.search("<[biu]>", page)
    assert {path.name for path in tmp_path.iterdir()} == {"data.zarr", "out", job.name}
    artifacts = find(configured, "artifacts", artifacts={"key": {"like_": "i-labels-i"}})
    (groups,) = [artifact_rows(a) for a in artifacts if a["key"].endswith("by-group")]
    assert [row["group"] for row in groups] == list(labels)
    assert not any(re.search(r"(?<!\\)<", artifact["description"]) for artifact in artifacts)


@pytest.mark.usefixtures("configured")
def test_scoring_predicts_only_new_samples(tftl, store, planted, tmp_path):
    arrivals, job, out = tmp_path / "arrivals.zarr", tmp_path / "score.toml", tmp_path / "out"
    tftl("fit", store, "--rank", 1, "--alpha", 0.01, "-o", tmp_path / "model.zarr")
    job.write_text(
        'flow = "score"\noutput = "out"\ndata.store = "arrivals.zarr"\nscore.model = "model.zarr"'
    )

    def newly_scored():
        tftl("run", job)
        expected = load(tmp_path / "model.zarr").predict(open_store(arrivals).x)
        table = pd.read_csv(out / "predictions.csv")
        np.testing.assert_allclose(table[["y_pan", "y_tilt"]], expected)
        assert table["sample"].tolist() == expected["sample"].values.tolist()
        return tables(out)["scores"][0]["newly scored"]

    write_store(planted(20, seed=1).drop_vars("y"), arrivals, chunk_bytes=5 * 240)
    assert newly_scored() == 20
    append_store(planted(8, seed=2, first=20).drop_vars("y"), arrivals)
    assert newly_scored() == 8
    assert newly_scored() == 0
    write_store(open_store(arrivals).compute() * 2, arrivals, overwrite=True)
    append_store(planted(3, seed=3, first=28).drop_vars("y"), arrivals)
    assert newly_scored() == 31


@pytest.mark.usefixtures("configured")
def test_a_decomposition_job(tftl, store, tmp_path):
    job = tmp_path / "tucker.toml"
    job.write_text(
        'flow = "decompose"\noutput = "out"\ndata.store = "data.zarr"\ndecompose.max_error = 0.7'
    )
    tftl("run", job)
    (row,) = tables(tmp_path / "out")["scores"]
    assert row["relative error"] == load(tmp_path / "out/models/tucker.zarr").relative_error_ <= 0.7
    assert "0 run, 1 reused" in tftl("run", job).out


@pytest.mark.usefixtures("configured")
def test_the_demo_goes_from_frames_to_a_self_contained_report(tftl, tmp_path, two_workers):
    job = prepare_demo(tmp_path / "demo", n_frames=200)
    job.write_text(job.read_text().replace("\ncv =", "\nmax_iter = 3\ncv ="))
    assert (
        "SYNTHETIC"
        in tftl("demo", "-o", tmp_path / "demo", "--cluster", two_workers.scheduler_address).out
    )
    results = tmp_path / "demo" / "results"
    errors = {r["model"]: r["mean joint distance (mm)"] for r in tables(results)["scores"]}
    assert errors.pop("mean") > max(errors.values())
    page = (results / "report.html").read_text()
    assert re.findall(r'(?:src|href)="(?!data:)', page) == []
    assert "stopped before converging: tensor ridge" in page
    for caption in ("Error by joint", "Predicted and true poses", "Weights"):
        assert f'alt="{caption}' in page


def test_prefect_yaml_deploys_to_a_work_pool_whose_worker_runs_a_job(
    configured, store, tmp_path, wait_for
):
    folder = shutil.copytree(ROOT / "flows", tmp_path / "flows")
    store.rename(tmp_path / "samples.zarr")
    configured.post("/work_pools/", json={"name": "tftl", "type": "process"})

    def prefect(*words):
        command = [sys.executable, "-m", "prefect", "--no-prompt", *words]
        env = os.environ | {"TFTL_DATA": str(tmp_path)}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    prefect("deploy", "--all")
    deployments = find(configured, "deployments", work_pools={"name": {"any_": ["tftl"]}})
    ids = {deployment["name"]: deployment["id"] for deployment in deployments}
    assert set(ids) == {"refit", "score", "decompose"}

    def create_run():
        response = configured.post(f"/deployments/{ids['refit']}/create_flow_run", json={})
        # Prefect answers 503 while SQLite is busy, and its own client then asks again.
        return response.status_code != 503 and response.raise_for_status().json()

    run = wait_for(create_run, 30)
    prefect(*shlex.split("worker start -p tftl --type process --install-policy never --run-once"))
    wait_for(
        lambda: configured.get(f"/flow_runs/{run['id']}").json()["state_type"] == "COMPLETED", 30
    )
    assert load(tmp_path / "runs/refit/models/ridge.zarr").metadata_["n_samples"] == 240


@pytest.mark.usefixtures("configured", "no_plots")
def test_the_example_of_the_job_files_page(follow, store, tmp_path):
    planned, ran = follow("job-files.md")
    assert planned.facts["model tensor"].startswith("2 fits")
    assert "4 run, 0 reused" in ran.out


@pytest.mark.usefixtures("configured", "no_plots")
def test_the_prefect_guide(follow, planted, tmp_path):
    (tmp_path / "incoming").mkdir()
    names = {"x": "sst", "y": "rain", "sample": "time", "row": "lat", "column": "lon"}
    for year, file in {
        2024: "incoming/2024.nc",
        2025: "incoming/2025.nc",
        2026: "latest.nc",
    }.items():
        ds = planted(60, seed=year).reset_coords(drop=True).rename(**names, angle="station")
        ds.assign_coords(time=pd.date_range(str(year), periods=60)).to_netcdf(tmp_path / file)
    follow("guide-prefect.md")
    assert load("runs/refit/models/rain.zarr").metadata_["n_samples"] == 120
    assert stages_run(tmp_path / "runs/refit") == []
    assert len(pd.read_csv("runs/score/predictions.csv")) == 60
    assert tables(tmp_path / "runs/score")["scores"][0]["R²"] > 0.99
