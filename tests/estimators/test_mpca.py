import array_api_strict
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from tensorly.decomposition import partial_tucker

import tensorflow_free_tl as tftl
from tensorflow_free_tl import MPCA


def samples(*shape):
    """Noise whose variance falls along each mode, in turned coordinates."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    for mode, size in enumerate(shape[1:], 1):
        turn = np.linalg.qr(rng.normal(size=(size, min(size, 30))))[0]
        mix = turn * 0.75 ** np.arange(turn.shape[1])
        X = np.moveaxis(np.moveaxis(X, mode, -1)[..., : turn.shape[1]] @ mix.T, -1, mode)
    return X + 5


@parametrize_with_checks([MPCA(), MPCA(rank=2)])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "shape", [(80, 12), (40, 1500), (1200, 1100)], ids=["gram", "wide", "sketch"]
)
def test_one_mode_is_pca(shape):
    X = samples(*shape)
    ours, theirs = MPCA().fit(X), PCA(0.97).fit(X)
    np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    np.testing.assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-7)


def test_keeps_as_much_as_tensorly_s_hooi():
    X = samples(40, 9, 8, 5)
    centred = X - X.mean(axis=0)
    (core, _), _ = partial_tucker(centred, (3, 2, 2), modes=[1, 2, 3], tol=1e-10)
    kept = MPCA((3, 2, 2)).fit(X).explained_variance_ratio_.sum()
    assert kept == pytest.approx(np.sum(core**2) / np.sum(centred**2), rel=1e-4)


@pytest.mark.parametrize("share", [0.6, 0.97, 1])
def test_explained_variance_is_the_total_that_is_kept(share):
    X = samples(200, 14, 12)
    model = MPCA(explained_variance=share).fit(X)
    lost = np.sum((X - model.inverse_transform(model.transform(X))) ** 2) / X.var(0).sum() / len(X)
    assert 1 - lost == pytest.approx(model.explained_variance_ratio_.sum())
    assert 1 - lost >= share - 1e-12
    assert MPCA([r - 1 for r in model.rank_]).fit(X).explained_variance_ratio_.sum() < share


def test_chunks_libraries_and_offsets_do_not_matter(client):
    X = samples(60, 9, 8)
    expected = MPCA().fit_transform(X)
    for other in (X, da.from_array(X, (17, 4, 5)), array_api_strict.asarray(X)):
        np.testing.assert_allclose(MPCA().fit(other).transform(other), expected, atol=1e-9)
    np.testing.assert_allclose(
        MPCA().fit_transform((X + 290).astype("float32")), expected, atol=2e-3
    )


def test_labels_land_laziness_and_saving(tmp_path):
    coords = {"time": np.arange(30), "lat": np.arange(9.0), "lon": np.arange(8.0)}
    X = xr.DataArray(samples(30, 9, 8), coords)
    X[:, 0, :2] = np.nan
    MPCA({"lat": 9}, sample_dim="time").fit(X.transpose("lat", ...)).save(tmp_path / "model")
    model = tftl.load(tmp_path / "model")
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        features = model.transform(X[:, ::-1].transpose().chunk(time=7))
        restored = model.inverse_transform(features)
    assert features.dims == ("time", "lat_component", "lon")
    xr.testing.assert_allclose(restored, X)
    X[3, 4, 5] = np.nan
    for refuse in (model.transform, MPCA().fit):
        with pytest.raises(ValueError, match=r"sample 3 at cell \(4, 5\)"):
            refuse(X)


def test_pipelines_with_tensor_and_vector_regressors():
    X = samples(200, 9, 8)
    y = X[:, 0].sum(axis=1)
    for steps in [(MPCA(), tftl.TensorRidge(rank=2)), (MPCA(flatten=True), Ridge(1e-3))]:
        assert make_pipeline(*steps).fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.8


def test_constant_samples_and_conflicting_settings():
    assert not MPCA().fit_transform(np.ones((5, 4, 3))).any()
    assert "passes" in str(MPCA().plan(np.ones((5, 4, 3))))
    with pytest.raises(ValueError, match="not both"):
        MPCA(2, explained_variance=0.9).fit(np.ones((5, 4, 3)))
