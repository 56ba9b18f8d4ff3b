"""Speed of every reader and feature, and their memory as the input grows.

Run ``python -m benchmarks.features [lbp] [rates] [memory]``; with no argument, all three.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import xarray as xr
from dask.system import CPU_COUNT
from PIL import Image
from skimage.feature import local_binary_pattern
from threadpoolctl import threadpool_limits

from benchmarks.harness import data_dir, scratch_dir, seconds, table, timed, verdict
from tensorflow_free_tl.features import LogGaborLBP
from tensorflow_free_tl.features.gabor import log_gabor_magnitudes
from tensorflow_free_tl.flows.ingest import IngestSettings, ingest
from tensorflow_free_tl.flows.preprocessing import FeatureSettings, extract_features
from tensorflow_free_tl.flows.sources import open_source
from tensorflow_free_tl.flows.synthetic import render_figure
from tensorflow_free_tl.storage.stores import open_store, write_store
from tests.samples import write_video

LBP_TARGET = 5
# The allocator keeps a few freed 16 MiB chunks, more of them the longer a job runs.
MEMORY_SLACK_MB = 64
REGION_OFFSETS = 59 * np.arange(16).reshape(4, 4).repeat(8, axis=0).repeat(8, axis=1)


def loop_over_images(images):
    """The peer. scikit-image has no log-Gabor filter, so it is given our own, image by image."""
    threadpool_limits(1)  # each core has its own process
    warnings.filterwarnings("ignore", "Applying `local_binary_pattern`")
    features = np.empty((len(images), 944, 4, 8), np.float32)
    for n, image in enumerate(images):
        magnitudes = log_gabor_magnitudes(image[None].astype(np.float32), 4, 8)[0]
        for scale, orientation in np.ndindex(4, 8):
            codes = local_binary_pattern(magnitudes[..., scale, orientation], 8, 1, "nri_uniform")
            bins = (codes.astype(int) + REGION_OFFSETS).ravel()
            features[n, :, scale, orientation] = np.bincount(bins, minlength=944) / 64
    return features


def lbp(folder):
    source = IngestSettings(kind="pointing04", source=data_dir() / "pointing04")
    faces = open_source(source)["x"].values
    ours, found = timed(lambda: LogGaborLBP().transform(faces))
    with ProcessPoolExecutor(CPU_COUNT, get_context("spawn")) as pool:
        list(pool.map(loop_over_images, np.array_split(faces[:200], CPU_COUNT)))
        parts = np.array_split(faces, 8 * CPU_COUNT)
        theirs, expected = timed(lambda: np.concatenate(list(pool.map(loop_over_images, parts))), 1)
    row = [f"{len(faces)} Pointing'04 faces, {CPU_COUNT} cores", seconds(ours), seconds(theirs)]
    row += [f"{theirs / ours:.1f}×", f"{LBP_TARGET}×: {verdict(theirs / ours >= LBP_TARGET)}"]
    header = [
        "Log-Gabor LBP",
        "Ours",
        "scikit-image loop",
        "Speed-up",
        "Target",
        "Bins that differ",
    ]
    table(header, [[*row, f"{np.count_nonzero(found != expected)} of {found.size:,}"]])


def write_fgnet(folder):
    """The real landmarks, each beside one and the same photograph in place of the real ones."""
    shutil.copytree(
        data_dir() / "fgnet-landmarks", folder / "points", copy_function=shutil.copyfile
    )
    (folder / "points").chmod(0o755)
    (folder / "images").mkdir()
    photograph = next((data_dir() / "pointing04" / "Person01").glob("*.jpg"))
    Image.open(photograph).resize((400, 500)).save(folder / "photograph", "JPEG")
    for points in (folder / "points").iterdir():
        os.link(folder / "photograph", folder / "images" / f"{points.stem}.jpg")


def write_fields(folder, n_files):
    folder.mkdir()
    values = np.random.default_rng(0).normal(290, 3, (365, 64, 64)).astype(np.float32)
    for n in range(n_files):
        time = 365 * n + np.arange(365)
        xr.Dataset({"sst": (("time", "lat", "lon"), values)}, {"time": time}).to_netcdf(
            folder / f"{n}.nc"
        )


def write_npy(path, n_samples):
    array = np.lib.format.open_memmap(path, "w+", np.float32, (n_samples, 64, 64))
    for start in range(0, n_samples, 1000):
        array[start : start + 1000] = start


def sources(folder):
    figure = render_figure(folder / "figure", 2000)
    write_video(folder / "figure.mp4", open_source(figure)["x"].values, "libx264", "yuv420p")
    write_fgnet(folder / "fgnet")
    write_fields(folder / "fields", 22)
    write_npy(folder / "x.npy", 8000)
    plain = {
        "images: ORL, 112×92 PGM": ("images", data_dir() / "orl"),
        "images: synthetic 120×96 H.264 video": ("images", folder / "figure.mp4"),
        "pointing04: 288×384 JPEG to 32×32": ("pointing04", data_dir() / "pointing04"),
        "fgnet: stand-in 500×400 JPEG, aligned to 32×32": ("fgnet", folder / "fgnet"),
        "humaneva: rendered .mat files": ("humaneva", data_dir() / "humaneva-rendered"),
        "netcdf: synthetic 64×64 fields": ("netcdf", folder / "fields"),
        "arrays: synthetic 64×64 .npy": ("arrays", folder / "x.npy"),
    }
    settings = {name: IngestSettings(kind=k, source=s) for name, (k, s) in plain.items()}
    return settings | {"humaneva: synthetic 120×96 PNG frames and a table": figure}


def rates(folder):
    rows, stores = [], {}
    for name, settings in sources(folder).items():
        store = stores[settings.kind] = folder / f"{len(rows)}.zarr"
        time, n_samples = timed(partial(ingest, settings, store, overwrite=True), 2)
        rows.append([name, n_samples, seconds(time), f"{n_samples / time:,.0f}"])
    table(["Reader, files to store", "Samples", "Time", "Samples a second"], rows)
    rows = []
    for kind in ("intensity", "log-gabor", "lbp", "silhouette", "hog"):
        store = stores["humaneva" if kind in ("silhouette", "hog") else "pointing04"]
        n_images, *shape = open_store(store)["x"].shape
        work = partial(extract_features, store, FeatureSettings(kind=kind), folder / "out.zarr")
        time, _ = timed(partial(work, overwrite=True), 2)
        rows.append(
            [f"{kind}, {shape[0]}×{shape[1]}", n_images, seconds(time), f"{n_images / time:,.0f}"]
        )
    table(["Feature, store to store", "Images", "Time", "Images a second"], rows)


def peak_megabytes(*arguments):
    """Return the peak memory of a command. The child reads its own, which it does not inherit."""
    code = (
        "import sys; from tensorflow_free_tl.cli import main; assert main(sys.argv[1:]) == 0;"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = [sys.executable, "-c", code, *map(str, arguments), "--overwrite"]
    return int(subprocess.check_output(command).split()[-1]) / 1000


def memory_commands(folder, times):
    """Yield each job with `times` as much input, written just before it and removed after.

    Even the smaller inputs span many chunks, since memory grows until every thread has work.
    """
    source, output = folder / "source", folder / "out.zarr"
    photographs = sorted((data_dir() / "pointing04").glob("Person*/*.jpg"))
    source.mkdir()
    for n, path in enumerate(itertools.islice(itertools.cycle(photographs), 2000 * times)):
        (source / f"{n}.jpg").symlink_to(path.resolve())
    yield "ingest images, 2,000 of 288×384", ["ingest", "images", source, output]
    shutil.rmtree(source)
    write_fields(source, 50 * times)
    yield "ingest netcdf, 50 files of 365×64×64", ["ingest", "netcdf", source, output]
    shutil.rmtree(source)
    source.mkdir()
    write_npy(source / "x.npy", 16_000 * times)
    yield "ingest arrays, 16,000 of 64×64", ["ingest", "arrays", source, output]
    shutil.rmtree(source)
    faces = np.random.default_rng(0).integers(0, 256, (1200 * times, 32, 32), dtype=np.uint8)
    write_store(xr.Dataset({"x": (("sample", "row", "column"), faces)}), source)
    yield "features lbp, 1,200 of 32×32", ["features", source, "--kind", "lbp", "-o", output]
    shutil.rmtree(source)


def memory(folder):
    small, large = (
        {name: peak_megabytes(*command) for name, command in memory_commands(folder, times)}
        for times in (1, 10)
    )
    rows = [
        [
            name,
            f"{peak:.0f} MB",
            f"{large[name]:.0f} MB",
            verdict(large[name] <= peak + MEMORY_SLACK_MB),
        ]
        for name, peak in small.items()
    ]
    table(
        ["Peak memory", "This input", "Ten times as much", f"Same, within {MEMORY_SLACK_MB} MB"],
        rows,
    )


if __name__ == "__main__":
    parts = {"lbp": lbp, "rates": rates, "memory": memory}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as scratch:
            parts[part](Path(scratch))
