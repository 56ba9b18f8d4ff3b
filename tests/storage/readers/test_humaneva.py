import numpy as np
import pytest
import scipy.io

from tensorflow_free_tl.storage.readers.humaneva import BONES, read_humaneva
from tests.samples import write_bo


def test_bos_layout(tmp_path, rng):
    write_bo(tmp_path, rng, "S1", "Box", 4)
    arrays = write_bo(tmp_path, rng, "S2", "Jog", 7)
    found = read_humaneva(tmp_path, camera=2).isel(sample=slice(4, None))
    assert found["x"][3, 1, 2, 4] == np.float32(arrays["hog"][3, 270 + 45 + 18 + 4])
    joints = arrays["pose"].reshape(7, 20, 3)
    np.testing.assert_allclose(found["y"], np.delete(joints, 1, axis=1) - joints[:, 1:2])
    assert found["split"].values.tolist() == ["test"] * 3 + ["train"] * 4
    assert set(found["subject"].values + found["action"].values) == {"S2Jog"}
    assert set(np.ravel(BONES)) == set(found["joint"].values)


def test_poppes_layout(tmp_path, rng):
    database = rng.uniform(1, 900, (4, 872))
    database[:, :2] = [[590, 5], [591, 5], [382, 6], [383, 6]]
    scipy.io.savemat(tmp_path / "DB_V4_multicam.mat", {"database": database})
    found = read_humaneva(tmp_path, camera=3)
    third = database[:, 542:812]
    expected = third / np.linalg.norm(third, axis=1, keepdims=True)
    np.testing.assert_allclose(found["x"].values.reshape(4, 270), expected, rtol=1e-5)
    np.testing.assert_allclose(found["y"][:, 0], database[:, 812:815] - database[:, 815:818])
    assert found["sample"].values[1:3].tolist() == ["S1/Walking/591", "S2/Box/382"]
    assert found["split"].values.tolist() == ["test", "train"] * 2


def test_wrong_and_truncated_files_are_named(tmp_path, rng):
    scipy.io.savemat(tmp_path / "other.mat", {"hog": np.ones((3, 270))})
    with pytest.raises(ValueError, match=r"other\.mat should hold hog \(N, 810\)"):
        read_humaneva(tmp_path)
    write_bo(tmp_path / "bo", rng)
    (path,) = (tmp_path / "bo").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"Cannot read .*{path.name}"):
        read_humaneva(path).compute()


def test_the_rendered_set(data_dir):
    found = read_humaneva(data_dir / "humaneva-rendered")
    assert found["y"].shape == (8556, 19, 3)
    np.testing.assert_allclose((found["x"] ** 2).sum(("row", "column", "bin")), 1, rtol=1e-4)
