import numpy as np
import pytest
import scipy.io

from tensorflow_free_tl.storage.readers.arrays import read_arrays


@pytest.fixture
def x(rng):
    return rng.normal(size=(5, 4, 3))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8")])
def test_npz(tmp_path, x, save, layout):
    save(tmp_path / "a.npz", X=layout(x), y=x[:, 0], person=[*"aabbc"])
    found = read_arrays(tmp_path / "a.npz", groups=["person"])
    np.testing.assert_array_equal(found["x"], x)
    np.testing.assert_array_equal(found["y"], x[:, 0])
    assert found["person"].values.tolist() == [*"aabbc"]


def test_npy_files_side_by_side_or_end_to_end(tmp_path, x):
    for folder, arrays in {
        "pair": {"x": x, "y": x[:, 0, 0]},
        "parts": {"p10": x[3:], "p9": x[:3]},
    }.items():
        (tmp_path / folder).mkdir()
        for name, values in arrays.items():
            np.save(tmp_path / folder / name, values)
    for found in (read_arrays(tmp_path / "pair"), read_arrays(tmp_path / "pair/x.npy", y="y.npy")):
        assert found["x"].chunks
        np.testing.assert_array_equal(found["y"], x[:, 0, 0])
    np.testing.assert_array_equal(read_arrays(tmp_path / "parts")["x"], x)


def test_matlab_arrays_with_the_samples_last(tmp_path, x):
    names = np.array(["cat", "horse", "cat", "dog", "dog"], dtype=object)
    scipy.io.savemat(
        tmp_path / "a.mat", {"T": x.transpose(1, 2, 0), "y": x[:, 0, 0], "names": names}
    )
    found = read_arrays(tmp_path / "a.mat", x="T", groups=["names"], sample_axis=-1)
    np.testing.assert_array_equal(found["x"], x)
    np.testing.assert_array_equal(found["y"], x[:, 0, 0])
    assert found["names"].values.tolist() == names.tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones((3, 2)), "b": np.ones((3, 2))}, "no array 'x'; set x to one of"),
        ({"x": np.ones((3, 2)), "y": np.ones(4)}, r"shape \(4,\), but there are 3 samples"),
        ({"x": np.ones((3, 2)), "y": np.ones((2, 3))}, "set sample_axis"),
        ({"x": np.ones(3)}, "and another axis"),
        ({"x": np.ones((3, 2), complex)}, "complex128"),
        ({"x": np.array([[{}, {}]])}, "without pickling"),
    ],
)
def test_unusable_arrays_are_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_arrays(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat"])
def test_a_truncated_file_is_named(tmp_path, x, name):
    np.save(tmp_path / "a.npy", x)
    np.savez(tmp_path / "a.npz", x=x)
    scipy.io.savemat(tmp_path / "a.mat", {"x": x})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        read_arrays(tmp_path / name).compute()


def test_a_flipped_bit_in_an_npz_is_found(tmp_path, rng):
    np.savez(tmp_path / "a.npz", x=rng.random((100, 100)))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[50_000] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(ValueError, match="CRC"):
        read_arrays(tmp_path / "a.npz")
