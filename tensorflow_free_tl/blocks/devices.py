"""Where blocks are computed on: the CPU, or a GPU through CuPy."""

from typing import Any

from tensorflow_free_tl.algebra.arrays import Array

DEVICES = ("cpu", "cuda")


def _cupy() -> Any:
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        raise ValueError(
            f"device='cuda' needs a GPU and CuPy (the 'gpu' extra), but: {error}. "
            "Use device='cpu' on this machine."
        ) from error
    return cupy


def gpu_count() -> int:
    """Return how many GPUs this process may use; refuse if there is none."""
    return _cupy().cuda.runtime.getDeviceCount()


def free_gpu_bytes() -> int:
    """Return the memory that this process can still take on its GPU; refuse if there is none."""
    cupy = _cupy()
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


def to_device(array: Array, device: str) -> Array:
    """Move an array to the GPU if `device` asks; an array that is already there stays."""
    return _cupy().asarray(array) if device == "cuda" else array
