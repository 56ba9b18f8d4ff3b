import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor

from tensorflow_free_tl.flows.preprocessing import FeatureSettings, add_features
from tensorflow_free_tl.flows.sources import open_source
from tensorflow_free_tl.flows.synthetic import render_figure


def test_the_figure_is_labelled_rigid_and_repeatable(tmp_path):
    first, again, other = (
        open_source(render_figure(tmp_path / name, 12, seed)).compute()
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert first.equals(again)
    assert not first["x"].equals(other["x"])
    assert set(first["subject"].values) == {"synthetic"}
    assert first["y"].shape == (12, 19, 3)
    forearm = first["y"].sel(joint="lowerLArmDistal") - first["y"].sel(joint="lowerLArmProximal")
    np.testing.assert_allclose(np.linalg.norm(forearm, axis=1), 290, atol=0.3)


def test_the_pose_can_be_learnt_and_better_so_locally(tmp_path):
    data = add_features(open_source(render_figure(tmp_path, 900)), FeatureSettings(kind="hog"))
    x, y = (data[name].values.reshape(900, -1) for name in "xy")
    train = data["split"].values == "train"
    linear, local = (
        np.abs(model.fit(x[train], y[train]).predict(x[~train]) - y[~train]).mean()
        for model in (RidgeCV([0.01, 0.1, 1]), KNeighborsRegressor(2))
    )
    assert local < linear < 0.6 * np.abs(y[train].mean(axis=0) - y[~train]).mean()
