import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import local_binary_pattern
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tensorflow_free_tl.features import LogGabor, LogGaborLBP, NormalisedIntensity, SilhouetteHOG
from tensorflow_free_tl.features.lbp import binary_patterns
from tests.samples import noise

pytestmark = pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern` to floating")
FEATURES = [NormalisedIntensity(), LogGabor(), LogGaborLBP(sqrt=True), SilhouetteHOG()]


def skimage_patterns(image):
    return local_binary_pattern(image, 8, 1, "nri_uniform").astype(int)


def grating(wavelength, degrees, size=96):
    rows, columns = np.mgrid[:size, :size]
    along = columns * np.cos(np.radians(degrees)) - rows * np.sin(np.radians(degrees))
    return 100 + 40 * np.cos(2 * np.pi * along / wavelength)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 1000))
def test_patterns_equal_scikit_images(rows, columns, seed):
    maps = np.random.default_rng(seed).random((2, rows, columns, 3))
    found = binary_patterns(maps)
    for n, m in np.ndindex(2, 3):
        np.testing.assert_array_equal(found[n, :, :, m], skimage_patterns(maps[n, :, :, m]))


def test_histograms_equal_a_loop_over_scikit_image(rng):
    images = noise(rng, 5, 32, 32)
    magnitudes, found = LogGabor().transform(images), LogGaborLBP().transform(images)
    assert found.shape == (5, 944, 4, 8)
    expected = np.empty_like(found)
    for n, scale, orientation in np.ndindex(5, 4, 8):
        codes = skimage_patterns(magnitudes[n, :, :, scale, orientation])
        regions = codes.reshape(4, 8, 4, 8).swapaxes(1, 2).reshape(16, 64)
        counts = np.concatenate([np.bincount(region, minlength=59) for region in regions])
        expected[n, :, scale, orientation] = counts / 64
    # A near tie can fall either way in single precision.
    assert np.count_nonzero(found != expected) <= 4
    np.testing.assert_allclose(LogGaborLBP(sqrt=True).transform(images) ** 2, found, rtol=1e-6)


def test_uneven_regions_each_sum_to_one(rng):
    found = LogGaborLBP(2, 3, grid=(3, 4)).transform(noise(rng, 2, 40, 30))
    np.testing.assert_allclose(found.reshape(2, 12, 59, 2, 3).sum(axis=2), 1, rtol=1e-5)


@pytest.mark.parametrize(("scale", "orientation"), [(0, 0), (1, 2), (2, 5), (3, 4)])
def test_a_grating_excites_its_own_filter_with_half_its_amplitude(scale, orientation):
    image = grating(3 * 1.7**scale, 22.5 * orientation)
    middle = LogGabor().transform(image[None])[0, 40:56, 40:56]
    strongest = np.unravel_index(middle.mean(axis=(0, 1)).argmax(), (4, 8))
    assert strongest == (scale, orientation)
    np.testing.assert_allclose(middle[..., scale, orientation], 20, rtol=0.02)


@pytest.mark.parametrize("shape", [(32, 32), (13, 20), (1, 7)])
def test_magnitudes_equal_an_fft_of_the_mirrored_image(shape, rng):
    image = noise(rng, *shape)
    spectrum = np.fft.fft2(np.pad(image, [(0, size) for size in shape], "symmetric"))
    frequency = np.fft.fftfreq(2 * shape[1]) - 1j * np.fft.fftfreq(2 * shape[0])[:, None]
    radius = np.abs(frequency) + 1e-30
    found = LogGabor().transform(image[None])[0]
    for scale, orientation in np.ndindex(4, 8):
        radial = np.exp(-(np.log(radius * 3 * 1.7**scale) ** 2) / (2 * np.log(0.65) ** 2))
        turn = np.angle(frequency * np.exp(-1j * np.pi * orientation / 8))
        angular = np.exp(-(turn**2) / (2 * (np.pi / 8 / 0.8) ** 2))
        response = np.fft.ifft2(spectrum * radial * angular / (1 + (radius / 0.45) ** 30))
        expected = np.abs(response[: shape[0], : shape[1]])
        np.testing.assert_allclose(found[..., scale, orientation], expected, atol=1e-3)


def test_filters_ignore_brightness_and_do_not_wrap_around(rng):
    images = noise(rng, 2, 20, 24).astype(np.float32)
    bank = LogGabor()
    np.testing.assert_allclose(bank.transform(images + 1000), bank.transform(images), atol=1e-3)
    step = np.zeros((1, 32, 64))
    step[..., 32:] = 1
    finest = bank.transform(step)[0, 16, :, 0, 0]
    assert finest[0] < 0.02 * finest[32]


def test_intensity_has_zero_mean_and_unit_variance(rng):
    images = noise(rng, 4, 6, 5)
    images[2] = 7
    found = NormalisedIntensity().transform(images)
    np.testing.assert_allclose(found[0], (images[0] - images[0].mean()) / images[0].std(), 1e-5)
    assert not found[2].any()


@pytest.mark.parametrize("feature", FEATURES, ids=repr)
def test_every_kind_of_array_gives_the_same_features(feature, rng):
    images = noise(rng, 7, 16, 16)
    expected = clone(feature).fit_transform(images.astype(np.float64))
    reads = []
    lazy = da.from_array(images, (3, 9, 16)).map_blocks(
        lambda block: reads.append(1) or block, meta=images[:0]
    )
    labelled = xr.DataArray(lazy, {"person": ("face", [*"abcdefg"])}, ("face", "row", "column"))
    found = feature.transform(labelled.transpose("column", "face", "row"))
    assert not reads
    assert found.dims[0] == "face"
    assert found["person"].values.tolist() == [*"abcdefg"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(feature.transform(lazy).compute(), expected, atol=1e-5)


def test_large_features_come_in_small_chunks():
    lazy = LogGaborLBP().transform(da.zeros((20_000, 32, 32), dtype=np.uint8, chunks=-1))
    assert lazy.blocks[0].nbytes <= 2**24


def test_colour_is_filtered_as_its_luminance(rng):
    images = noise(rng, 2, 12, 12, 3)
    expected = LogGabor().transform(images @ [0.299, 0.587, 0.114])
    np.testing.assert_allclose(LogGabor().transform(images), expected, atol=1e-3)


def test_features_work_in_a_pipeline(rng):
    angles = rng.uniform(20, 70, 40)
    images = np.stack([grating(5, angle, 16) for angle in angles])
    flatten = FunctionTransformer(lambda x: x.reshape(len(x), -1))
    model = make_pipeline(LogGabor(2, 4), flatten, Ridge()).fit(images[:30], angles[:30])
    assert model.score(images[30:], angles[30:]) > 0.95


@pytest.mark.parametrize(
    ("feature", "images", "message"),
    [
        (LogGabor(), np.zeros((8, 8)), r"not \(8, 8\)"),
        (LogGabor(), np.zeros((2, 8, 8), complex), "complex"),
        (LogGabor(), np.pad([[[np.nan]]], 2), r"Image 2 holds NaN or infinity at pixel \(2, 2\)"),
        (LogGabor(n_scales=0), np.zeros((1, 8, 8)), "n_scales"),
        (LogGaborLBP(grid=(9, 2)), np.zeros((1, 8, 8)), "rows of grid .* 1 to 8"),
    ],
)
def test_bad_input_is_named(feature, images, message):
    with pytest.raises(ValueError, match=message):
        feature.transform(images)


def test_huge_images_are_refused_before_any_work():
    with pytest.raises(MemoryError, match="Set size"):
        LogGabor().transform(da.zeros((5, 4000, 3000)))
