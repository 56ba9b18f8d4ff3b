import shutil

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from tensorflow_free_tl.flows.ingest import IngestSettings, ingest
from tensorflow_free_tl.flows.inputs import open_for_model
from tensorflow_free_tl.flows.preprocessing import FeatureSettings, extract_features
from tensorflow_free_tl.flows.synthetic import render_figure
from tensorflow_free_tl.storage.stores import open_store
from tests.samples import noise, save_image, write_bo, write_classes, write_fgnet, write_pointing


def prepared(folder, settings, *features):
    """Return the last of the stores 0.zarr, 1.zarr, ... and its record."""
    ingest(settings, folder / "0.zarr")
    for n, feature in enumerate(features):
        extract_features(folder / f"{n}.zarr", FeatureSettings(**feature), folder / f"{n + 1}.zarr")
    dataset = open_store(folder / f"{len(features)}.zarr").compute()
    return dataset, dataset.attrs["preprocessing"]


def test_files_and_stores_at_every_stage_reach_the_same_features(tmp_path, rng):
    write_classes(tmp_path / "in", rng)
    settings = IngestSettings(kind="images", source=tmp_path / "in", size=(9, 8), color=True)
    expected, record = prepared(tmp_path, settings, {"kind": "intensity"}, {"kind": "log-gabor"})
    assert expected["x"].dims == ("sample", "row", "column", "scale", "orientation")
    for source in ("in", "0.zarr", "1.zarr", "2.zarr"):
        xr.testing.assert_equal(open_for_model(tmp_path / source, record), expected)
    one = open_for_model(tmp_path / "in" / "s2" / "1.png", record)
    np.testing.assert_array_equal(one["x"][0], expected["x"][3])


def test_a_store_made_another_way_is_refused(tmp_path, rng):
    write_classes(tmp_path / "in", rng)
    images = IngestSettings(kind="images", source=tmp_path / "in", size=8)
    _, record = prepared(tmp_path, images, {"kind": "lbp", "sqrt": True})
    prepared(tmp_path / "plain", images, {"kind": "lbp"})
    with pytest.raises(ValueError, match=r"'sqrt': False.*'sqrt': True"):
        open_for_model(tmp_path / "plain" / "1.zarr", record)
    for name, size in [("larger", (10, 10)), ("own size", None)]:
        prepared(tmp_path / name, images.model_copy(update={"size": size}))
        with pytest.raises(ValueError, match=r"shape \[8, 8\], not \[1\d, 10\]"):
            open_for_model(tmp_path / name / "0.zarr", record)
    with pytest.raises(ValueError, match="not fitted on ingested images"):
        open_for_model(tmp_path / "in", None)


def test_new_faces_are_cropped_by_their_boxes_or_taken_whole(tmp_path, rng, caplog):
    write_pointing(tmp_path / "in", rng)
    settings = IngestSettings(kind="pointing04", source=tmp_path / "in")
    expected, record = prepared(tmp_path, settings, {"kind": "lbp"})
    xr.testing.assert_equal(open_for_model(tmp_path / "in", record), expected)
    face = Image.open(tmp_path / "in" / expected["sample"].values[0]).crop((10, 5, 50, 35))
    save_image(tmp_path / "new" / "monday" / "face.png", np.asarray(face))
    found = open_for_model(tmp_path / "new", record)
    np.testing.assert_array_equal(found["x"][0], expected["x"][0])
    assert "y" not in found
    assert "taken whole" in caplog.text


def test_new_faces_are_aligned_to_the_models_template(tmp_path, rng):
    write_fgnet(tmp_path / "in", rng)
    expected, record = prepared(tmp_path, IngestSettings(kind="fgnet", source=tmp_path / "in"))
    (tmp_path / "new").mkdir()
    shutil.copy(tmp_path / "in/images/002A15.JPG", tmp_path / "new/visitor.jpg")
    shutil.copy(tmp_path / "in/points/002a15.pts", tmp_path / "new/visitor.pts")
    np.testing.assert_array_equal(
        open_for_model(tmp_path / "new", record)["x"][0], expected["x"][2]
    )


def test_new_tables_are_read_like_the_first_with_or_without_targets(tmp_path, rng):
    save_image(tmp_path / "in" / "a.png", noise(rng, 20, 20))
    table = tmp_path / "in" / "faces.csv"
    table.write_text("file,x,y,w,h,age\na.png,1,2,9,9,30\n")
    settings = IngestSettings(kind="images", source=table.parent, table=table, box="x,y,w,h")
    expected, record = prepared(tmp_path, settings)
    xr.testing.assert_equal(open_for_model(table.parent, record), expected)
    table.with_name("new.csv").write_text("file,x,y,w,h\na.png,1,2,9,9\n")
    found = open_for_model(table.with_name("new.csv"), record)
    xr.testing.assert_equal(found, expected.drop_vars("y"))


def test_new_frames_use_their_own_background_or_the_models(tmp_path):
    settings = render_figure(tmp_path / "figure", 12, seed=0)
    expected, record = prepared(tmp_path, settings, {"kind": "hog"})
    assert "background" not in expected

    def check():
        found = open_for_model(settings.source, record)["x"].sel(sample=expected["sample"])
        np.testing.assert_array_equal(found, expected["x"])

    check()
    own = settings.background.rename(settings.source / "background.png")
    check()
    own.unlink()
    with pytest.raises(FileNotFoundError, match=r"named background\.png"):
        check()
    save_image(settings.background, np.zeros((120, 96), np.uint8))
    with pytest.raises(ValueError, match="has changed since the fit"):
        check()


def test_subtracting_first_gives_the_same_hog_and_mat_files_are_interchangeable(tmp_path, rng):
    settings = render_figure(tmp_path / "figure", 12, seed=0)
    direct, record = prepared(tmp_path / "a", settings, {"kind": "hog"})
    stepwise, _ = prepared(tmp_path / "b", settings, {"kind": "silhouette"}, {"kind": "hog"})
    xr.testing.assert_equal(direct, stepwise)
    write_bo(tmp_path / "bo", rng)
    ready, ready_record = prepared(
        tmp_path, IngestSettings(kind="humaneva", source=tmp_path / "bo")
    )
    xr.testing.assert_equal(open_for_model(tmp_path / "0.zarr", record), ready)
    xr.testing.assert_equal(open_for_model(tmp_path / "a" / "1.zarr", ready_record), direct)
