import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import tensorflow_free_tl as tftl
from tests.formats.write_fixtures import MODELS, applied, synthetic


@pytest.fixture(scope="module", params=[1])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    shutil.unpack_archive(Path(__file__).with_name(f"version-{request.param}.zip"), folder)
    return folder


def test_the_store_opens_whole(folder):
    stored = tftl.open_store(folder / "store.zarr").load()
    xr.testing.assert_allclose(stored, synthetic())
    assert (stored.attrs, stored.y.attrs) == ({"title": "synthetic"}, {"units": "mm"})


@pytest.mark.parametrize("name", [type(model).__name__ for model in MODELS])
def test_each_model_opens_whole_and_gives_the_same_results(folder, name):
    model = tftl.load(folder / f"{name}.zarr")
    assert type(model).__name__ == name
    assert [field for field in model._saved if not hasattr(model, field)] == []
    result = applied(model, synthetic().x)
    assert result.dims[0] == "time"
    np.testing.assert_allclose(result, np.load(folder / f"{name}.npy"), atol=1e-10)
