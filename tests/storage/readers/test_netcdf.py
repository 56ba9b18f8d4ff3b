import numpy as np
import psutil
import pytest
import xarray as xr

from tensorflow_free_tl.flows.ingest import IngestSettings, ingest
from tensorflow_free_tl.storage.readers.netcdf import read_netcdf
from tensorflow_free_tl.storage.stores import open_store
from tests.samples import field


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
def test_files_are_joined_by_date_whatever_their_names_and_packing(tmp_path, rng, calendar):
    years = [field(rng, year, calendar) for year in (2000, 2001)]
    for name, year, offset in zip("ba", years, (290, 280), strict=True):
        packing = {"dtype": "i2", "scale_factor": 0.002, "add_offset": offset, "_FillValue": -32768}
        year.transpose("lat", "time", "lon").to_netcdf(
            tmp_path / f"{name}.nc", encoding={"sst": packing}
        )
    ingest(IngestSettings(kind="netcdf", source=tmp_path / "*.nc"), tmp_path / "s.zarr")
    found, expected = open_store(tmp_path / "s.zarr"), xr.concat(years, "time")
    assert found["sst"].dims == ("time", "lat", "lon")
    assert found.indexes["time"].equals(expected.indexes["time"])
    np.testing.assert_allclose(found["sst"], expected["sst"], atol=0.0011)


def test_slabs_run_on_from_file_to_file(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("tensorflow_free_tl.storage.readers.lazy.CHUNK_BYTES", 7 * 10 * 12 * 4)
    years = [field(rng, 2000 + n, n_months=months) for n, months in enumerate([12, 2, 1, 10])]
    for n, year in enumerate(years):
        year.to_netcdf(tmp_path / f"{n}.nc")
    found = read_netcdf(tmp_path, ["sst"])
    assert found["sst"].chunks[0] == (7, 7, 7, 4)
    xr.testing.assert_equal(found.compute(), xr.concat(years, "time"))
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


def test_files_of_other_variables_are_merged_and_can_be_left_out(tmp_path, rng):
    field(rng).to_netcdf(tmp_path / "sst.nc")
    field(rng).rename(sst="rain").to_netcdf(tmp_path / "rain.nc")
    assert set(read_netcdf(tmp_path)) == {"sst", "rain"}
    assert set(read_netcdf(tmp_path, ["rain"])) == {"rain"}
    with pytest.raises(ValueError, match="no variable 'snow'"):
        read_netcdf(tmp_path, ["snow"])


def test_files_of_one_date_each_are_stacked(tmp_path, rng):
    months = field(rng, n_months=3)
    for month in range(3):
        months.isel(time=month).to_netcdf(tmp_path / f"{month}.nc")
    xr.testing.assert_equal(read_netcdf(tmp_path).compute(), months)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rng: field(rng, 2001, "noleap"), "calendar is noleap"),
        (lambda rng: field(rng, 2001).assign_coords(lat=np.arange(10) + 0.5), "'lat' has other"),
        (lambda rng: field(rng, 2001).isel(lon=slice(5)), "has sizes"),
        (lambda rng: field(rng, 2001).sst.assign_attrs(units="degC"), "is in degC, not K"),
        (lambda rng: field(rng, 2000), "2000-01-01 00:00:00 occurs more than once"),
    ],
)
def test_a_file_that_does_not_belong_is_named(tmp_path, rng, change, message):
    field(rng).to_netcdf(tmp_path / "a.nc")
    change(rng).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(ValueError, match=message) as caught:
        read_netcdf(tmp_path)
    assert "b.nc" in str(caught.value)


@pytest.mark.parametrize("unlimited", [[], ["time"]])
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_a_truncated_file_is_named(tmp_path, rng, kind, unlimited):
    path, expected = tmp_path / "a.nc", field(rng)
    expected.to_netcdf(path, format=kind, engine="netcdf4", unlimited_dims=unlimited)
    xr.testing.assert_equal(read_netcdf(path).compute(), expected)
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"Cannot read .*cut\.nc"):
        read_netcdf(tmp_path / "cut.nc").compute()


def test_workers_read_the_files(tmp_path, rng, client):
    expected = field(rng)
    expected.to_netcdf(tmp_path / "a.nc")
    ingest(IngestSettings(kind="netcdf", source=tmp_path / "a.nc"), tmp_path / "s.zarr")
    xr.testing.assert_equal(open_store(tmp_path / "s.zarr").compute(), expected)


@pytest.mark.parametrize("name", ["ostia_monthly", "SOI_Darwin", "A1B_north_america"])
def test_real_files_keep_their_values_masks_and_calendars(data_dir, tmp_path, name):
    path = data_dir / "climate" / f"{name}.nc"
    ingest(IngestSettings(kind="netcdf", source=path), tmp_path / "s.zarr")
    found, expected = open_store(tmp_path / "s.zarr").compute(), xr.load_dataset(path)
    xr.testing.assert_equal(found, expected)
    assert found["time"].dt.calendar == expected["time"].dt.calendar
