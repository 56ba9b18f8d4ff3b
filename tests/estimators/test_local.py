import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from tensorflow_free_tl import LocalRegressor, TensorRidge, TensorRidgeCV, TensorSVR, load
from tensorflow_free_tl.estimators.forest import Forest
from tests.problems import planted


def three_regimes(n=900):
    X = planted(n, (4, 3))[0]
    regime = np.arange(n) % 3
    signals = np.stack([planted(n, (4, 3), 1, seed=seed)[2].ravel() for seed in range(3)])
    X[:, 0, 0] += 12 * regime
    signals[:, 0] = 0
    return X, np.sum(X.reshape(n, -1) * signals[regime], axis=1) + 20.0 * regime**2


X, y = three_regimes()


@pytest.mark.parametrize(
    "regressor", [TensorRidge(2), TensorSVR(2), TensorRidgeCV([2], cv=3)], ids=str
)
def test_local_models_fit_what_one_cannot(regressor):
    model = LocalRegressor(regressor, 3).fit(X[:600], y[:600])
    assert np.median(np.abs(model.predict(X[600:]) - y[600:])) < 0.1
    assert np.median(np.abs(TensorRidge(2).fit(X[:600], y[:600]).predict(X[600:]) - y[600:])) > 2


def test_each_cluster_s_model_is_its_fit_alone_and_they_share_one_read():
    model = LocalRegressor(TensorRidge(2), 3).fit(X, y)
    assert model.n_passes_ == 2
    nearest = np.abs(y[:, None] - model.cluster_centers_).argmin(axis=1)
    for cluster, regressor in enumerate(model.regressors_):
        alone = TensorRidge(2).fit(X[nearest == cluster], y[nearest == cluster])
        np.testing.assert_allclose(regressor.coef_, alone.coef_, atol=1e-8)


def test_the_number_of_clusters_is_chosen_by_validation():
    assert LocalRegressor(TensorRidge(2), [1, 3, 12], cv=2).fit(X, y).n_clusters_ == 3


def test_small_and_empty_clusters_are_dissolved():
    spiked = np.where(np.arange(45) == 0, 500, np.arange(45) % 2)
    model = LocalRegressor(TensorRidgeCV([1]), 40).fit(X[:45], spiked)
    assert model.n_clusters_ == 2
    assert np.abs(model.predict(X[45:90])).max() < 500


def test_a_cluster_without_any_value_of_an_output_predicts_its_mean():
    Y = np.c_[y, np.where(y > 50, np.nan, 4.0)]
    np.testing.assert_allclose(LocalRegressor(n_clusters=3).fit(X, Y).predict(X)[:, 1], 4)


def test_workers_give_the_same_labelled_lazy_model(client, tmp_path):
    lazy = xr.DataArray(da.from_array(X, (100, 2, 3)), dims=("time", "a", "b"))
    LocalRegressor(n_clusters=3).fit(lazy, y).save(tmp_path / "model")
    predicted = load(tmp_path / "model").predict(lazy.transpose("b", "time", "a"))
    assert predicted.chunks
    assert predicted.dims == ("time",)
    np.testing.assert_allclose(predicted, LocalRegressor(n_clusters=3).fit(X, y).predict(X))


def test_any_classifier_routes_but_only_some_save(tmp_path):
    model = LocalRegressor(n_clusters=3, classifier=KNeighborsClassifier()).fit(X, y)
    assert model.score(X, y) > 0.99
    with pytest.raises(ValueError, match="KNeighborsClassifier cannot be saved without pickle"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_forest_arrays_predict_like_scikit_learn_and_are_checked(rng):
    table, labels = rng.normal(size=(300, 6)).astype("float32"), rng.integers(4, size=300) * 2
    fitted = RandomForestClassifier(11, min_samples_leaf=3, random_state=0).fit(table, labels)
    forest, new = Forest.of(fitted.estimators_, fitted.classes_), table[::-1] * np.float32(0.9)
    np.testing.assert_array_equal(forest.predict(new), fitted.predict(new))
    forest.check(6)
    forest.children[1] = 0
    with pytest.raises(ValueError, match="damaged"):
        forest.check(6)
