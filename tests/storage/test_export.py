import csv
import json
import os
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tensorflow_free_tl.storage import export as exporting
from tensorflow_free_tl.storage.export import export
from tensorflow_free_tl.storage.stores import open_store


@pytest.fixture(params=[False, True], ids=["at once", "in batches"])
def batches(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(exporting, "_BATCH_BYTES", 500)


def test_netcdf_keeps_values_labels_and_attributes(dataset, tmp_path, batches):
    export(dataset.chunk(sample=7), tmp_path / "a.nc")
    found = xr.load_dataset(tmp_path / "a.nc")
    xr.testing.assert_equal(found, dataset)
    assert found.y.attrs == {"units": "mm"}
    assert json.loads(found.attrs["preprocessing"]) == dataset.attrs["preprocessing"]
    assert isinstance(dataset.attrs["preprocessing"], list)


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_exports_open_again_from_anywhere(dataset, place, name):
    export(dataset.x.chunk(sample=7), f"{place}/{name}")
    with open_store(f"{place}/{name}") as found:
        xr.testing.assert_equal(found.x.compute(), dataset.x)


def test_csv_has_a_row_for_each_sample_and_exact_numbers(dataset, tmp_path, batches):
    dataset.x[1, 0, 1] = np.nan
    export(dataset.chunk(sample=7), tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert list(table)[:4] == ["sample", "subject", "x_0_a", "x_0_b"]
    assert list(table.subject) == list(dataset.subject.values)
    values = table.filter(like="x_").to_numpy(np.float32)
    np.testing.assert_array_equal(values, dataset.x.values.reshape(40, -1))


def test_text_stays_text_in_csv(tmp_path):
    labels = ["=1+1", "@A1", "-2+3", ' +"x"', "a,b\nc", "<b>x</b>"]
    data = xr.Dataset({"=y": ("sample", labels), "number": ("sample", [-1.5] * 6)})
    export(data, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["sample", "'=y", "number"]
    assert [row[1] for row in rows] == [f"'{label}" for label in labels[:4]] + labels[4:]
    assert {row[2] for row in rows} == {"-1.5"}


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_memory_stays_far_below_the_size_of_the_output(tmp_path, monkeypatch, name):
    monkeypatch.setattr(exporting, "_BATCH_BYTES", 2**22)
    values = da.random.default_rng(0).random((16_000, 1000), chunks=(500, -1))
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="sync"):
            export(xr.DataArray(values, dims=("sample", "cell")), tmp_path / name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_a_refused_or_failed_export_keeps_the_old_file(dataset, tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(ValueError, match=r"must end in \.zarr, \.nc or \.csv"):
        export(dataset, tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="20001 columns"):
        export(xr.DataArray(np.zeros((2, 20_000))), tmp_path / "a.csv", overwrite=True)
    broken = da.ones(4, chunks=2).map_blocks(lambda block: 1 / 0, meta=np.empty(0))
    with pytest.raises(ZeroDivisionError):
        export(xr.DataArray(broken), tmp_path / "a.csv", overwrite=True)
    assert os.listdir(tmp_path) == ["a.csv"]
    assert (tmp_path / "a.csv").read_text() == "old"
