import io

import numpy as np
import pytest
import xarray as xr

from tensorflow_free_tl import MPCA, SubspaceClassifier, TensorRidge, TensorRidgeCV, Tucker, plots

# Read as mathtext, the first would not even parse; a legend would drop the second.
NAMES = [r"$\nonsense{$", "_hidden"]
SHAPES = [(7,), (5, 4), (3, 2, 2, 1, 2)]


def drawn(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return figure


def shown(panel):
    """Return the values in a panel, sorted."""
    values = (
        panel.images[0].get_array().compressed() if panel.images else panel.lines[0].get_ydata()
    )
    return np.sort(values)


@pytest.mark.parametrize("shape", SHAPES)
def test_weights_and_components_show_the_model_s_values(rng, shape):
    X = rng.normal(size=(80, *shape))
    model = TensorRidge(1, alpha=1.0).fit(X, X.reshape(80, -1)[:, :2])
    expected = np.sort(model.coef_[1].ravel())
    np.testing.assert_allclose(shown(drawn(plots.weights(model, 1)).axes[0]), expected)
    if model.factors_ is not None:
        np.testing.assert_allclose(shown(plots.components(model, 1).axes[1]), expected, atol=1e-12)


def test_labelled_search_keeps_names_as_text(rng):
    X = xr.DataArray(rng.normal(size=(60, 4, 3)), dims=("time", NAMES[0], "lon"))
    y = xr.DataArray(X.values[:, 0, :2], {"station": NAMES}, ("time", "station"))
    model = TensorRidgeCV(ranks=[1], alphas=[0.1, 10], cv=2).fit(X, y)
    assert drawn(plots.weights(model, "_hidden")).axes[0].get_title() == "_hidden"
    assert len(drawn(plots.convergence(model)).axes[0].get_legend().get_texts()) == 2
    line = drawn(plots.search(model)).axes[1].lines[0]
    np.testing.assert_allclose(line.get_ydata(), model.cv_results_.mean_error[0, :, 1])
    with pytest.raises(ValueError, match=r"no output .*'elsewhere'"):
        plots.weights(model, "elsewhere")


@pytest.mark.parametrize("latitudes", [np.arange(-9, 10, 2), np.linspace(4.444, -5, 10)])
def test_a_map_has_north_up_and_round_ticks_in_their_true_places(rng, latitudes):
    coords = {"lat": latitudes, "lon": np.arange(54, dtype="f4") * 20 / 3}
    X = xr.DataArray(rng.normal(size=(30, 10, 54)), coords, ("time", "lat", "lon"))
    figure = drawn(plots.weights(TensorRidge(1, alpha=1.0).fit(X, X.values[:, 0, 0])))
    panel = figure.axes[0]
    assert figure.get_figwidth() > 3 * figure.get_figheight()
    assert panel.yaxis_inverted() == (latitudes[0] > latitudes[-1])
    for axis, labels in ((panel.xaxis, coords["lon"]), (panel.yaxis, latitudes)):
        written = [int(label.get_text()) for label in axis.get_ticklabels()]
        assert len(written) >= 3
        true = labels[0] + axis.get_ticklocs() * (labels[1] - labels[0])
        np.testing.assert_allclose(written, true, atol=1e-3)


def test_the_tick_at_zero_reads_zero(rng):
    X = xr.DataArray(
        rng.normal(size=(30, 9)), {"depth": np.linspace(-0.25, 0.2, 9)}, ("n", "depth")
    )
    panel = plots.weights(TensorRidge(1, alpha=1.0).fit(X, X.values[:, 0])).axes[0]
    assert [label.get_text() for label in panel.get_xticklabels()] == [
        "-0.2",
        "-0.1",
        "0",
        "0.1",
        "0.2",
    ]


def test_an_output_is_found_under_the_name_that_coef_gives_its_dimension(rng):
    X = xr.DataArray(rng.normal(size=(30, 3, 2)), {"lat": [10, 20, 30]}, ("time", "lat", "lon"))
    model = TensorRidge(1, alpha=1.0).fit(X, X.isel(lon=0))
    expected = np.sort(model.coef_.sel(lat_output=20).values.ravel())
    for dim in ("lat", "lat_output"):
        np.testing.assert_allclose(shown(plots.weights(model, {dim: 20}).axes[0]), expected)
    with pytest.raises(ValueError, match="such as 10; 20; 30"):
        plots.weights(model, {"lat": 15})


@pytest.mark.parametrize("shape", SHAPES)
def test_a_training_sample_matches_itself(rng, shape):
    X = rng.normal(size=(4, *shape))
    model = SubspaceClassifier(shape, 2).fit(X, NAMES * 2)
    figure = drawn(plots.match(model, X[1]))
    np.testing.assert_allclose(shown(figure.axes[1]), np.sort(X[1].ravel()))
    assert figure.axes[1].get_title().endswith("_hidden")
    assert len(plots.basis_images(model).axes) == 4


def test_singular_values(rng):
    X = rng.normal(size=(9, 6, 5))
    (panel,) = drawn(plots.singular_values(Tucker((None, 3, None)).fit(X))).axes
    expected = np.linalg.svd(X.transpose(1, 0, 2).reshape(6, -1), compute_uv=False)[:3]
    np.testing.assert_allclose(panel.lines[0].get_ydata(), expected)
    named = MPCA(2).fit(xr.DataArray(np.zeros((9, 6, 5)), dims=("time", *NAMES)))
    assert len(drawn(plots.singular_values(named)).axes) == 2


def test_plots_of_errors(rng):
    true = xr.DataArray(rng.normal(size=(2, 2, 3)), {"joint": NAMES}, ("sample", "joint", "axis"))
    predicted = true + np.array([[3, 4, 0], [0, 0, 1]])
    bars = drawn(plots.joint_errors(true, predicted)).axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx([5, 1])
    figure = drawn(plots.skeletons(true, predicted, [NAMES, ("absent", NAMES[0])]))
    (bone,) = figure.axes[0].collections[1].get_segments()
    np.testing.assert_allclose(bone, predicted[0, :, ::2])
    curve = drawn(plots.cumulative_scores({NAMES[0]: (true, predicted)})).axes[0].lines[0]
    assert np.interp(2, *curve.get_data()) == pytest.approx(100 * 4 / 6)
    points = drawn(plots.predictions(true[:, 0, 0], predicted[:, 0, 0])).axes[0].lines[0]
    np.testing.assert_allclose(points.get_ydata() - points.get_xdata(), 3)


@pytest.mark.parametrize("plot", ["weights", "components", "convergence", "search", "basis_images"])
def test_a_model_of_the_wrong_kind_is_refused(plot):
    with pytest.raises(ValueError, match="This Tucker has no"):
        getattr(plots, plot)(Tucker(1).fit(np.ones((2, 2))))
