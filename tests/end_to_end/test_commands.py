import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from tensorflow_free_tl import TensorRidge, load, open_store, write_store
from tensorflow_free_tl.flows.applying import open_inputs
from tensorflow_free_tl.flows.stage_settings import DataSettings
from tests.samples import noise, save_image

TRAIN, TEST = ("--select", "split=train"), ("--select", "split=test")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(array):
    return array.values.reshape(len(array), -1)


def number(text):
    return float(text.split()[0])


def test_humaneva_on_two_worker_processes(tftl, data_dir, two_workers):
    cluster = ("--cluster", two_workers.scheduler_address)
    tftl("ingest", "humaneva", data_dir / "humaneva-rendered", "poses.zarr")
    fitted = tftl("fit", "poses.zarr", *TRAIN, "--rank", 4, "--alpha", 0.1, "-o", "m", *cluster)
    assert fitted.facts["outputs"] == "57"
    scores = json.loads(tftl("evaluate", "m", "poses.zarr", *TEST, "--json", *cluster).out)

    ds = open_store("poses.zarr").compute()
    train, test = ds.isel(sample=ds.split == "train"), ds.isel(sample=ds.split == "test")
    distance = np.linalg.norm(load("m").predict(test.x) - test.y, axis=2).mean()
    blind = np.linalg.norm(test.y - train.y.mean("sample"), axis=2).mean()
    assert scores["units"] == "mm"
    assert scores["mean_joint_distance"] == pytest.approx(distance, rel=1e-4)
    assert distance < 0.8 * blind


def test_fit_predict_and_evaluate_agree_with_scikit_learn(tftl, store, planted):
    tftl("fit", store, *TRAIN, "--rank", "full", "--alpha", 3, "-o", "model.zarr")
    tftl("predict", "model.zarr", store, *TEST, "-o", "out.csv")
    scores = tftl("evaluate", "model.zarr", store, *TEST).facts

    ds = planted()
    expected = Ridge(alpha=3).fit(flat(ds.x[:180]), ds.y[:180]).predict(flat(ds.x[180:]))
    table = pd.read_csv("out.csv")
    assert table["sample"].tolist() == list(range(180, 240))
    np.testing.assert_allclose(table[["y_pan", "y_tilt"]], expected, atol=1e-6)
    error = np.abs(expected - ds.y.values[180:]).mean()
    assert number(scores["MAE (degrees)"]) == pytest.approx(error, rel=1e-3)
    assert "pointing angle (degrees)" in scores


@pytest.mark.parametrize(
    ("flags", "metric"),
    [
        ((), "RMSE"),
        (("--rank", 1, "--groups", "person", "--cv", 3), "RMSE"),
        (("--model", "svr", "--ranks", "1,2", "--Cs", "1,10", "--shuffle", "--cv", 3), "MAE"),
    ],
)
def test_a_search_is_scored_beside_the_vector_model_and_the_mean(tftl, store, flags, metric):
    facts = tftl("fit", store, "--select", "sample=..79", *flags, "-o", "model.zarr").facts
    errors = [facts[f"validation {metric}"], facts["tuned vector model"]]
    ours, vector, mean = map(number, [*errors, facts["predicting the mean"]])
    assert 0.05 < ours < vector < mean / 2
    rows = json.loads(tftl("inspect", "model.zarr", "--outputs", "--json").out)["outputs"]
    assert [row["output"] for row in rows] == ["pan", "tilt"]
    assert all(row["rank"] != "full" for row in rows)


def test_the_pca_baseline_equals_a_scikit_learn_pipeline(tftl, planted):
    ds = planted()
    ds["x"] = ds.x * xr.DataArray(np.geomspace(1, 0.01, 30).reshape(6, 5), dims=["row", "column"])
    write_store(ds, "s.zarr")
    tftl("fit", "s.zarr", "--reduce", "pca", "--explained-variance", 0.9, "--alpha", 1, "-o", "m")
    tftl("predict", "m", "s.zarr", "-o", "out.zarr")
    expected = make_pipeline(PCA(0.9), Ridge(1)).fit(flat(ds.x), ds.y).predict(flat(ds.x))
    np.testing.assert_allclose(open_store("out.zarr").y, expected, atol=1e-3)
    np.testing.assert_allclose(load("m").predict(ds.x.T), expected, atol=1e-3)


@pytest.mark.parametrize("flags", [("--reduce", "mpca"), ("--n-clusters", 2, "--rank", 1)])
def test_reduced_and_local_models_save_and_predict(tftl, store, flags):
    tftl("fit", store, *TRAIN, *flags, "-o", "model.zarr")
    assert json.loads(tftl("evaluate", "model.zarr", store, *TEST, "--json").out)["r2"] > 0.9


def test_classes_go_from_folders_to_a_table_of_labels(tftl, tmp_path, rng):
    for label in ("=1+1", "plain"):
        (tmp_path / "faces" / label).mkdir(parents=True)
        face = rng.uniform(0, 200, (12, 10))
        for index in range(4):
            pixels = (face + rng.uniform(0, 20, face.shape)).astype("uint8")
            Image.fromarray(pixels).save(tmp_path / "faces" / label / f"{index}.png")
    tftl("ingest", "images", "faces", "faces.zarr")
    tftl("fit", "faces.zarr", "--model", "subspace", "--rank", "4,4", "--n-basis", 1, "-o", "m")
    assert tftl("evaluate", "m", "faces.zarr").facts["accuracy (%)"] == "100"
    tftl("predict", "m", "faces", "-o", "labels.csv")
    assert pd.read_csv("labels.csv")["y"].tolist() == ["'=1+1"] * 4 + ["plain"] * 4
    assert "set model to subspace" in tftl("fit", "faces.zarr", "-o", "other", status=2).err
    tftl("plot", "match", "m", "faces.zarr", "-o", "match.png")
    assert Image.open("match.png").width > 100


def test_decompose_reports_its_true_error(tftl, store, planted):
    facts = tftl("decompose", store, "--rank", "row=3,column=2", "-o", "tucker.zarr").facts
    x = planted().x
    error = np.linalg.norm(load("tucker.zarr").reconstruct() - x) / np.linalg.norm(x)
    assert number(facts["relative error"]) == pytest.approx(error, rel=1e-3)
    assert "makes no predictions" in tftl("evaluate", "tucker.zarr", store, status=2).err


def test_a_netcdf_file_keeps_its_names_with_samples_on_any_axis(tftl, planted):
    ds = planted().rename(x="sst", y="rain", sample="time").transpose("row", "column", "time", ...)
    ds.drop_vars(["site", "split", "angle"]).to_netcdf("data.nc")
    names = ("--x", "sst", "--y", "rain", "--sample-dim", "time")
    tftl("fit", "data.nc", *names, "--rank", 1, "--alpha", 0.01, "-o", "model.zarr")
    assert json.loads(tftl("evaluate", "model.zarr", "data.nc", "--json").out)["rmse"] < 0.12


def test_plots_are_written_for_the_chosen_output(tftl, store, tmp_path):
    tftl("fit", store, "--ranks", "1,2", "-o", "m")
    for kind in ("weights", "components", "convergence", "search", "predictions"):
        tftl("plot", kind, "m", store, "-o", f"{kind}.png")
        assert np.asarray(Image.open(f"{kind}.png")).std() > 0
    tftl("plot", "weights", "m", "--of", "tilt", "-o", "tilt.svg")
    assert "tilt" in (tmp_path / "tilt.svg").read_text()
    assert (
        "Did you mean 'tilt'"
        in tftl(*["plot", "weights", "m", "--of", "tlit", "-o", "a.png"], status=2).err
    )


def test_a_dry_run_prints_the_plan_and_writes_nothing(tftl, store, tmp_path):
    for command in (("fit",), ("decompose", "--max-error", 0.5)):
        plan = tftl(*command, store, "-o", "model.zarr", "--dry-run").facts
        assert set(plan) == {"route", "passes", "memory"}
    assert [path.name for path in tmp_path.iterdir()] == ["data.zarr"]


def test_outputs_are_replaced_only_when_asked_and_only_if_ours(tftl, store, tmp_path):
    fit = ("fit", store, "--rank", 1, "--alpha")
    tftl(*fit, 1, "-o", "model.zarr")
    assert "--overwrite" in tftl(*fit, 2, "-o", "model.zarr", status=2).err
    tftl(*fit, 2, "-o", "model.zarr", "--overwrite")
    assert load("model.zarr").alpha == 2

    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").write_text("years of work")
    for precious in ("thesis", store):
        tftl(*fit, 1, "-o", precious, "--overwrite", status=2)
    assert (tmp_path / "thesis" / "draft.txt").read_text() == "years of work"
    assert "sample: 240" in tftl("inspect", store).facts["x"]


def test_a_damaged_chunk_is_named_and_no_model_is_left(tftl, store, tmp_path):
    chunk = max((p for p in store.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    chunk.write_bytes(chunk.read_bytes()[:-9])
    error = tftl("fit", store, "--rank", 1, "--alpha", 1, "-o", "model.zarr", status=2).err
    assert chunk.relative_to(store).as_posix() in error
    assert not (tmp_path / "model.zarr").exists()


def test_the_examples_of_the_commands_page(follow, store):
    assert number(follow("commands.md")[1].facts["R²"]) > 0.99


def test_the_batch_guide(follow, tmp_path, rng):
    rows, columns = np.mgrid[:40, :40]
    angles = rng.uniform(-30, 30, (72, 2)).round()
    for index, (pan, tilt) in enumerate(angles):
        folder = tmp_path / ("photos" if index < 64 else "new-photos")
        folder.mkdir(exist_ok=True)
        blob = np.exp(-((rows - 20 - tilt / 6) ** 2 + (columns - 20 - pan / 6) ** 2) / 50)
        Image.fromarray((250 * blob).astype("uint8")).save(folder / f"{index:04}.png")
    labels = pd.DataFrame(angles[:64], columns=["pan", "tilt"])
    labels.insert(0, "file", [f"{index:04}.png" for index in range(64)])
    labels.assign(person=1 + np.arange(64) // 8).to_csv("labels.csv", index=False)
    follow("guide-batch.md")
    table = pd.read_csv("predictions.csv")
    assert table["sample"].tolist() == [f"{index:04}.png" for index in range(64, 72)]
    assert np.abs(table[["y_pan", "y_tilt"]].to_numpy() - angles[64:]).mean() < 3


@pytest.fixture
def photos(tftl, tmp_path, rng):
    """Fit the model m on six images in photos/, which labels.csv lists."""
    names = [f"{letter}{number}.png" for letter in "ab" for number in range(3)]
    for name in names:
        save_image(tmp_path / "photos" / name, noise(rng, 6, 5))
    pd.DataFrame({"file": names, "age": rng.normal(size=6)}).to_csv("labels.csv", index=False)
    tftl("ingest", "images", "photos", "faces.zarr", "--table", "labels.csv")
    tftl("fit", "faces.zarr", "--rank", 1, "--alpha", 1, "-o", "m")


@pytest.mark.usefixtures("photos")
def test_predict_takes_a_pattern_of_images(tftl):
    tftl("predict", "m", "photos", "-o", "all.csv")
    tftl("predict", "m", "photos/b*.png", "-o", "some.csv")
    expected = pd.read_csv("all.csv", index_col="sample")[3:]
    pd.testing.assert_frame_equal(pd.read_csv("some.csv", index_col="sample"), expected)


@pytest.mark.usefixtures("photos")
def test_evaluating_images_without_targets_asks_for_a_table(tftl):
    assert "no targets. Give a table" in tftl("evaluate", "m", "photos", status=2).err


@pytest.mark.usefixtures("photos")
def test_a_table_s_samples_change_with_its_images_and_not_with_other_files(tmp_path, rng):
    def origin():
        return open_inputs(load("m"), "labels.csv", DataSettings()).origin

    before = origin()
    (tmp_path / "predictions.csv").write_text("a job's own output")
    assert origin() == before
    save_image(tmp_path / "photos" / "a1.png", noise(rng, 6, 5))
    assert origin() != before


def test_a_model_saved_from_python_names_its_predictions(tftl, store, planted):
    ds = planted()
    TensorRidge(1, alpha=1.0).fit(ds.x, ds.y.rename("head")).save("m")
    tftl("predict", "m", store, "-o", "out.csv")
    assert {"head_pan", "head_tilt"} <= set(pd.read_csv("out.csv"))


@pytest.mark.parametrize("flags", [("--dry-run",), ("--rank", 1, "--alpha", 1)])
def test_a_mistyped_group_is_refused_even_when_no_folds_are_made(tftl, store, flags):
    error = tftl("fit", store, "--groups", "persn", *flags, "-o", "m", status=2).err
    assert "no coordinate 'persn'" in error


def test_inspect_writes_coordinates_as_people_do(tftl):
    coords = {"time": pd.date_range("2006-04-16", periods=9), "lat": np.arange(9, dtype="f4") / 10}
    write_store(xr.DataArray(np.ones((9, 9)), coords).to_dataset(name="x"), "s.zarr")
    facts = tftl("inspect", "s.zarr").facts
    assert facts["coordinate time"] == "2006-04-16 ... 2006-04-24 (9 values)"
    assert facts["coordinate lat"] == "0.0 ... 0.8 (9 values)"
    assert facts["x"].endswith("in 1 chunk")


@pytest.mark.parametrize(
    "keys",
    [
        'data.store = "absent"\nmodels.m.rank = 1',
        'flow = "score"\ndata.store = "data.zarr"\nscore.model = "absent"',
    ],
)
@pytest.mark.usefixtures("store")
def test_a_job_s_missing_input_is_refused_before_anything_starts(tftl, tmp_path, keys):
    (tmp_path / "job.toml").write_text(f'output = "out"\n{keys}')
    error = tftl("run", "job.toml", status=2).err
    assert error == f"Error: {tmp_path / 'absent'} does not exist, or is empty.\n"
    assert not (tmp_path / "out").exists()


def test_a_reduced_model_s_weights_do_not_pass_for_those_of_the_inputs(tftl, store, tmp_path):
    tftl("fit", store, "--reduce", "mpca", "--alpha", 1, "-o", "m")
    tftl("plot", "weights", "m", "-o", "weights.svg")
    assert "Weights of the reduced inputs" in (tmp_path / "weights.svg").read_text()
