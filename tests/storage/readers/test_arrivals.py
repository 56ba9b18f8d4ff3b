import numpy as np
import pytest
import xarray as xr

from tensorflow_free_tl.storage.readers import arrivals
from tensorflow_free_tl.storage.readers.arrivals import new_samples


@pytest.fixture
def samples(rng, monkeypatch):
    """Forty samples, which are compared eight at a time."""
    monkeypatch.setattr(arrivals, "_BATCH_BYTES", 8 * 48)
    x = rng.random((40, 3, 2))
    x[:, 0, 0] = np.nan
    names = np.array([f"{number}.png" for number in range(40)], dtype=object)
    return xr.Dataset({"x": (("sample", "row", "column"), x)}, {"sample": names})


def test_known_samples_are_left_out_in_any_order(samples):
    source = samples.isel(sample=slice(None, None, -1)).chunk(sample=7)
    found = new_samples(source, samples.isel(sample=slice(30)).chunk(sample=4), "sample")
    xr.testing.assert_identical(found, source.isel(sample=slice(10)))


@pytest.mark.parametrize("position", [0, 2, 19, 29])
@pytest.mark.parametrize("value", [5.0, np.nan])
def test_one_reused_name_among_many_is_named(samples, position, value):
    stored = samples.isel(sample=slice(30)).copy(deep=True).chunk(sample=4)
    samples["x"][position, 2, 1] = value
    with pytest.raises(ValueError, match=rf"labels such as {position}\.png are"):
        new_samples(samples.chunk(sample=7), stored, "sample")


def test_known_names_with_another_shape_are_refused(samples):
    with pytest.raises(ValueError, match=r"such as 0\.png .* another 'x'"):
        new_samples(samples.isel(row=slice(2)), samples, "sample")


def test_an_unlabelled_batch_that_differs_in_one_value_is_new(samples):
    stored = samples.drop_vars("sample")
    source = stored.copy(deep=True)
    assert new_samples(source.chunk(sample=7), stored, "sample").sizes["sample"] == 0
    source["x"][2, 2, 1] = 5
    assert new_samples(source.chunk(sample=7), stored, "sample").sizes["sample"] == 40


def test_samples_are_read_a_batch_at_a_time(samples):
    read = []

    def note(block):
        read.append(len(block))
        return block

    source = samples.copy(deep=True)
    source["x"][0, 2, 1] = 5
    lazy = source["x"].chunk(sample=4).data
    source["x"].data = lazy.map_blocks(note, meta=lazy._meta)
    with pytest.raises(ValueError, match="another 'x'"):
        new_samples(source, samples, "sample")
    assert sum(read) == 8
