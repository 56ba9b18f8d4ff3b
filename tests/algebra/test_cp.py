import array_api_strict
import numpy as np
import pytest
import tensorly
from hypothesis import given
from hypothesis import strategies as st

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.algebra.projection import Projector
from tests.problems import mode_design

shapes = st.lists(st.integers(1, 6), min_size=2, max_size=5).map(tuple)


def draw(shape, rank):
    return np.random.default_rng(rank).normal(size=(2, rank, sum(shape)))


def matrices(factors, shape):
    return [mode.T for mode in cp.by_mode(factors, shape)]


@given(shapes, st.integers(1, 4))
def test_dense_agrees_with_tensorly(shape, rank):
    factors = draw(shape, rank)
    expected = tensorly.cp_to_tensor((None, matrices(factors[1], shape)))
    np.testing.assert_allclose(cp.dense(factors, shape)[1], expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("xp", [np, array_api_strict])
@given(shapes | st.just((200, 12, 11)), st.integers(1, 3), st.sampled_from([1, 100]))
def test_design_projects_on_the_other_modes(xp, shape, rank, n_components):
    factors, X = draw(shape, rank), np.random.default_rng(0).normal(size=(3, *shape))
    projector = Projector(xp.asarray(X.reshape(3, -1)), shape, n_components)
    design = np.from_dlpack(projector.design(xp.asarray(factors)))
    parts = [mode_design(X, matrices(factors[1], shape), mode) for mode in range(len(shape))]
    np.testing.assert_allclose(design[1], np.concatenate(parts, 1).T.reshape(-1, 3), atol=1e-10)


@given(shapes, st.integers(1, 4))
def test_balancing_and_ordering_keep_the_tensor(shape, rank):
    rank = min(rank, cp.max_rank(shape))
    factors = draw(shape, rank)
    tidy = cp.canonical(cp.balanced(factors, shape), shape)
    np.testing.assert_allclose(cp.dense(tidy, shape), cp.dense(factors, shape), atol=1e-10)
    norms = cp.mode_norms(tidy, shape)
    assert np.ptp(norms, axis=2).max() < 1e-9
    assert (np.diff(norms[..., 0]) <= 1e-9).all()


@given(shapes, st.integers(1, 3))
def test_derivatives_match_differences(shape, rank):
    factors, step = draw(shape, rank), draw(shape, rank)[::-1]
    change = cp.dense(factors + 1e-6 * step, shape) - cp.dense(factors - 1e-6 * step, shape)
    np.testing.assert_allclose(cp.pushed_forward(step, factors, shape), change / 2e-6, atol=1e-6)
    back = np.sum(cp.pulled_back(change, factors, shape) * step)
    assert back == pytest.approx(np.sum(change**2) / 2e-6, rel=1e-6)
