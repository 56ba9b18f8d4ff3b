import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from tensorflow_free_tl.storage.readers.images import read_labelled_images
from tensorflow_free_tl.storage.readers.labels import Columns, read_labels
from tensorflow_free_tl.storage.readers.pictures import Look
from tests.samples import noise, save_image

CLEAN = "file,pan,tilt,person\nb2.png,-1.5,1200.25,ann\nsub/a1.png,30,,bob\n"
SAVED_OTHERWISE = {
    "semicolons": "file;pan;tilt;person\r\nb2.png;-1,5;1.200,25;ann\r\nsub/a1.png;30;;bob\r\n",
    "quoted commas": 'file,pan,tilt,person\nb2.png,"-1,5","1200,25",ann\nsub/a1.png,30,NA,bob',
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "file    pan  tilt    person\nb2.png    -1.5  1200.25 ann \nsub/a1.png 30 nan bob",
    "bom": "\ufeff" + CLEAN,
    "title": "Image labels,,,\nexported on Monday\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "letter case": CLEAN.replace("file,pan", " File , PAN").replace("b2.png", "B2.PNG"),
    "backslashes": CLEAN.replace("sub/", ".\\sub\\"),
    "bare names": CLEAN.replace("sub/", "").replace(".png", ""),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "index column": ",file,pan,tilt,person\n0,b2.png,-1.5,1200.25,ann\n1,sub/a1.png,30,,bob\n",
    "no-break spaces": CLEAN.replace(",30", ",\N{NO-BREAK SPACE}30"),
    "padded with NUL": CLEAN.replace("ann", "ann\0\0"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.fixture
def images(tmp_path, rng):
    return [save_image(tmp_path / name, noise(rng, 9, 8)) for name in ("b2.png", "sub/a1.png")]


@pytest.fixture
def read(tmp_path, images):
    def read(text, **columns):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        labels = read_labels(tmp_path / "t.csv", Columns(**columns))
        return read_labelled_images(tmp_path, labels, Look()).compute()

    return read


def test_a_table_gives_targets_groups_and_the_order(read, images):
    found = read(CLEAN, targets=["pan", "tilt"])
    np.testing.assert_array_equal(found["x"], images)
    np.testing.assert_array_equal(found["y"], [[-1.5, 1200.25], [30, np.nan]])
    assert found["target"].values.tolist() == ["pan", "tilt"]
    assert found["person"].values.tolist() == ["ann", "bob"]


@pytest.mark.parametrize("text", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_other_ways_of_saving_give_the_same_data(read, text):
    targets = ["pan", "tilt"]
    xr.testing.assert_identical(read(text, targets=targets), read(CLEAN, targets=targets))


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from(".,"))
def test_numbers_survive_either_decimal_mark(tmp_path_factory, numbers, mark):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    rows = [f"a;{number!r}".replace(".", mark) for number in numbers]
    path.write_text("\n".join(["file;value", *rows]))
    assert read_labels(path, Columns(decimal=mark)).dataset["y"].values.tolist() == numbers


def test_boxes_crop_and_one_image_can_have_several(read, images):
    found = read("file,left,top,width,height,age\nb2.png,1,2,3,4,7\nb2.png,5,5,3,4,9\n")
    np.testing.assert_array_equal(found["x"], [images[0][2:6, 1:4], images[0][5:9, 5:8]])
    assert found["sample"].values.tolist() == ["b2.png", "b2.png#2"]
    named = read("file,x,y,w,h,age\nb2.png,1,2,3,4,7\n", box=[*"xywh"])
    np.testing.assert_array_equal(named["x"][0], found["x"][0])


def test_frames_are_matched_to_the_numbers_in_file_names(read, images):
    np.testing.assert_array_equal(read("frame,age\n1,5\n2,6\n")["x"], images[::-1])


def test_classes_and_padded_identifiers_stay_text(read):
    found = read("file,kind,person,series\nb2,=1+1,007,1\na1,<b>,010,2.0\n", targets=["kind"])
    assert found["y"].values.tolist() == ["=1+1", "<b>"]
    assert found["person"].values.tolist() == ["007", "010"]
    assert found["series"].values.tolist() == [1, 2]


def test_an_accent_gives_one_name_however_it_is_encoded(read):
    joined, apart = "\N{LATIN SMALL LETTER E WITH ACUTE}", "e\N{COMBINING ACUTE ACCENT}"
    text = f"file,{apart},person\nb2,{joined},{apart}\na1,{apart},{joined}\n"
    found = read(text, targets=[joined])
    assert found["y"].values.tolist() == found["person"].values.tolist() == [joined, joined]


def test_a_class_that_looks_like_a_missing_value_is_reported(read, caplog):
    assert read("file,kind\nb2,cat\na1,n/a\n")["y"].values.tolist() == ["cat", "n/a"]
    assert "line 3: 'n/a' is kept as a class" in caplog.text


def test_poses_are_measured_from_the_root(read):
    header = ",".join(
        f"{joint}_{axis}" for joint in ("TorsoDistal", "headDistal") for axis in "xyz"
    )
    pose = read(f"file,{header}\nb2,1,2,3,11,22,33\n", poses=True)["y"]
    assert pose.sel(joint="headDistal").values.tolist() == [[10, 20, 30]]
    assert pose.shape == (1, 1, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,age\nb2.png,1\n\nc.png,2\n", "line 4: .* has no image 'c.png'"),
        ("file,left,top,width,height\nb2.png,6,0,3,4\n", r"line 2: the box .* inside .*b2\.png"),
        ("file,left,top,width,height\nb2.png,-1,0,3,4\n", "line 2: the box"),
        ("file,left,top,width,height\nb2.png,1,,3,4\n", "line 2: top is missing"),
        ("file,age\nb2.png,1\na1.png,ten\n", "line 3: age is 'ten'"),
        ("file,age\nb2.png,1 year\na1.png,2 years\n", "line 2: age is '1 year'"),
        ("file,age\nb2.png,1,5\n", "line 2 has 3 cells"),
        ("file,age\nb2.png\n", "line 2 has 1 cells"),
        ('file,age\nb2.png,"1,234"\n', "decimals or thousands"),
        ("file;age\nb2.png;1.234\n", "decimals or thousands"),
        ("file;age\nb2.png;1.5\na1.png;2,5\n", "line 3: age is '2,5'"),
        ('file,age\n"b2.png,1\na1.png,2\n', "line 2 has a stray or unclosed quote"),
        ("file,age,Age\nb2.png,1,2\n", "more than one column 'age'"),
        ("file,pan,tilt\nb2.png,1,2\n", r"Set targets .* \['pan', 'tilt'\]"),
        ("frame,age\n1.5,2\n", "line 2: frames are whole numbers"),
        ("b2.png,1\n", "no header row"),
        ("file,age\n", "no rows"),
        ("file,age\nb2.png,1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_explained(read, text, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(text)


def test_a_name_that_fits_two_images_is_refused(read, tmp_path, rng):
    save_image(tmp_path / "other" / "a1.png", noise(rng, 9, 8))
    with pytest.raises(ValueError, match=r"'a1\.png' could be"):
        read("file,age\na1.png,1\n")
