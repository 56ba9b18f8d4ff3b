import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from tensorflow_free_tl import TensorRidge, TensorSVR, load
from tests.problems import planted

both = pytest.mark.parametrize("estimator", [TensorRidge, TensorSVR])
X, y, TRUE = planted()


@both
def test_planted_weights_are_recovered(estimator):
    model = estimator(2).fit(X, y)
    assert np.linalg.norm(model.coef_ - TRUE) < 0.2 * np.linalg.norm(TRUE)
    assert [factor.shape for factor in model.factors_] == [(5, 2), (4, 2), (3, 2)]
    assert (model.rank_, model.converged_) == (2, True)


@both
@pytest.mark.parametrize(("n", "shape"), [(200, (5, 4, 3)), (900, (20, 15, 6))])
def test_offsets_move_only_the_intercept(estimator, n, shape):
    X, y, _ = planted(n, shape)
    plain = estimator(2).fit(X, y)
    warm = (X + 290).astype("float32")
    moved = estimator(2).fit(warm, y + 1000)
    assert np.linalg.norm(moved.coef_ - plain.coef_) < 2e-3 * np.linalg.norm(plain.coef_)
    np.testing.assert_allclose(moved.predict(warm), plain.predict(X) + 1000, atol=0.01)


@both
@pytest.mark.parametrize("penalty", ["frobenius", "factor"])
def test_defaults_follow_the_scale(estimator, penalty):
    scores = [
        estimator(2, penalty=penalty).fit(X * a, y * b).score(X * a, y * b)
        for a, b in [(1, 1), (1e-5, 1), (1, 0.005), (1e6, 1e-9)]
    ]
    assert scores[0] > 0.85
    np.testing.assert_allclose(scores, scores[0], atol=1e-6)


@both
def test_outputs_are_independent(estimator):
    Y = np.c_[y, -2 * y, planted(seed=1)[1]]
    together = estimator(2).fit(X, Y)
    for output in range(3):
        alone = estimator(2).fit(X, Y[:, output])
        np.testing.assert_allclose(together.coef_[output], alone.coef_, atol=1e-7)
    np.testing.assert_allclose(together.coef_[1], -2 * together.coef_[0], atol=1e-7)


@both
@pytest.mark.parametrize("penalty", ["frobenius", "factor", "group"])
def test_degenerate_problems_get_finite_fits(estimator, penalty):
    strength = {"alpha" if estimator is TensorRidge else "C": 1.0}
    model = estimator(3, penalty=penalty, **strength)
    np.testing.assert_allclose(model.fit(X, np.full(200, 7.1)).predict(X), 7.1)
    assert np.ptp(model.fit(np.ones_like(X), y).predict(X)) < 1e-6
    np.testing.assert_allclose(model.fit(X[:1], y[:1]).predict(X), y[0])
    thin, thin_y, _ = planted(100, (4, 1, 3), 1, noise=0.05)
    assert model.set_params(rank=50).fit(thin, thin_y).score(thin, thin_y) > 0.98
    assert model.rank_ <= 3
    thin[:, 0] = 5
    assert np.isfinite(model.fit(thin, thin_y).coef_).all()


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 4), st.integers(2, 40))
def test_the_objective_never_rises_and_beats_the_mean(shape, rank, n):
    X, y, _ = planted(n, tuple(shape), seed=n)
    model = TensorRidge(rank, alpha=1.0).fit(X, y)
    assert (np.diff(model.history_) <= 1e-12).all()
    assert model.objective_ <= np.sum((y - y.mean()) ** 2) * (1 + 1e-9)


def test_without_a_penalty_noiseless_weights_are_exact():
    X, y, true = planted(noise=0)
    np.testing.assert_allclose(TensorRidge(2, alpha=0).fit(X, y).coef_, true, atol=1e-6)


@both
@pytest.mark.parametrize("dtype", ["uint8", "int64", "bool"])
def test_integers_equal_their_float_copy(estimator, dtype):
    whole = np.clip(40 * X, 0, 255).astype(dtype)
    np.testing.assert_allclose(
        estimator(2).fit(whole, y).coef_, estimator(2).fit(whole.astype(float), y).coef_
    )


@both
@pytest.mark.parametrize(("rank", "n", "shape"), [(2, 200, (5, 4)), ("full", 40, (30, 20))])
def test_missing_targets_are_left_out_per_output(estimator, rank, n, shape):
    X, y, _ = planted(n, shape)
    Y = np.c_[y, y]
    Y[::4, 1] = np.nan
    known = ~np.isnan(Y[:, 1])
    model = estimator(rank).fit(X, Y)
    assert list(model.n_missing_) == [0, n // 4]
    alone = estimator(rank).fit(X[known], y[known])
    np.testing.assert_allclose(model.predict(X)[:, 1], alone.predict(X), atol=0.02)
    assert model.score(X, Y) > 0.8


@both
def test_weights_count_like_repeats(estimator):
    counts = np.arange(200) % 3
    weighted = estimator(2).fit(X, y, counts)
    repeated = estimator(2).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


@both
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_scattered_gaps_are_refused_with_count_and_place(estimator, value):
    bad = X.copy()
    bad[7, 1, 2, 0] = bad[90, 0, 0, 0] = value
    message = r"2 NaN or infinite values.*sample 7 at cell \(1, 2, 0\)"
    with pytest.raises(ValueError, match=message):
        estimator().fit(bad, y)
    with pytest.raises(ValueError, match=message):
        estimator(1).fit(X, y).predict(bad)


@both
def test_other_bad_input_is_named(estimator):
    with pytest.raises(ValueError, match="complex128"):
        estimator().fit(X + 0j, y)
    with pytest.raises(ValueError, match="NaN in every sample of output"):
        estimator().fit(X, np.c_[y, y * np.nan])
    with pytest.raises(ValueError, match="negative, but is -1"):
        estimator().fit(X, y, -np.ones(200))
    with pytest.raises(ValueError, match=r"\(4, 5, 3\), not \(5, 4, 3\)"):
        estimator(1).fit(X, y).predict(X.swapaxes(1, 2))


@pytest.mark.parametrize(
    "model",
    [
        *(TensorRidge(0), TensorRidge(2.5), TensorRidge(alpha=-1), TensorRidge(penalty="l1")),
        *(TensorSVR(C=0), TensorSVR(epsilon=-0.1), TensorSVR(device="tpu")),
    ],
    ids=repr,
)
def test_bad_parameters_are_named(model):
    with pytest.raises(ValueError, match=r"^(rank|alpha|penalty|C|epsilon|device) must be"):
        model.fit(X, y)


@both
def test_stopping_early_warns_and_a_warm_start_goes_on(estimator):
    X, y, _ = planted(correlation=0.9, rank=3)
    model = estimator(3, max_iter=1, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="1 of 1"):
        stopped = model.fit(X, y).objective_
    assert not model.converged_
    assert model.set_params(max_iter=300).fit(X, y).objective_ < stopped
    assert model.fit(X, y).n_iter_ < estimator(3).fit(X, y).n_iter_


def test_restarts_keep_the_best(rng):
    Y = rng.normal(size=(200, 6))
    once, often = (TensorRidge(2, n_init=n).fit(X, Y).objective_ for n in (1, 6))
    assert (often <= once * (1 + 1e-9)).all()
    assert (often < 0.999 * once).any()


def test_the_insensitive_loss_resists_outliers(rng):
    X, y, _ = planted(1500, (6, 5, 4))
    spoiled = y[:1000] + (rng.random(1000) < 0.05) * rng.normal(scale=30, size=1000)
    ridge, svr = (
        np.std(estimator(2).fit(X[:1000], spoiled).predict(X[1000:]) - y[1000:])
        for estimator in (TensorRidge, TensorSVR)
    )
    assert svr < 0.33 < 2 * svr < ridge


@pytest.mark.parametrize(
    ("estimator", "rank"), [(TensorRidge, 1), (TensorRidge, 4), (TensorSVR, 2)]
)
def test_the_group_penalty_finds_the_rank(estimator, rank):
    X, y, _ = planted(1500, (6, 5, 4), rank, seed=rank)
    assert estimator(8, penalty="group").fit(X, y).rank_ == rank


def test_a_strong_group_penalty_leaves_the_mean():
    model = TensorRidge(3, alpha=1e4, penalty="group").fit(X, y)
    assert model.rank_ == 0
    np.testing.assert_allclose(model.predict(X), y.mean())


def test_grid_search_picks_the_planted_rank():
    assert GridSearchCV(TensorRidge(), {"rank": [1, 2, 6]}).fit(X, y).best_params_ == {"rank": 2}


@both
def test_a_saved_model_is_whole(estimator, tmp_path):
    model = estimator(2, sample_dim=-1).fit(X.T, np.c_[y, -y])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict(X.T), model.predict(X.T))
    np.testing.assert_array_equal(loaded.factors_[1], model.factors_[1])
    np.testing.assert_array_equal(loaded.objective_, model.objective_)
