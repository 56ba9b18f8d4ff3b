import numpy as np
import pytest
from PIL import Image

from tensorflow_free_tl.flows.ingest import IngestSettings
from tensorflow_free_tl.flows.sources import open_source
from tensorflow_free_tl.storage.readers.faces import find_fgnet, read_landmarks, read_pointing04
from tensorflow_free_tl.storage.readers.pictures import Look
from tests.samples import noise, save_image, write_fgnet, write_pointing, write_points


@pytest.mark.parametrize("stem", ["person", "personne"])
def test_pointing_images_are_cropped_and_labelled_by_name(tmp_path, rng, stem):
    write_pointing(tmp_path, rng, stem=stem)
    save_image(tmp_path / "Front" / "personne03146+0+0.jpg", noise(rng, 48, 64))
    found = read_pointing04(tmp_path, Look())
    assert found.sizes["sample"] == 6
    name = f"Person03/{stem}03101+15+0.jpg"
    one = found.sel(sample=name)
    np.testing.assert_array_equal(
        one["x"], np.asarray(Image.open(tmp_path / name).convert("L"))[5:35, 10:50]
    )
    assert one["y"].to_series().to_dict() == {"pan": 0, "tilt": 15}
    assert (one["person"], one["series"]) == (3, 1)


def test_a_missing_or_damaged_face_box_is_named(tmp_path, rng):
    write_pointing(tmp_path, rng)
    notes = next(tmp_path.rglob("*.txt"))
    notes.write_text("Face\n30\n20\n")
    with pytest.raises(ValueError, match=r"\.txt: it should end with centre x"):
        read_pointing04(tmp_path, Look())
    notes.unlink()
    with pytest.raises(FileNotFoundError, match="has no face box"):
        read_pointing04(tmp_path, Look())


def test_the_real_pointing_set(data_dir):
    found = read_pointing04(data_dir / "pointing04", Look((32, 32)))
    assert found["x"].values.shape == (2790, 32, 32)
    assert np.unique(found["y"].sel(angle="pan")).tolist() == list(range(-90, 91, 15))
    assert np.unique(found["y"].sel(angle="tilt")).tolist() == [
        -90,
        -60,
        -30,
        -15,
        0,
        15,
        30,
        60,
        90,
    ]
    assert np.bincount(found["person"] * 2 + found["series"])[3:].tolist() == [93] * 30


def test_fgnet_faces_of_any_size_and_place_come_out_alike(tmp_path, rng):
    shape = rng.uniform(0, 1, (68, 2))
    for name, scale, shift in [("001A02", 40, 3), ("017A43b", 150, 31)]:
        rows, columns = (np.mgrid[: scale + 40, : scale + 35] - shift) / scale
        face = (60 + 80 * rows + 50 * columns).astype(np.uint8)
        save_image(tmp_path / "images" / f"{name}.PNG", face)
        write_points(tmp_path / "points" / f"{name.lower()}.pts", shape * scale + shift)
    found = open_source(IngestSettings(kind="fgnet", source=tmp_path))
    first, second = found["x"].values
    assert first.shape == (32, 32)
    assert np.ptp(first[8:24, 8:24]) > 50
    np.testing.assert_allclose(first[8:24, 8:24], second[8:24, 8:24], atol=1)
    assert found["y"].values.tolist() == [2, 43]
    assert found["person"].values.tolist() == [1, 17]


def test_bad_landmark_files_are_named(tmp_path, rng):
    write_fgnet(tmp_path, rng)
    path = tmp_path / "points" / "002a15.pts"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"002a15\.pts"):
        read_landmarks(path)
    write_points(path, rng.random((5, 2)))
    with pytest.raises(ValueError, match=r"002a15\.pts has 5 landmarks"):
        find_fgnet(tmp_path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"002A15\.JPG has no landmarks"):
        find_fgnet(tmp_path / "images")
