import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from tensorflow_free_tl.storage.readers.images import read_background, read_images
from tensorflow_free_tl.storage.readers.pictures import Look
from tests.samples import noise, save_image, write_classes


def pixels(source, **look):
    return read_images(source, Look(**look))["x"].values


def test_class_folders_come_in_natural_order_without_stray_files(tmp_path, rng):
    expected = write_classes(tmp_path, rng, ("s2", "S10"), n_each=11)
    for stray in ("README", ".DS_Store", "s2/Thumbs.db", "s2/._1.png", "__MACOSX/s2/1.png"):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("not an image")
    (tmp_path / "s2" / "loop").symlink_to(tmp_path)
    found = read_images(tmp_path, Look())
    np.testing.assert_array_equal(found["x"], expected)
    assert found["y"].values.tolist() == ["s2"] * 11 + ["S10"] * 11
    assert found["sample"].values[9] == "s2/10.png"


def test_an_image_outside_the_class_folders_is_reported(tmp_path, rng, caplog):
    write_classes(tmp_path, rng)
    save_image(tmp_path / "montage.png", noise(rng, 12, 10))
    assert "y" not in read_images(tmp_path, Look())
    assert "montage.png is in no class folder" in caplog.text


def test_colour_grey_and_resizing_follow_pillow(tmp_path, rng):
    image = Image.fromarray(save_image(tmp_path / "a.png", noise(rng, 20, 30, 3)))
    np.testing.assert_array_equal(pixels(tmp_path, color=True)[0], image)
    expected = image.convert("L").resize((6, 8))
    np.testing.assert_array_equal(pixels(tmp_path, size=(8, 6))[0], expected)


def test_exif_rotation_is_applied(tmp_path, rng):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = save_image(tmp_path / "a.png", noise(rng, 4, 7), exif=exif)
    np.testing.assert_array_equal(pixels(tmp_path)[0], np.rot90(stored, -1))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_kept(tmp_path, rng, suffix):
    stored = save_image(tmp_path / f"a.{suffix}", rng.integers(0, 2**16, (6, 8), dtype=np.uint16))
    found = pixels(tmp_path)
    assert found.dtype == np.uint16
    np.testing.assert_array_equal(found[0], stored)
    assert pixels(tmp_path, size=(1, 1)).item() == pytest.approx(stored.mean(), rel=0.1)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_sixteen_bit_colour_is_scaled_to_eight_bits(tmp_path, rng, suffix):
    stored = rng.integers(0, 2**16, (6, 8, 3)).astype(">u2")
    path = tmp_path / f"a.{suffix}"
    if suffix == "tif":
        tifffile.imwrite(path, stored, photometric="rgb")
    elif suffix == "ppm":
        path.write_bytes(b"P6\n8 6\n65535\n" + stored.tobytes())
    else:
        header = b"IHDR" + struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0)
        rows = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in stored))
        parts = [
            struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
            for part in (header, rows, b"IEND")
        ]
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    found = pixels(tmp_path, color=True)
    assert found.dtype == np.uint8
    np.testing.assert_allclose(found[0], stored / 257, atol=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_in_which_zero_is_white_is_not_read_as_a_negative(tmp_path, rng, dtype, compression):
    shown = rng.integers(0, np.iinfo(dtype).max, (6, 8), dtype=dtype)
    tifffile.imwrite(tmp_path / "a.tif", ~shown, photometric="miniswhite", compression=compression)
    np.testing.assert_array_equal(pixels(tmp_path)[0], shown)


def test_palette_images_give_their_colours(tmp_path):
    image = Image.new("P", (2, 1))
    image.putpalette([200, 200, 200, 9, 9, 9])
    image.putpixel((1, 0), 1)
    image.save(tmp_path / "a.png", transparency=bytes([255, 128]))
    assert pixels(tmp_path).ravel().tolist() == [200, 9]


@pytest.mark.parametrize("suffix", ["png", "jpg", "pgm", "bmp"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_image_is_named(tmp_path, rng, suffix, kept):
    for name in "ab":
        save_image(tmp_path / f"{name}.{suffix}", noise(rng, 40, 40))
    data = (tmp_path / f"b.{suffix}").read_bytes()
    (tmp_path / f"b.{suffix}").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(ValueError, match=rf"Cannot read .*b\.{suffix}"):
        pixels(tmp_path)


def test_converted_line_ends_are_refused_but_a_closing_newline_is_not(tmp_path):
    clean = b"P5\n# made by hand\n2 2\n255\n\x01\x02\x03\x04"
    (tmp_path / "a.pgm").write_bytes(clean + b"\n")
    assert pixels(tmp_path).ravel().tolist() == [1, 2, 3, 4]
    (tmp_path / "a.pgm").write_bytes(clean.replace(b"\n", b"\r\n"))
    with pytest.raises(ValueError, match="promises 4 bytes of pixels but 5 follow"):
        pixels(tmp_path)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.zeros((5, 4), np.uint8), r"b\.png is 5×4 pixels, but .*a\.png is 4×4"),
        (np.zeros((4, 4), np.uint16), r"b\.png has uint16 pixels"),
    ],
)
def test_an_image_unlike_the_first_is_named(tmp_path, odd, message):
    save_image(tmp_path / "a.png", np.zeros((4, 4), np.uint8))
    save_image(tmp_path / "b.png", odd)
    with pytest.raises(ValueError, match=message):
        pixels(tmp_path)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    save_image(path, np.zeros((1, 1), np.uint8))
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ValueError, match=r"huge\.png.*limit"):
        pixels(tmp_path, size=(8, 8))


def test_pages_are_not_dropped_silently(tmp_path, rng):
    more = [Image.fromarray(noise(rng, 4, 4))]
    save_image(tmp_path / "stack.tif", noise(rng, 4, 4), save_all=True, append_images=more)
    with pytest.raises(ValueError, match="several pages"):
        pixels(tmp_path)


def test_the_background_is_a_median(tmp_path):
    for name, value in enumerate([10, 200, 12]):
        save_image(tmp_path / f"{name}.png", np.full((3, 3), value, np.uint8))
    assert (read_background(tmp_path, Look()) == 12).all()


def test_missing_and_empty_sources_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no"):
        pixels(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        pixels(tmp_path / "absent")


def test_orl(data_dir):
    faces = read_images(data_dir / "orl", Look())
    assert faces["x"].shape == (400, 112, 92)
    assert faces["x"].values.sum(dtype=np.int64) == 464221104
    assert faces["y"].values[::10].tolist() == [f"s{n}" for n in range(1, 41)]


@pytest.mark.parametrize("name", ["3.pgm", "5.pgm"])
def test_real_damaged_files_are_refused(data_dir, name):
    with pytest.raises(ValueError, match=f"{name}: its header promises 10304 bytes"):
        pixels(data_dir / "damaged-pgm" / name)
