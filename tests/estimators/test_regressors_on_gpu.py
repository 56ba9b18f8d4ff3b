from importlib.util import find_spec

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import tensorflow_free_tl as tftl
from tensorflow_free_tl.blocks.devices import free_gpu_bytes
from tests.problems import planted


def has_gpu():
    try:
        return find_spec("cupy") is not None and free_gpu_bytes() > 0
    except ValueError:
        return False


MODELS = [
    tftl.TensorRidge(2),
    tftl.TensorSVR(2),
    tftl.TensorRidgeCV([1, "full"], alphas=[1, 100], cv=2),
    tftl.LocalRegressor(tftl.TensorRidge(1), 2),
]


@pytest.mark.skipif(not has_gpu(), reason="needs CuPy and a GPU")
@pytest.mark.parametrize(("n", "shape"), [(300, (5, 4, 3)), (900, (14, 12, 10)), (60, (200, 4))])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_gpu_agrees_with_the_cpu(model, n, shape, tmp_path):
    import cupy

    X, y, _ = planted(n, shape)
    expected = clone(model).fit(X, y).predict(X)
    for data, device in [(X, "cuda"), (cupy.asarray(X), "cpu"), (da.from_array(X, 50), "cuda")]:
        fitted = clone(model).set_params(device=device).fit(data, y)
        np.testing.assert_allclose(fitted.predict(data), expected, atol=1e-3)


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_without_a_gpu_asking_for_one_is_an_error_but_its_models_load(model, tmp_path):
    X, y, _ = planted()
    with pytest.raises(ValueError, match="device='cuda' needs a GPU"):
        clone(model).set_params(device="cuda").fit(X, y)
    fitted = clone(model).fit(X, y)
    expected = fitted.predict(X)
    fitted.set_params(device="cuda").save(tmp_path / "model")
    np.testing.assert_array_equal(tftl.load(tmp_path / "model").predict(X), expected)
