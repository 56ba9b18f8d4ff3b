import array_api_strict
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.utils.estimator_checks import parametrize_with_checks

import tensorflow_free_tl as tftl
from tensorflow_free_tl import SubspaceClassifier
from tensorflow_free_tl.blocks import in_memory


def classes(sizes=(30, 12, 20), cells=(9, 8), span=3):
    """Shuffled samples, each near its class's subspace of dimension `span`."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    bases = rng.normal(size=(len(sizes), span, *cells))
    X = np.einsum("nk,nk...->n...", rng.normal(size=(len(y), span)), bases[y])
    return X + 0.1 * rng.normal(size=X.shape), y


@parametrize_with_checks([SubspaceClassifier(), SubspaceClassifier(rank=2, n_basis=1)])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cells", [(40,), (9, 8), (5, 4, 3)])
def test_residuals_are_those_of_each_class_s_svd(cells):
    X, y = classes(cells=cells)
    model = SubspaceClassifier(rank=cells, n_basis=3).fit(X, y)
    flat = X.reshape(len(X), -1)
    for label in range(3):
        basis = np.linalg.svd(flat[y == label])[2][:3]
        outside = np.sum((flat - flat @ basis.T @ basis) ** 2, axis=1) / np.sum(flat**2, axis=1)
        np.testing.assert_allclose(model.residuals(X)[:, label], outside, atol=1e-10)
    assert model.score(X, y) == 1


def test_bases_have_the_rank_asked_for():
    model = SubspaceClassifier((2, 2), 1).fit(*classes())
    assert np.linalg.matrix_rank(model.bases_).tolist() == [[2]] * 3


@pytest.mark.parametrize("span", [2, 6])
def test_validation_finds_how_many_basis_tensors_are_needed(span):
    X, y = classes((60, 60, 60), (4, 4), span)
    model = SubspaceClassifier().fit(X[:120], y[:120])
    assert span <= model.n_basis_ < 15
    assert model.score(X[120:], y[120:]) > 0.95


def test_blank_samples_and_small_or_blank_classes():
    X, y = classes((30, 1, 2))
    X[y == 2] = 0
    model = SubspaceClassifier(n_basis=3).fit(X, y)
    np.testing.assert_allclose(np.sum(model.bases_**2, axis=(1, 2, 3)), [3, 1, 0])
    np.testing.assert_array_equal(model.residuals(X[y == 2]), 1)
    np.testing.assert_array_equal(model.predict(X), np.where(y == 2, 0, y))


def test_chunks_libraries_and_streaming_do_not_matter(monkeypatch, tmp_path):
    X, y = classes((20, 20, 20))
    expected = SubspaceClassifier().fit(X, y).residuals(X)
    for other in (da.from_array(X, (7, 4, 8)), array_api_strict.asarray(X)):
        np.testing.assert_allclose(SubspaceClassifier().fit(other, y).residuals(other), expected)
    # With this little memory each class is streamed, and none may be given the sums of another.
    monkeypatch.setattr(in_memory, "process_memory", lambda: 150_000)
    with tftl.checkpoint(tmp_path / "checkpoint", data_id="x", interval=0):
        np.testing.assert_allclose(SubspaceClassifier().fit(X, y).residuals(X), expected)


@pytest.mark.parametrize(
    "names", [np.array(["=1+1", "b", "é"]), np.array(["2001", "2002", "2003"], "datetime64[ns]")]
)
def test_labels_land_laziness_and_saving(client, tmp_path, names):
    values, y = classes()
    values[:, 0, 0] = np.nan
    coords = {"image": np.arange(len(y)), "who": ("image", names[y])}
    X = xr.DataArray(values, coords, ("image", "row", "column")).transpose("row", ..., "image")
    model = SubspaceClassifier(n_basis=3, sample_dim="image").fit(X.chunk(image=20), X.who[::-1])
    model.save(tmp_path / "model")
    model = tftl.load(tmp_path / "model")
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        predicted = model.predict(X.chunk(image=20))
    xr.testing.assert_equal(predicted, X.who)
    assert model.score(X, "who") == 1
    assert model.residuals(X).dims == ("image", "class")
    assert model.bases_[..., 0, 0].isnull().all()
    assert "3 classes" in model.plan(X, "who").route


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1] * 4, "one class"),
        (["a", None, "b", "a"], "None"),
        (np.array(["a", 1, 1, 1], object), "mixes"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        SubspaceClassifier().fit(np.ones((4, 3, 2)), y)


def test_defaults_on_usps_digits(data_dir):
    usps = np.load(data_dir / "usps.npz")
    model = SubspaceClassifier().fit(usps["X_train"], usps["y_train"])
    assert model.score(usps["X_test"], usps["y_test"]) >= 0.94
