import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorly import unfold as their_unfold
from tensorly.tenalg import multi_mode_dot

from tensorflow_free_tl.algebra import modes
from tensorflow_free_tl.algebra.arrays import to_host
from tensorflow_free_tl.algebra.tucker import leading_vectors

SHAPES = st.lists(st.sampled_from([1, 2, 3, 17]), min_size=2, max_size=4)


@pytest.mark.parametrize("convert", [np.asarray, array_api_strict.asarray])
@given(shape=SHAPES)
def test_products_agree_with_tensorly(convert, shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, *shape))
    bases = [rng.normal(size=(size, 2)) for size in shape]
    parts = modes.project_others(convert(a), bases, range(len(shape)))
    for mode, part in enumerate(parts):
        expected = multi_mode_dot(a, bases, skip=mode, transpose=True)
        np.testing.assert_allclose(to_host(part), expected, atol=1e-9)
        left, right = their_unfold(a, mode), their_unfold(b, mode)
        inner = modes.mode_inner(convert(a), convert(b), mode)
        np.testing.assert_allclose(to_host(inner), left @ right.T, atol=1e-9)
        np.testing.assert_allclose(to_host(modes.mode_gram(convert(a), mode)), left @ left.T)
    assert modes.squared_norm(convert(a)) == pytest.approx(np.sum(a**2))


def test_a_long_float32_norm_keeps_its_digits(rng):
    values = (290 + rng.normal(size=3_000_000)).astype("float32")
    assert modes.squared_norm(values) == pytest.approx(np.sum(values.astype(float) ** 2), rel=1e-7)


@pytest.mark.parametrize("shape", [(12, 300), (300, 12)])
@pytest.mark.parametrize("decay", [0.8, 0.05])
def test_leading_vectors_reach_the_best_error_however_small(rng, shape, decay):
    left, right = (np.linalg.qr(rng.normal(size=(size, 12)))[0] for size in shape)
    values = decay ** np.arange(12)
    matrix = left * values @ right.T
    vectors = leading_vectors(matrix, 0, 9)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(9), atol=1e-13)
    error = np.linalg.norm(matrix - vectors @ (vectors.T @ matrix))
    assert error == pytest.approx(np.linalg.norm(values[9:]), rel=1e-3)
