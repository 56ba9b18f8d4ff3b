import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tensorflow_free_tl.flows.selection import selection_of
from tensorflow_free_tl.flows.stage_settings import DataSettings


def dataset(time=None):
    time = pd.date_range("2006-01-15", periods=24, freq="30D") if time is None else time
    coords = {
        "time": time,
        "subject": ("time", np.array(["S1", "S2", "a,b"] * 8, dtype=object)),
        "frame": ("time", np.arange(24)),
        "level": ("time", np.arange(24, dtype="float32") / np.float32(10)),
    }
    variables = {"x": (("time", "cell"), np.ones((24, 2))), "y": ("time", np.arange(24))}
    return xr.Dataset(variables, coords)


def chosen(select, ds=None):
    samples = selection_of(dataset() if ds is None else ds, "x", "y", None, origin={})
    return samples.select(DataSettings(select=select).select).targets.values.tolist()


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        (["subject=S1", "frame=..6"], [0, 3, 6]),
        (["subject=S1,S2", "frame=21.."], [21, 22]),
        (["frame=1", "frame=4..5"], [1, 4, 5]),
        (["level=0.1"], [1]),
        (["time=2006-02..2006-03"], [1, 2]),
        ({"subject": "a,b", "frame": [2, 3, 5]}, [2, 5]),
    ],
)
def test_conditions_pick_the_samples(select, expected):
    assert chosen(select) == expected


def test_dates_are_compared_in_any_calendar():
    time = xr.date_range("2000-02-29", periods=24, calendar="360_day", use_cftime=True)
    assert chosen(["time=2000-02"], dataset(time)) == [0, 1]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (["subject=S1,S9"], "No sample has subject=S9; it holds S1, S2"),
        (["actor=S1"], "no coordinate 'actor'"),
        (["frame=first"], "frame holds numbers"),
        (["time=01/02/2006"], "time holds dates"),
        (["subject=S1", "frame=1"], "No sample meets all"),
        (["train"], "write NAME=VALUE"),
    ],
)
def test_a_condition_that_cannot_be_met_is_named(select, message):
    with pytest.raises(ValueError, match=message):
        chosen(select)


def test_different_samples_have_different_origins():
    samples = selection_of(dataset(), "x", "y", None, origin={"fingerprint": "same"})
    first, second = samples.take(np.arange(10)), samples.take(np.arange(1, 11))
    assert first.origin != second.origin
    assert first.take(np.arange(3)).origin != second.take(np.arange(3)).origin


def test_a_missing_variable_lists_the_others():
    with pytest.raises(ValueError, match=r"no variable 'rain'; set y to one of \['x', 'y'\]"):
        selection_of(dataset(), "x", "rain", None, origin={})
