"""Small source files of every kind, written the way users' own would be."""

import numpy as np
import scipy.io
import xarray as xr
from PIL import Image


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return pixels


def noise(rng, *shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


def write_classes(folder, rng, classes=("s1", "s2"), n_each=3, shape=(12, 10)):
    names = [f"{label}/{number}.png" for label in classes for number in range(1, n_each + 1)]
    return np.stack([save_image(folder / name, noise(rng, *shape)) for name in names])


def write_video(path, frames, codec="ffv1", pixels="gray", options=None):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames.shape[1:]
        encoder.pix_fmt = pixels
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())


def write_pointing(folder, rng, n_images=6, stem="person"):
    """Write faces whose box has left 10, top 5, width 40 and height 30."""
    for n in range(n_images):
        name = f"{stem}03{1 + n % 2}{n // 2:02}{15 * (n % 3) - 15:+d}{30 - 15 * n:+d}"
        save_image(folder / "Person03" / f"{name}.jpg", noise(rng, 48, 64, 3))
        (folder / "Person03" / f"{name}.txt").write_text(f"{name}.jpg\n\nFace\n30\n20\n40\n30\n")


def write_points(path, points):
    lines = ["version: 1", f"n_points: {len(points)}", "{", *(f"{x} {y}" for x, y in points), "}"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\r\n".join(lines).encode())


def write_fgnet(folder, rng, names=("001A02", "001A43a", "002A15", "002A30")):
    shape = np.random.default_rng(1).uniform(5, 45, (68, 2))
    for n, name in enumerate(names):
        pixels = noise(rng, 60 + n, 50, 3) if n % 2 else noise(rng, 55, 52 + n)
        save_image(folder / "images" / f"{name}.JPG", pixels)
        write_points(folder / "points" / f"{name.lower()}.pts", shape + rng.normal(size=(68, 2)))


def write_bo(folder, rng, subject="S1", action="Walking", n_frames=7):
    arrays = {"hog": rng.random((n_frames, 810)), "pose": rng.normal(0, 500, (n_frames, 60))}
    folder.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(folder / f"HoG_{subject}_{action}_TrainValidation_C1C2C3.mat", arrays)
    return arrays


def field(rng, year=2000, calendar="360_day", n_months=12):
    time = xr.date_range(f"{year}-01-01", periods=n_months, freq="MS", calendar=calendar)
    values = rng.normal(290, 3, (n_months, 10, 12)).astype(np.float32)
    values[:, :2, :3] = np.nan
    coords = {"time": time, "lat": np.arange(10.0), "lon": np.arange(12.0)}
    return xr.Dataset({"sst": (("time", "lat", "lon"), values, {"units": "K"})}, coords)
