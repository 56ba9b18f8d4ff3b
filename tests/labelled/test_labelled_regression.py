import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tensorflow_free_tl import TensorRidge, TensorSVR, load
from tests.problems import planted

VALUES, SIGNAL, _ = planted(120, (6, 5))
MONTHS = pd.date_range("2000-01-01", periods=130, freq="MS")
GRID = {"lat": np.linspace(-10.1, 10.1, 6), "lon": np.arange(5)}
X = xr.DataArray(VALUES, {"time": MONTHS[:120], **GRID})
y = xr.DataArray(
    np.c_[SIGNAL, -SIGNAL],
    {"time": MONTHS[:120], "station": ["a", "b"]},
    name="rain",
    attrs={"units": "mm"},
)


@pytest.fixture(params=[TensorRidge, TensorSVR])
def model(request):
    return request.param(2, sample_dim="time").fit(X.transpose("lat", "time", "lon"), y)


def test_results_are_labelled(model):
    assert model.coef_.dims == ("station", "lat", "lon")
    assert model.factors_["lat"].dims == ("station", "lat", "component")
    xr.testing.assert_allclose(
        (model.factors_["lat"] * model.factors_["lon"]).sum("component"), model.coef_
    )
    np.testing.assert_allclose(model.coef_, type(model)(2).fit(VALUES, y.values).coef_)
    assert model.rank_.sel(station="b") == 2


def test_targets_and_weights_are_matched_by_label(model):
    longer = y.reindex(time=MONTHS, fill_value=99).isel(time=slice(None, None, -1)).T
    xr.testing.assert_allclose(type(model)(2).fit(X, longer).coef_, model.coef_)
    weights = xr.DataArray(np.arange(120.0), {"time": MONTHS[:120]})
    by_label = type(model)(2).fit(X, y, weights[::-1])
    xr.testing.assert_allclose(by_label.coef_, type(model)(2).fit(X, y, weights.values).coef_)
    assert model.score(X, longer.isel(station=[1, 0])) == pytest.approx(model.score(X, y))


def test_labels_that_do_not_match_show_both_sides():
    mid_month = X.assign_coords(time=X.time + np.timedelta64(14, "D"))
    with pytest.raises(ValueError, match=r"X has 2000-01-15.*y has 2000-01-01"):
        TensorRidge().fit(mid_month, y)
    with pytest.raises(ValueError, match=r"ambiguous: 2000-01-01.*X has .*y has"):
        TensorRidge().fit(X, xr.concat([y, y[:1]], "time"))
    with pytest.raises(ValueError, match="no dimension 'tme'; set sample_dim to one of"):
        TensorRidge(sample_dim="tme").fit(X, y)


def test_prediction_follows_labels_and_not_order(model):
    expected = model.predict(X)
    assert (expected.name, expected.attrs) == ("rain", {"units": "mm"})
    turned = X.isel(lat=slice(None, None, -1), lon=[2, 0, 1, 4, 3]).transpose("lon", "lat", "time")
    turned["lat"] = turned.lat.astype("float32")
    xr.testing.assert_allclose(model.predict(turned), expected)
    later = X[:10].assign_coords(time=MONTHS[120:])
    assert model.predict(later).indexes["time"].equals(MONTHS[120:])


def test_another_grid_is_refused(model):
    with pytest.raises(ValueError, match="along 'lat' are not in X"):
        model.predict(X.assign_coords(lat=X.lat + 0.5))
    with pytest.raises(ValueError, match="another grid: it has 6 entries along 'lon'"):
        model.predict(X.reindex(lon=range(6), fill_value=0))
    with pytest.raises(ValueError, match="needs"):
        model.predict(X.rename(lat="y"))


def test_predict_computes_nothing_until_asked(model):
    def forbidden(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=forbidden):
        lazy = model.predict(X.chunk(time=50, lat=2))
    xr.testing.assert_allclose(lazy.compute(), model.predict(X))


def test_land_is_left_out_and_survives_saving(model, tmp_path):
    sea = X.where((X.lat > -10) | (X.lon > 1))
    model.fit(sea, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    xr.testing.assert_equal(loaded.coef_.isnull().all("station"), sea.isnull().all("time"))
    xr.testing.assert_identical(loaded.predict(sea), model.predict(X))
    xr.testing.assert_allclose(
        loaded.predict(sea), model.fit(sea.fillna(0), y).predict(sea.fillna(0))
    )


def test_a_field_can_be_predicted_from_a_field_on_the_same_grid():
    model = TensorRidge(1).fit(X, 2 * X)
    assert model.coef_.dims == ("lat_output", "lon_output", "lat", "lon")
    assert model.predict(X).dims == X.dims
    assert model.score(X, 2 * X) > 0.99


def test_the_southern_oscillation_from_sea_surface_temperature(data_dir):
    sst = xr.load_dataset(data_dir / "climate/ostia_monthly.nc").surface_temperature
    soi = xr.load_dataset(data_dir / "climate/SOI_Darwin.nc").SOI_Darwin
    with pytest.raises(ValueError, match="are not in y"):
        TensorRidge().fit(sst, soi)
    sst = sst.assign_coords(time=sst.indexes["time"].to_period("M").to_timestamp())
    model = TensorRidge(2).fit(sst, soi)
    assert model.coef_.dims == ("latitude", "longitude")
    np.testing.assert_array_equal(model.coef_.isnull(), sst[0].isnull())
    assert model.score(sst, soi) > 0.4
