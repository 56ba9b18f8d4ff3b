import numpy as np
import pytest

from tensorflow_free_tl.storage.readers.images import read_images, read_labelled_images
from tensorflow_free_tl.storage.readers.labels import Columns, read_labels
from tensorflow_free_tl.storage.readers.pictures import Look
from tensorflow_free_tl.storage.readers.videos import open_video
from tests.samples import noise, write_video

av = pytest.importorskip("av")


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("b.avi", "libx264"), ("a.mpg", "mpeg2video")],
)
def test_frames_in_any_order_equal_a_straight_decode(tmp_path, rng, name, codec):
    scene = noise(rng, 32, 32)
    frames = np.stack([np.roll(scene, n, axis=1) // 2 + n for n in range(60)])
    write_video(tmp_path / name, frames, codec, "yuv420p", {"g": "12", "bf": "2"})
    with av.open(str(tmp_path / name)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    video = open_video(tmp_path / name)
    assert video.n_frames == 60
    numbers = [59, 3, 3, 40, *range(38, 0, -1), 0, 1, 2]
    np.testing.assert_array_equal(list(video.images(numbers)), [expected[n] for n in numbers])


def test_a_video_longer_than_a_chunk_is_read_whole(tmp_path, rng):
    frames = noise(rng, 300, 8, 8)
    write_video(tmp_path / "a.mkv", frames)
    found = read_images(tmp_path / "a.mkv", Look())
    assert found["x"].data.npartitions > 1
    assert found["sample"].values[-1] == "a.mkv:299"
    np.testing.assert_array_equal(found["x"], frames)


def test_a_table_picks_frames(tmp_path, rng):
    frames = noise(rng, 3, 8, 8)
    write_video(tmp_path / "a.avi", frames)

    def read(text):
        (tmp_path / "t.csv").write_text(text)
        labels = read_labels(tmp_path / "t.csv", Columns())
        return read_labelled_images(tmp_path, labels, Look())["x"].values

    np.testing.assert_array_equal(read("frame,yaw\n2,1\n0,2\n"), frames[[2, 0]])
    np.testing.assert_array_equal(read("video,yaw\na.avi,1\na.avi,2\na.avi,3\n"), frames)
    with pytest.raises(ValueError, match=r"line 2: .* no frame 3; they are 0 to 2"):
        read("frame,yaw\n3,1\n")
    with pytest.raises(ValueError, match="has 3 frames, but 1 rows"):
        read("video,yaw\na.avi,1\n")


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("a.mkv", "mpeg4"), ("a.mp4", "mpeg4")]
)
def test_a_truncated_video_is_named(tmp_path, rng, name, codec):
    write_video(tmp_path / name, noise(rng, 40, 32, 32), codec, "yuv420p")
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: 2 * len(data) // 3])
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        open_video(tmp_path / name)


def test_a_playlist_does_not_open_other_files(tmp_path, rng):
    write_video(tmp_path / "real.avi", noise(rng, 3, 8, 8))
    (tmp_path / "list.avi").write_text("ffconcat version 1.0\nfile real.avi\n")
    with pytest.raises(ValueError, match=r"Cannot read .*list\.avi"):
        open_video(tmp_path / "list.avi")
