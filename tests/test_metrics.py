import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.transform import Rotation
from sklearn import metrics as sk

from tensorflow_free_tl import metrics

TRUE, NOISE = np.random.default_rng(0).normal(size=(2, 30, 6))
PREDICTED = TRUE + 0.3 * NOISE
ORACLES = [
    (metrics.mae, sk.mean_absolute_error),
    (metrics.rmse, sk.root_mean_squared_error),
    (metrics.r2, sk.r2_score),
]


def poses(values):
    coords = {"time": np.arange(30), "joint": ["hip", "knee"], "axis": list("xyz")}
    return xr.DataArray(values.reshape(30, 2, 3), coords)


@pytest.mark.parametrize(("ours", "oracle"), ORACLES)
def test_agrees_with_scikit_learn(ours, oracle):
    expected = oracle(TRUE, PREDICTED, multioutput="raw_values")
    np.testing.assert_allclose(ours(TRUE, da.from_array(PREDICTED), per_output=True), expected)
    assert ours(TRUE[:, 0], PREDICTED[:, 0]) == pytest.approx(expected[0])
    pooled = np.sqrt(np.mean(expected**2)) if ours is metrics.rmse else expected.mean()
    assert ours(TRUE, PREDICTED) == pytest.approx(pooled)


@pytest.mark.parametrize(("ours", "oracle"), ORACLES)
def test_missing_targets_are_left_out_and_missing_predictions_are_not(ours, oracle):
    true = TRUE[:, :2].copy()
    true[:7, 0] = true[:, 1] = np.nan
    expected = oracle(TRUE[7:, 0], PREDICTED[7:, 0])
    assert ours(true, PREDICTED[:, :2]) == pytest.approx(expected)
    np.testing.assert_allclose(ours(true, PREDICTED[:, :2], per_output=True), [expected, np.nan])
    assert np.isnan(ours(TRUE[:, 0], true[:, 0]))


def test_labels_are_matched_and_kept():
    shuffled = poses(TRUE).isel(time=slice(None, None, -1), joint=[1, 0]).transpose("axis", ...)
    errors = metrics.mae(shuffled, poses(PREDICTED)[:20], per_output=True)
    assert errors.sel(joint="knee", axis="x") == pytest.approx(0.3 * np.abs(NOISE[:20, 3]).mean())


def test_r2_of_a_constant_target():
    constant = np.full(3, 0.1)
    assert (metrics.r2(constant, constant), metrics.r2(constant, constant + 1)) == (1, 0)


def test_unsigned_integers_do_not_wrap():
    assert metrics.mae(np.uint8([5, 0]), np.uint8([0, 5])) == 5


def test_joint_distance():
    moved = TRUE + np.array([3, 4, 0, 0, 0, 1])
    assert metrics.mean_joint_distance(TRUE, moved) == pytest.approx(3)
    true = poses(TRUE.copy())
    true[:10, 0, 2] = np.nan
    assert metrics.mean_joint_distance(true, poses(moved)) == pytest.approx((20 * 5 + 30) / 50)
    by_joint = metrics.mean_joint_distance(true, poses(moved), per_joint=True)
    assert by_joint.to_series().to_dict() == pytest.approx({"hip": 5, "knee": 1})


def test_pointing_angle_against_rotations():
    true, predicted = 40 * TRUE[:, :3], 40 * PREDICTED[:, :3]
    a, b = (Rotation.from_euler("YXZ", y, degrees=True).apply([0, 0, 1]) for y in (true, predicted))
    expected = np.degrees(np.arccos(np.sum(a * b, axis=1))).mean()
    assert metrics.pointing_angle(true, predicted) == pytest.approx(expected)
    named = [
        xr.DataArray(y[:, [2, 0, 1]], {"angle": ["Roll", "Yaw", "Pitch"]}, ("sample", "angle"))
        for y in (true, predicted)
    ]
    assert metrics.pointing_angle(*named) == pytest.approx(expected)


def test_cumulative_score_counts_an_error_equal_to_the_tolerance():
    true, predicted = [10, 20, 30, 40, np.nan], [10, 25, 24, 60, 0]
    assert metrics.cumulative_score(true, predicted) == 50
    np.testing.assert_array_equal(metrics.cumulative_score(true, predicted, [0, 6]), [25, 75])


@pytest.mark.parametrize(
    ("metric", "true", "predicted", "message"),
    [
        (metrics.mae, TRUE[:, 0], PREDICTED[:, :1], r"shape \(30,\)"),
        (metrics.mae, [np.nan], [1], "all NaN"),
        (metrics.mae, ["a"], [1], "real numbers"),
        (metrics.mae, poses(TRUE)[:5], poses(TRUE), "not in y_true"),
        (metrics.mean_joint_distance, TRUE[:, :4], TRUE[:, :4], "n_joints"),
        (metrics.pointing_angle, poses(TRUE)[:, 0], poses(TRUE)[:, 0], "pan and tilt"),
    ],
)
def test_bad_input(metric, true, predicted, message):
    with pytest.raises(ValueError, match=message):
        metric(true, predicted)
