"""Each command as a process of its own, and predicting from a store beside just reading it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorflow_free_tl as tftl
from benchmarks.harness import seconds, table, timed, verdict
from benchmarks.problems import large_store
from tests.problems import planted

COMMANDS = [
    "--help",
    "ingest arrays data.npz data.zarr --x x --y y",
    "features data.zarr --kind intensity -o features.zarr",
    "inspect data.zarr",
    "fit data.zarr --rank 3 --alpha 1 -o model.zarr",
    "fit data.zarr --rank 3 --alpha 1 --workers 2 -o again.zarr",
    "predict model.zarr data.zarr -o predictions.csv",
    "evaluate model.zarr data.zarr",
    "decompose data.zarr --rank full,4,4 -o tucker.zarr",
    "plot weights model.zarr -o weights.png",
    "run job.toml",
]
JOB = 'output = "run"\n[data]\nstore = "data.zarr"\n[models.ridge]\nrank = 3\nalpha = 1.0\n'


def command_times(n):
    X, y, _ = planted(n, (24, 20), 3)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), x=X.astype("float32"), y=y)
        Path(folder, "job.toml").write_text(JOB)
        for command in COMMANDS:
            words = [Path(sys.executable).with_name("tftl"), *command.split()]
            yield timed(
                lambda words=words: subprocess.run(
                    words, cwd=folder, check=True, capture_output=True
                ),
                3 if command == "--help" else 1,
            )[0]


def predicting():
    for shape in [(6, 5, 9), (64, 64, 8)]:
        x, y = large_store(shape)
        x = x[: len(x) // 4]
        model = tftl.TensorRidge(3).fit(x[:2000], y[:2000])
        corner = x.data.map_blocks(lambda block: block[:1, :1, :1, :1].copy(), chunks=(1, 1, 1, 1))
        read = timed(corner.compute)[0]
        predict = timed(lambda model=model, x=x: model.predict(x).compute())[0]
        ratio = f"{predict / read:.2f}×; 1.3×, {verdict(predict <= 1.3 * read)}"
        yield "×".join(map(str, x.shape)), seconds(read), seconds(predict), ratio


def main():
    times = zip(COMMANDS, command_times(500), command_times(200_000), strict=True)
    table(
        ["Command, on samples of 24×20", "500 (1 MB)", "200,000 (384 MB)"],
        ((f"`tftl {command}`", seconds(small), seconds(large)) for command, small, large in times),
    )
    table(["Store of 2 GB", "Read", "Predict", "Ratio and target"], predicting())
