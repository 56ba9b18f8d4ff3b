"""A wide fit and a Tucker decomposition of synthetic data, on a GPU and on this machine's CPU."""

import numpy as np

from benchmarks.harness import seconds, table, timed, verdict
from tensorflow_free_tl import TensorRidge, Tucker
from tensorflow_free_tl.blocks.devices import to_device
from tests.problems import planted


def rows():
    to_device(np.zeros(1), "cuda")
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 64, 64, 8), dtype="float32")
    weights = planted(100, X.shape[1:], 3)[2].astype("float32")
    y = np.tensordot(X, weights, 3) + 0.3 * rng.standard_normal(len(X))
    resident = to_device(X, "cuda")
    jobs = {
        "TensorRidge, rank 3": lambda data: TensorRidge(3).fit(data, y).objective_,
        "Tucker to 20×16×16×4": lambda data: Tucker((20, 16, 16, 4)).fit(data).relative_error_,
    }
    for name, job in jobs.items():
        (cpu, expected), (gpu, reached) = (
            timed(lambda d=d, job=job: job(d)) for d in (X, resident)
        )
        met = cpu / gpu >= 10 and reached <= 1.001 * expected
        yield name, seconds(cpu), seconds(gpu), f"{cpu / gpu:.1f}×", f"10×, {verdict(met)}"


if __name__ == "__main__":
    table(["30000×64×64×8 float32 (3.9 GB)", "CPU", "GPU", "Faster by", "Target"], rows())
