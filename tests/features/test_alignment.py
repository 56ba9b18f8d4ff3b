import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import Delaunay
from skimage.transform import PiecewiseAffineTransform, warp

from tensorflow_free_tl.features import FaceAligner
from tensorflow_free_tl.storage.readers.faces import read_landmarks


def texture(x, y):
    return 128 + 60 * np.sin(x / 9) + 60 * np.cos(y / 7)


def painted(template, landmarks, shape):
    """Carry `texture` from the template onto the landmarks, one triangle at a time."""
    image, cover = np.full(shape, np.nan), np.zeros(shape, int)
    for corners in Delaunay(template).simplices:
        triangle = landmarks[corners]
        low = np.floor(triangle.min(axis=0)).astype(int).clip(0)
        high = np.minimum(triangle.max(axis=0).astype(int) + 1, shape[::-1])
        rows, columns = (axis.ravel() for axis in np.mgrid[low[1] : high[1], low[0] : high[0]])
        shares = np.linalg.lstsq(
            np.vstack([triangle.T, np.ones(3)]), np.stack([columns, rows, np.ones_like(rows)])
        )[0]
        inside = (shares >= 0).all(axis=0)
        image[rows[inside], columns[inside]] = texture(*template[corners].T @ shares[:, inside])
        cover[rows[inside], columns[inside]] += 1
    # Where the mesh folds over itself, no image could show both layers.
    return np.where(cover == 1, image, np.nan)


def test_warp_equals_scikit_images(rng):
    template = np.vstack([[[1, 1], [38, 1], [1, 30], [38, 30]], rng.uniform(4, 28, (12, 2))])
    landmarks = template + rng.normal(0, 0.7, (3, 16, 2)) + 5
    images = ndimage.gaussian_filter(rng.random((3, 45, 50)), (0, 1, 1))
    aligner = FaceAligner((32, 40), template)
    found = aligner.fit_transform(da.from_array(images, (2, -1, -1)), landmarks=landmarks).compute()
    for image, points, ours in zip(images, landmarks, found, strict=True):
        mapping = PiecewiseAffineTransform.from_estimate(template, points)
        theirs = warp(image, mapping, output_shape=(32, 40), order=1)
        np.testing.assert_allclose(ours[2:30, 2:38], theirs[2:30, 2:38], atol=1e-5)
        assert not ours[0].any()


def test_the_template_of_moved_copies_is_their_common_shape(rng):
    shape = rng.normal(size=10) + 1j * rng.normal(size=10)
    copies = np.array([3 * np.exp(0.3j), 40 * np.exp(-0.3j)])[:, None] * shape + [[5], [70j]]
    aligner = FaceAligner((20, 30)).fit(None, landmarks=np.dstack([copies.real, copies.imag]))
    expected = np.stack([shape.real, shape.imag], axis=1)
    expected = (expected - expected.min(axis=0)) / np.ptp(expected, axis=0) * (30, 20) - 0.5
    np.testing.assert_allclose(aligner.template_, expected, atol=1e-9)


def test_shrinking_does_not_alias():
    corners = np.array([[-0.5, -0.5], [7.5, -0.5], [-0.5, 7.5], [7.5, 7.5]])
    stripes = np.tile([0.0, 0, 0, 240, 0, 0, 0, 0], (64, 8))
    found = FaceAligner((8, 8), corners).fit(None).align(stripes, (corners + 0.5) * 8 - 0.5)
    np.testing.assert_allclose(found, 30, atol=1e-3)


def test_all_real_landmarks_parse_and_faces_warped_to_them_come_back(data_dir):
    paths = sorted((data_dir / "fgnet-landmarks").glob("*.pts"))
    landmarks = np.stack([read_landmarks(path) for path in paths])
    assert landmarks.shape == (1002, 68, 2)
    aligner = FaceAligner((64, 64)).fit(None, landmarks=landmarks)
    expected = texture(*np.mgrid[:64, :64][::-1])
    for points in landmarks[::25]:
        image = painted(aligner.template_, points, tuple(points.max(axis=0).astype(int)[::-1] + 3))
        # The pixels that are wholly inside the mesh.
        whole = aligner.align(np.ones_like(image), points) > 0.999
        errors = np.abs(aligner.align(image, points) - expected)[whole]
        assert np.isfinite(errors).sum() > 1500
        assert np.nanmean(errors) < 0.5


@pytest.mark.parametrize(
    ("landmarks", "message"),
    [
        (np.ones((2, 5, 2)), "sample 0 are not finite, or coincide"),
        (np.ones((2, 5)), r"not \(2, 5\)"),
        (np.arange(20.0).reshape(2, 5, 2), "one line"),
        (np.random.default_rng(0).random((3, 5, 2)), r"must have shape \(2, 5, 2\)"),
    ],
)
def test_bad_landmarks_are_named(landmarks, message):
    with pytest.raises(ValueError, match=message):
        FaceAligner().fit_transform(np.zeros((2, 9, 9)), landmarks=landmarks)
