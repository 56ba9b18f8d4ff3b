"""Variables of MATLAB files."""

from pathlib import Path

import numpy as np
import scipy.io

from tensorflow_free_tl.storage.readers.files import reading

_HDF5_BASED = 2


def variable_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each variable of a .mat file, without loading any."""
    with reading(path), path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == _HDF5_BASED:
            raise ValueError("version 7.3 files are not supported; save it with -v7")
        return {name: tuple(shape) for name, shape, _ in scipy.io.whosmat(file)}


def read_variable(path: Path, name: str) -> np.ndarray:
    """Return one variable of a .mat file."""
    with reading(path), path.open("rb") as file:
        return np.asarray(scipy.io.loadmat(file, variable_names=[name])[name])
