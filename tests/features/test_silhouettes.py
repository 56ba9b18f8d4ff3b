import math

import numpy as np
import pytest

from tensorflow_free_tl.features import BackgroundSubtraction, SilhouetteHOG


def literal_hog(crop):
    rows, columns = crop.shape
    padded, votes = np.pad(crop.astype(float), 1), np.zeros((6, 5, 9))
    for row, column in np.ndindex(rows, columns):
        gx = padded[row + 1, column + 2] - padded[row + 1, column]
        gy = padded[row + 2, column + 1] - padded[row, column + 1]
        degrees = math.degrees(math.atan(gx / gy)) if gy else -90
        bin_ = 0 if degrees >= 70 else 1 + int((degrees + 90) // 20)
        votes[6 * row // rows, 5 * column // columns, bin_] += math.hypot(gx, gy)
    return votes / np.linalg.norm(votes)


@pytest.fixture
def scene(rng):
    background = rng.integers(10, 60, (50, 40), dtype=np.uint8)
    figure = np.zeros_like(background)
    figure[8:39, 11:28] = rng.integers(120, 256, (31, 17))
    figure[8:15, 11:16] = 0
    noisy = background + rng.integers(0, 8, background.shape, dtype=np.uint8)
    frame = np.where(figure > 0, figure, noisy)
    frame[47, 2] = 255
    return background, figure, frame


def test_subtraction_keeps_the_figure_and_drops_noise_and_specks(scene):
    background, figure, frame = scene
    found = BackgroundSubtraction(background).transform(frame[None])
    assert found.dtype == np.uint8
    np.testing.assert_array_equal(found[0], figure)


@pytest.mark.parametrize("rescale", [lambda a: a / 255, lambda a: a.astype(np.uint16) * 257])
def test_the_default_threshold_follows_the_pixel_type(scene, rescale):
    background, figure, frame = map(rescale, scene)
    found = BackgroundSubtraction(background).transform(frame[None])
    np.testing.assert_allclose(found[0], figure, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_integer_frames_set_the_threshold_when_the_background_is_dark_floats(scene, dtype, scale):
    background, figure, frame = (array.astype(dtype) * scale for array in scene)
    noisy = np.where(figure > 0, figure, frame - background)
    found = BackgroundSubtraction(np.zeros(background.shape)).transform(noisy[None])
    np.testing.assert_array_equal(found[0], figure)


def test_a_large_detached_part_and_a_change_in_one_channel_count():
    frame = np.zeros((1, 20, 20, 3), np.uint8)
    frame[0, 2:10, 2:10, 2] = frame[0, 14:17, 14:17, 0] = 200
    found = BackgroundSubtraction(np.zeros((20, 20, 3), np.uint8)).transform(frame)
    np.testing.assert_array_equal(found, frame)


def test_hog_equals_a_literal_loop_wherever_the_figure_stands(scene):
    background, figure, frame = scene
    expected = literal_hog(figure[8:39, 11:28])
    np.testing.assert_allclose(SilhouetteHOG(background).transform([frame])[0], expected, atol=1e-6)
    moved = np.roll(figure, (5, -9), axis=(0, 1))
    np.testing.assert_allclose(SilhouetteHOG().transform([moved])[0], expected, atol=1e-6)


@pytest.mark.parametrize(("degrees", "expected"), [(80, 0), (-80, 1), (0, 5), (45, 7), (-45, 3)])
def test_a_ramp_votes_in_the_bin_of_its_angle(degrees, expected):
    rows, columns = np.mgrid[:36, :30]
    ramp = 100 + columns * np.sin(np.radians(degrees)) + rows * np.cos(np.radians(degrees))
    inner_cell = SilhouetteHOG().transform([ramp])[0, 2, 2]
    assert np.flatnonzero(inner_cell).tolist() == [expected]


def test_an_empty_frame_gives_zeros_and_a_warning(scene, caplog):
    background, _, frame = scene
    found = SilhouetteHOG(background).transform([frame, background])
    assert found[0].any()
    assert not found[1].any()
    assert "first in number 1" in caplog.text


def test_a_background_of_another_size_is_refused(scene):
    with pytest.raises(ValueError, match=r"background has shape \(5, 5\)"):
        SilhouetteHOG(np.zeros((5, 5))).transform([scene[2]])
