import dask.array as da
import numpy as np
import pytest

from tensorflow_free_tl import MPCA, SubspaceClassifier, Tucker
from tensorflow_free_tl.blocks.devices import free_gpu_bytes

try:
    HAS_GPU = free_gpu_bytes() > 0
except ValueError:
    HAS_GPU = False

ESTIMATORS = [
    (Tucker(3), lambda model, X: model.reconstruct()),
    (MPCA(3), lambda model, X: model.transform(X)),
    (SubspaceClassifier(3, 2), lambda model, X: model.residuals(X)),
]


def data(shape):
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(size, 3)) for size in shape]
    X = np.einsum("ir,jr,kr->ijk", *factors) + 0.1 * rng.normal(size=shape)
    return X, np.arange(len(X)) % 3


@pytest.mark.skipif(not HAS_GPU, reason="needs CuPy and a GPU")
@pytest.mark.parametrize("shape", [(30, 110, 100), (900, 16, 14)])
@pytest.mark.parametrize("given_as", ["numpy", "cupy", "dask"])
@pytest.mark.parametrize(("estimator", "result"), ESTIMATORS)
def test_gpu_agrees_with_cpu(estimator, result, given_as, shape):
    import cupy

    X, y = data(shape)
    expected = result(estimator.set_params(device="cpu").fit(X, y), X)
    other = {"numpy": X, "cupy": cupy.asarray(X), "dask": da.from_array(X, (11, -1, -1))}[given_as]
    model = estimator.set_params(device="cuda").fit(other, y)
    np.testing.assert_allclose(result(model, other), expected, atol=1e-7)


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
@pytest.mark.parametrize("estimator", [pair[0] for pair in ESTIMATORS])
def test_a_missing_gpu_is_an_error(estimator):
    with pytest.raises(ValueError, match="needs a GPU"):
        estimator.set_params(device="cuda").fit(*data((9, 8, 7)))
