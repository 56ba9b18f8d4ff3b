import json
import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tensorflow_free_tl.storage.journal import Journal
from tensorflow_free_tl.storage.models import read_state, write_state
from tensorflow_free_tl.storage.stores import open_store, write_store

DTYPES = st.sampled_from(["?", "u1", "i8", "f2", "f8", "c16", "M8[D]", "M8[ns]", "m8[s]"])
STATES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | DTYPES.flatmap(lambda dtype: arrays.from_dtype(np.dtype(dtype)))
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, xr.DataArray | xr.Dataset):
        xr.testing.assert_identical(found, expected)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


@given(state=STATES)
def test_any_state_comes_back_with_its_types(tmp_path_factory, state):
    folder = tmp_path_factory.mktemp("state")
    write_state(state, folder / "model")
    assert_same(read_state(folder / "model"), state)
    Journal(folder / "journal").put("key", state)
    assert_same(Journal(folder / "journal").get("key"), state)


@pytest.fixture
def labelled(dataset):
    days = xr.date_range("2000-02-28", periods=3, calendar="360_day")
    return {
        "data": dataset,
        "coef_": dataset.x,
        "COEF_": dataset.x.isel(column=slice(None, None, -1), row=slice(2), sample=0),
        "stacked": dataset.x.stack(cell=["row", "column"]),
        "dated": xr.DataArray([1.0, np.nan, 3.0], {"time": days}, attrs={"range": np.arange(2)}),
        "zarr.json": [np.array(["=1", "é"]), np.array(["a", ""], dtype=object), np.str_("b")],
        "../up": np.ones(2),
    }


def test_labelled_state_comes_back_from_anywhere(labelled, place):
    write_state(labelled, f"{place}/model")
    assert_same(read_state(f"{place}/model"), labelled)
    Journal(f"{place}/journal").put("a/../b", labelled)
    assert_same(Journal(f"{place}/journal").get("a/../b"), labelled)


@pytest.mark.parametrize(
    "labels",
    [
        pd.period_range("2000-01", periods=3, freq="M"),
        pd.interval_range(0.0, 1.5, periods=3),
        pd.date_range("2000", periods=3, tz="Asia/Tokyo"),
        pd.date_range("2000", periods=3).date,
        pd.Categorical(["b", "a", "c"]),
        np.array([1, "full", 2.5], dtype=object),
    ],
    ids=["periods", "intervals", "zoned", "dates", "categories", "mixed"],
)
def test_unusual_labels_keep_their_values(tmp_path, labels):
    data = xr.Dataset({"y": ("band", [1.0, 2.0, 3.0])}, {"band": labels})
    write_state(data, tmp_path / "model")
    write_store(data, tmp_path / "store")
    for found in (read_state(tmp_path / "model"), open_store(tmp_path / "store")):
        assert list(found.indexes["band"]) == list(labels)


def test_plain_xarray_reads_a_models_arrays_with_their_labels(labelled, tmp_path):
    write_state(labelled, tmp_path / "model")
    plain = xr.open_zarr(tmp_path / "model").compute()
    xr.testing.assert_equal(plain["coef_"], labelled["coef_"].drop_vars("subject"))
    xr.testing.assert_equal(plain["dated"], labelled["dated"])


@pytest.mark.parametrize("value", [object(), {1: 2}, np.array([print]), {3}])
def test_what_only_pickle_could_hold_is_refused(tmp_path, value):
    with pytest.raises(ValueError, match="cannot be saved"):
        write_state({"odd": value}, tmp_path / "model")
    assert not os.listdir(tmp_path)


def test_damage_to_a_number_or_an_array_is_found(tmp_path):
    write_state({"alpha": 1234.5, "coef": np.zeros(3, int)}, tmp_path / "model")
    root = tmp_path / "model/zarr.json"
    intact = root.read_text()
    root.write_text(intact.replace("1234.5", "1234.4"))
    with pytest.raises(ValueError, match=r"zarr\.json is damaged"):
        read_state(tmp_path / "model")
    root.write_text(intact)
    (tmp_path / "model/coef/c/0").unlink()
    with pytest.raises(ValueError, match=r"Chunk coef/c/0 .* is missing"):
        read_state(tmp_path / "model")


def test_wrong_kinds_and_newer_formats_are_refused(dataset, tmp_path):
    write_store(dataset, tmp_path / "data")
    write_state({}, tmp_path / "model")
    with pytest.raises(ValueError, match="not a saved model, but a store"):
        read_state(tmp_path / "data")
    with pytest.raises(ValueError, match="is a model, not a store"):
        open_store(tmp_path / "model")
    with pytest.raises(FileNotFoundError, match="no saved model"):
        read_state(tmp_path / "absent")
    root = json.loads((tmp_path / "model/zarr.json").read_text())
    root["attributes"]["tftl"]["format_version"] = 2
    (tmp_path / "model/zarr.json").write_text(json.dumps(root))
    with pytest.raises(ValueError, match="format version 2"):
        read_state(tmp_path / "model")


def test_a_journal_keeps_the_latest_entry_until_cleared(place):
    journal = Journal(f"{place}/journal")
    assert journal.get("fit") is None
    journal.clear()
    for step in range(3):
        journal.put("fit", {"step": step})
    assert Journal(f"{place}/journal").get("fit") == {"step": 2}
    journal.clear()
    assert journal.get("fit") is None


def test_a_journal_ignores_a_damaged_entry_and_clears_only_its_own_files(tmp_path, caplog):
    journal = Journal(tmp_path)
    journal.put("fit", np.arange(9))
    (entry,) = tmp_path.iterdir()
    os.truncate(entry, entry.stat().st_size - 1)
    assert journal.get("fit") is None
    assert "damaged" in caplog.text
    (tmp_path / "notes.txt").touch()
    journal.clear()
    assert os.listdir(tmp_path) == ["notes.txt"]
