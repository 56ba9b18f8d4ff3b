import io
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from tensorflow_free_tl.storage.locations import locate, read_bytes
from tensorflow_free_tl.storage.outputs import kind_of

TFTL = [sys.executable, "-m", "tensorflow_free_tl.cli"]

# The command itself, except that it stops for good once its first chunk has been uploaded.
STALLING = """
import sys, time
from tensorflow_free_tl.cli import main
from tensorflow_free_tl.storage.remote import Bucket

move = Bucket.move

def stall(self, source, key):
    move(self, source, key)
    if key.startswith("x/"):
        time.sleep(600)

Bucket.move = stall
main()
"""


def tftl(*arguments):
    ran = subprocess.run([*TFTL, *map(str, arguments)], capture_output=True, text=True, timeout=180)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout + ran.stderr


def test_ingest_fit_and_predict_on_s3_after_an_interrupted_write(bucket, tmp_path, rng):
    x, y = rng.normal(size=(200, 4, 3)), rng.normal(size=200)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    store, model = f"{bucket}/data.zarr", f"{bucket}/model.zarr"
    ingest = ["ingest", "arrays", tmp_path / "data.npz", store]

    with subprocess.Popen([sys.executable, "-c", STALLING, *ingest]) as interrupted:
        while not locate(store).stamps("x"):
            assert interrupted.poll() is None
            time.sleep(0.1)
        interrupted.kill()
    assert kind_of(store) is None

    printed = tftl(*ingest)
    printed += tftl("fit", store, "--rank", "full", "--alpha", 2, "--workers", 1, "-o", model)
    printed += tftl("predict", model, store, "-o", f"{bucket}/predicted.csv")

    files = {key: read_bytes(locate(bucket), key) for key in locate(bucket).stamps()}
    expected = Ridge(alpha=2).fit(x.reshape(200, -1), y).predict(x.reshape(200, -1))
    predicted = pd.read_csv(io.BytesIO(files["predicted.csv"])).iloc[:, -1]
    np.testing.assert_allclose(predicted, expected, atol=1e-5)
    assert {key.split("/")[0] for key in files} == {"data.zarr", "model.zarr", "predicted.csv"}
    assert not any(".tftl-" in key for key in files)
    assert not any(b"dummy-" in content for content in [printed.encode(), *files.values()])
