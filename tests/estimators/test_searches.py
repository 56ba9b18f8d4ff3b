import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)

from tensorflow_free_tl import TensorRidgeCV, TensorSVR, TensorSVRCV, load
from tensorflow_free_tl.estimators.training import Training
from tests.problems import planted

X, y, _ = planted(120, (4, 3))


def test_rank_and_strength_are_chosen_per_output(rng):
    X, one, _ = planted(900, (6, 5, 4), 1)
    Y = np.c_[one, planted(900, (6, 5, 4), 3)[1], rng.normal(size=900)]
    model = TensorRidgeCV().fit(X, Y)
    assert list(model.rank_[:2]) == [1, 3]
    assert model.alpha_[2] > 30 * model.alpha_[:2].max()
    assert model.n_passes_ == 1
    results = model.cv_results_
    assert (results.best_error[:2] < results.vector_error[:2]).all()
    np.testing.assert_allclose(results.best_error[2], results.baseline_error[2], rtol=0.01)


@pytest.mark.parametrize("shape", [(4, 3), (30, 20)])
@pytest.mark.parametrize("cv", [4, ShuffleSplit(3, random_state=0), TimeSeriesSplit(3)], ids=str)
def test_validation_errors_equal_scikit_learn_s(cv, shape):
    X, y, _ = planted(120, shape)
    model = TensorRidgeCV(["full"], alphas=[30, 0.3], cv=cv).fit(X, y)
    for index, alpha in enumerate([30, 0.3]):
        scores = cross_val_score(
            Ridge(alpha), X.reshape(120, -1), y, cv=cv, scoring="neg_root_mean_squared_error"
        )
        np.testing.assert_allclose(model.cv_results_.error[0, index], -scores)
    np.testing.assert_allclose(
        model.coef_.ravel(), Ridge(model.alpha_).fit(X.reshape(120, -1), y).coef_
    )


def test_the_insensitive_search_equals_separate_fits_in_far_fewer_passes():
    model = TensorSVRCV([1, 2, "full"], Cs=[0.01, 1], epsilon=0.1, cv=3).fit(X, y)
    passes = 0
    for rank in (1, 2, "full"):
        for index, C in enumerate([0.01, 1]):
            for fold, (train, test) in enumerate(KFold(3).split(X)):
                alone = TensorSVR(rank, C=C, epsilon=0.1).fit(X[train], y[train])
                error = np.mean(np.abs(alone.predict(X[test]) - y[test]))
                found = model.cv_results_.error.sel(rank=str(rank), strength=index, fold=fold)
                assert found == pytest.approx(error, rel=0.03)
                passes += alone.n_passes_
    assert model.n_passes_ < passes / 3
    assert model.C_ == 1


@pytest.mark.parametrize("cv", [4, GroupKFold(4)], ids=str)
def test_no_group_is_on_both_sides(cv):
    person = np.array(list("abcdefgh"))[np.arange(120) % 8]
    labelled = xr.DataArray(X, dims=("sample", "a", "b"), coords={"person": ("sample", person)})
    folds = Training.of(labelled, y, None, "person", None).folds(cv)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(120))
    assert not any(set(person[train]) & set(person[test]) for train, test in folds)
    Y = np.c_[y, -y, y**2]
    by_name = TensorRidgeCV([1], cv=cv).fit(labelled, Y, groups="person")
    by_splits = TensorRidgeCV([1], cv=folds).fit(X, Y)
    np.testing.assert_allclose(by_name.cv_results_.error, by_splits.cv_results_.error)


@pytest.mark.parametrize(
    ("shape", "n_groups", "n_folds"),
    [((120, 4), None, 10), ((120, 4), 8, 8), ((10**5, 500), None, 10), ((10**5, 600), None, 5)],
)
def test_the_default_number_of_folds_follows_the_data(shape, n_groups, n_folds):
    groups = n_groups and np.arange(shape[0]) % n_groups
    training = Training.of(np.broadcast_to(0.0, shape), np.zeros(shape[0]), None, groups, None)
    assert training.default_folds() == n_folds


def test_by_default_a_low_rank_must_clearly_beat_full_rank(rng):
    X = rng.normal(size=(40, 8, 8))
    Y = X.reshape(40, -1) @ rng.normal(size=(64, 20))
    default, listed = (TensorRidgeCV(r).fit(X, Y) for r in (None, [1, 2, 3, 4, 6, "full"]))
    assert np.mean(default.rank_ == -1) >= 0.7 > 0.4 >= np.mean(listed.rank_ == -1)


def test_default_folds_are_contiguous():
    default, given = (TensorRidgeCV(["full"], cv=cv).fit(X, y) for cv in (None, KFold(10)))
    xr.testing.assert_identical(default.cv_results_, given.cv_results_)


@pytest.mark.parametrize("estimator", [TensorRidgeCV, TensorSVRCV])
def test_impossible_folds_are_refused(estimator):
    with pytest.raises(ValueError, match="5 folds of n_samples=4"):
        estimator().fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="5 folds of 3 groups"):
        estimator().fit(X, y, groups=np.arange(120) % 3)
    with pytest.raises(ValueError, match="one group on both sides"):
        estimator(cv=list(KFold(3).split(X))).fit(X, y, groups=np.arange(120) % 3)
    with pytest.raises(ValueError, match="'person' is not a coordinate"):
        estimator().fit(X, y, groups="person")


def test_a_target_missing_from_a_whole_fold_is_validated_on_the_others(tmp_path):
    Y = np.c_[y, np.where(np.arange(120) < 40, np.nan, y)]
    model = TensorRidgeCV([2, "full"], cv=KFold(3)).fit(X, Y)
    assert np.isnan(model.cv_results_.error.sel(fold=0, output=1)).all()
    assert model.score(X, Y) > 0.85
    model.save(tmp_path / "model")
    xr.testing.assert_identical(load(tmp_path / "model").cv_results_, model.cv_results_)
