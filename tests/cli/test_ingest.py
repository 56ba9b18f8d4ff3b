import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from tensorflow_free_tl.cli import main
from tensorflow_free_tl.flows.synthetic import render_figure
from tensorflow_free_tl.storage.stores import open_store
from tests import samples

RECIPES = Path(__file__).parents[2] / "storage" / "recipes"


def tftl(*arguments):
    return main([str(argument) for argument in arguments])


def head_pose_video(folder, rng):
    samples.write_video(folder / "jam1.avi", samples.noise(rng, 3, 48, 64))
    rows = [f"jam1.avi,{n},5,4,30,40,0.4,-1.2,{n},jam" for n in range(3)]
    header = "file,frame,left,top,width,height,roll,yaw,pitch,person"
    (folder / "poses.csv").write_text("\n".join([header, *rows]))
    return [folder, folder / "poses.csv"]


def frames(folder, rng):
    settings = render_figure(folder, 12)
    return [settings.source, settings.table, settings.background]


def netcdf(folder, rng):
    samples.field(rng).to_netcdf(folder / "2000.nc")
    return [folder, "sst"]


def matlab(folder, rng):
    scipy.io.savemat(folder / "a.mat", {"X": rng.random((4, 3, 6)), "y": rng.random(6)})
    return [folder / "a.mat"]


def whole_folder(write):
    return lambda folder, rng: [write(folder, rng), folder][1:]


CASES = {
    "class-folders": (whole_folder(samples.write_classes), "intensity", (6, 12, 10)),
    "head-pose-video": (head_pose_video, "log-gabor", (3, 40, 30, 4, 8)),
    "pointing04": (whole_folder(samples.write_pointing), "lbp", (6, 944, 4, 8)),
    "fgnet": (whole_folder(samples.write_fgnet), "lbp", (4, 944, 4, 8)),
    "humaneva-mat": (whole_folder(samples.write_bo), "hog", (7, 6, 5, 9)),
    "humaneva-frames": (frames, "hog", (12, 6, 5, 9)),
    "netcdf-arrivals": (netcdf, "field", (12, 10, 12)),
    "matlab-arrays": (matlab, "arrays", (6, 4, 3)),
}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.sh")))
def test_recipe(recipe, tmp_path, rng):
    write, result, shape = CASES[recipe]
    (tmp_path / "my data").mkdir()
    arguments = [*write(tmp_path / "my data", rng), tmp_path / "out"]
    # The shell expands the script, and its commands run here to spare a start-up for each.
    (tmp_path / "tftl").write_text("#!/bin/sh\nprintf '%s\\t' \"$@\"; echo\n")
    (tmp_path / "tftl").chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    script = subprocess.check_output([RECIPES / f"{recipe}.sh", *arguments], env=environment)
    for command in script.decode().splitlines():
        assert main(command.split("\t")[:-1]) == 0
    store = open_store(tmp_path / "out" / f"{result}.zarr")
    assert store["sst" if result == "field" else "x"].values.shape == shape


def test_dry_runs_write_nothing_and_bad_input_exits_with_2(tmp_path, rng, capsys):
    samples.write_classes(tmp_path / "in", rng)
    command = ["ingest", "images", tmp_path / "in", tmp_path / "s.zarr", "--size", "8x6"]
    assert tftl(*command, "--dry-run") == 0
    assert "sample: 6, row: 8, column: 6" in capsys.readouterr().out
    assert not (tmp_path / "s.zarr").exists()
    assert [tftl(*command), tftl(*command), tftl(*command, "--append")] == [0, 2, 0]
    output = capsys.readouterr()
    assert "--overwrite" in output.err
    assert "Appended 0 samples" in output.out
    features = ["features", tmp_path / "s.zarr", "-o", tmp_path / "f.zarr", "--kind"]
    assert tftl(*features, "lbp", "--grid", "2x1", "--dry-run") == 0
    assert "pattern: 118" in capsys.readouterr().out
    assert tftl(*features, "silhouette") == 2
    assert "no background" in capsys.readouterr().err
    assert not (tmp_path / "f.zarr").exists()


def test_predicting_from_raw_images_equals_ingesting_them_first(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old", "new"):
        samples.write_pointing(tmp_path / name, rng)
        assert tftl("ingest", "pointing04", name, f"{name}.zarr", "--size", 16) == 0
        features = ["--kind", "lbp", "--sqrt", "--grid", 1, "--n-scales", 2]
        assert tftl("features", f"{name}.zarr", *features, "-o", f"{name}-lbp.zarr") == 0
    assert tftl("fit", "old-lbp.zarr", "--rank", "full", "--alpha", 0.1, "-o", "model") == 0
    for source in ("new", "new-lbp.zarr"):
        assert tftl("predict", "model", source, "-o", f"{source}.csv") == 0
    raw, ingested = pd.read_csv("new.csv"), pd.read_csv("new-lbp.zarr.csv")
    pd.testing.assert_frame_equal(raw, ingested)
    assert np.ptp(raw.iloc[:, -1]) > 0
