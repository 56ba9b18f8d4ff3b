import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from tensorflow_free_tl.flows.ingest import IngestSettings, ingest
from tensorflow_free_tl.flows.preprocessing import FeatureSettings, extract_features
from tensorflow_free_tl.storage.stores import fingerprint, open_store
from tests.samples import field, noise, save_image, write_classes, write_fgnet, write_video


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.zarr"


@pytest.fixture
def images(tmp_path, rng):
    write_classes(tmp_path / "in", rng)
    return IngestSettings(kind="images", source=tmp_path / "in")


def test_a_bad_file_late_in_the_source_leaves_no_store_or_the_old_one(images, store, rng):
    late = images.source / "s3" / "1.png"
    save_image(late, noise(rng, 5, 5))
    with pytest.raises(ValueError, match=r"s3/1\.png"):
        ingest(images, store)
    assert not store.exists()
    late.rename(late.with_suffix(".bak"))
    ingest(images, store)
    before = open_store(store).compute()
    late.with_suffix(".bak").rename(late)
    for mode in ("overwrite", "append"):
        with pytest.raises(ValueError, match=r"s3/1\.png"):
            ingest(images, store, **{mode: True})
        xr.testing.assert_identical(open_store(store).compute(), before)


def test_an_existing_store_is_refused_before_the_source_is_read(images, store, tmp_path):
    ingest(images, store)
    with pytest.raises(FileExistsError):
        ingest(IngestSettings(kind="images", source=tmp_path / "absent"), store)


def test_repeated_appends_add_only_what_is_new(images, store, tmp_path, rng):
    assert ingest(images, store, append=True) == 6
    stamp = fingerprint(store)
    assert ingest(images, store, append=True) == 0
    assert fingerprint(store) == stamp
    write_classes(images.source, rng, ["s3"])
    assert ingest(images, store, append=True) == 3
    ingest(images, tmp_path / "whole.zarr")
    xr.testing.assert_identical(open_store(store), open_store(tmp_path / "whole.zarr"))


def test_reused_names_and_other_settings_are_refused(images, store, rng):
    ingest(images, store)
    with pytest.raises(ValueError, match="ingested with color False, not True"):
        ingest(images.model_copy(update={"color": True}), store, append=True)
    write_classes(images.source, rng)
    with pytest.raises(ValueError, match="in the store already but with another 'x'"):
        ingest(images, store, append=True)


def test_appending_to_features_computes_them(images, store, tmp_path, rng):
    lbp, features = FeatureSettings(kind="lbp", grid="2x2"), tmp_path / "lbp.zarr"
    ingest(images, store)
    extract_features(store, lbp, features)
    write_classes(images.source, rng, ["s3"])
    assert ingest(images, features, append=True) == 3
    ingest(images, store, overwrite=True)
    extract_features(store, lbp, tmp_path / "whole.zarr")
    xr.testing.assert_identical(open_store(features), open_store(tmp_path / "whole.zarr"))


def test_appended_faces_use_the_stores_template(store, tmp_path, rng):
    settings = IngestSettings(kind="fgnet", source=tmp_path / "in")
    write_fgnet(settings.source, rng)
    ingest(settings, store)
    write_fgnet(settings.source, rng, ["003A09"])
    assert ingest(settings, store, append=True) == 1
    assert open_store(store)["y"].values.tolist() == [2, 43, 15, 30, 9]


def test_dates_are_appended_once(store, tmp_path, rng):
    months = field(rng, n_months=24)
    settings = IngestSettings(kind="netcdf", source=tmp_path / "*.nc")
    for year, expected in [(0, 12), (1, 12), (1, 0)]:
        if expected:
            months.isel(time=slice(12 * year, 12 * year + 12)).to_netcdf(tmp_path / f"{year}.nc")
        assert ingest(settings, store, append=True) == expected
    xr.testing.assert_equal(open_store(store).compute(), months)


def test_unlabelled_arrays_are_appended_once(store, tmp_path, rng):
    x, settings = rng.random((9, 2, 2)), IngestSettings(kind="arrays", source=tmp_path / "a.npy")
    for rows, expected in [(x[:3], 3), (x[:5], 2), (x[5:], 4), (x[5:], 0)]:
        np.save(settings.source, rows)
        assert ingest(settings, store, append=True) == expected
    np.testing.assert_array_equal(open_store(store)["x"], x)


def test_workers_read_images_and_video_and_compute_features(
    store, tmp_path, rng, client, monkeypatch
):
    frames = noise(rng, 5, 8, 8)
    write_video(tmp_path / "in" / "a.avi", frames[:4])
    save_image(tmp_path / "in" / "b.png", frames[4])
    monkeypatch.chdir(tmp_path)
    ingest(IngestSettings(kind="images", source="in"), store)
    extract_features(store, FeatureSettings(kind="intensity"), tmp_path / "out.zarr")
    spread = frames.std(axis=(1, 2), keepdims=True)
    expected = (frames - frames.mean(axis=(1, 2), keepdims=True)) / spread
    np.testing.assert_allclose(open_store(tmp_path / "out.zarr")["x"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "netcdf", "size": 32}, "size does not apply to kind netcdf"),
        ({"kind": "images", "size": "0x4"}, "such as 40x30"),
        ({"kind": "images", "targets": "pan"}, "targets needs a table"),
        ({"kind": "humaneva", "camera": 4}, "1, 2 or 3"),
        ({"kind": "humaneva", "background": "b.png"}, "needs a table of poses"),
    ],
)
def test_settings_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        IngestSettings(source="in", **options)


def test_settings_import_nothing_heavy():
    code = "import sys, tensorflow_free_tl.flows.preprocessing; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
