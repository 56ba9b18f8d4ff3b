"""Timing, tables and clusters for the benchmarks."""

import os
import time
from pathlib import Path


def timed(function, repeat=3, patience=float("inf")):
    """Return the best time of some calls, in seconds, and the last call's result.

    A call that takes longer than `patience` is not repeated.
    """
    best = float("inf")
    for _ in range(repeat):
        # BLAS threads spin for a while after a call, and would slow whatever is timed next.
        time.sleep(0.2)
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
        if best > patience:
            break
    return best, result


def table(header, rows):
    """Print a Markdown table, a row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def seconds(value):
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def verdict(met):
    return "met" if met else "**missed**"


def data_dir():
    if "TFTL_DATA" not in os.environ:
        raise SystemExit("Set TFTL_DATA to the folder of real data sets (docs/benchmarks.md).")
    return Path(os.environ["TFTL_DATA"])


def scratch_dir():
    """Where large synthetic stores are kept between runs."""
    path = Path(os.environ.get("TFTL_SCRATCH", "runs/benchmarks"))
    path.mkdir(parents=True, exist_ok=True)
    return path
