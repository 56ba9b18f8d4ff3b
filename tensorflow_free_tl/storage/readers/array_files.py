"""The arrays inside .npy, .npz and .mat files, with the samples first."""

import struct
import zipfile
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
from numpy.lib import format as npy

from tensorflow_free_tl.storage.readers.files import reading
from tensorflow_free_tl.storage.readers.lazy import Part, lazy_slabs
from tensorflow_free_tl.storage.readers.matlab import read_variable, variable_shapes

ARRAY_SUFFIXES = frozenset({".npy", ".npz", ".mat"})
_ZIP_HEADER = struct.Struct("<26xHH")
_PIECE_BYTES = 2**22


def array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array in a file; that of a .npy file is named after the file."""
    suffix = path.suffix.lower()
    if suffix == ".mat":
        return variable_shapes(path)
    with reading(path):
        if suffix != ".npz":
            with path.open("rb") as file:
                return {path.stem: _header(file)[0]}
        with zipfile.ZipFile(path) as archive:
            shapes = {}
            for member in archive.namelist():
                if member.endswith(".npy"):
                    with archive.open(member) as file:
                        shapes[member.removesuffix(".npy")] = _header(file)[0]
            return shapes


def open_array(path: Path, name: str, sample_axis: int) -> Any:
    """Return one array with `sample_axis` moved first: lazily, if it lies uncompressed on disk."""
    if path.suffix.lower() == ".mat":
        _check_fits(path, name, 8 * prod(variable_shapes(path)[name]))
        return np.moveaxis(_plain(read_variable(path, name), path, name), sample_axis, 0)
    with reading(path):
        if path.suffix.lower() != ".npz":
            return _mapped(path, 0, sample_axis)
        with zipfile.ZipFile(path) as archive:
            member = archive.getinfo(f"{name}.npy")
            with archive.open(member) as file:
                shape, _, dtype = _header(file)
                _check_type(dtype)
                if member.compress_type != zipfile.ZIP_STORED:
                    _check_fits(path, name, prod(shape) * dtype.itemsize)
                    file.seek(0)
                    return np.moveaxis(npy.read_array(file, allow_pickle=False), sample_axis, 0)
                while file.read(_PIECE_BYTES):  # reading to the end verifies the checksum
                    pass
        return _mapped(path, _member_start(path, member), sample_axis)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(file) == (1, 0)
    return npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)


def _member_start(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        name_and_extra = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        return file.tell() + sum(name_and_extra)


def _mapped(path: Path, start: int, sample_axis: int) -> Any:
    with path.open("rb") as file:
        file.seek(start)
        shape, fortran, dtype = _header(file)
        offset = file.tell()
    _check_type(dtype)
    if path.stat().st_size < offset + prod(shape) * dtype.itemsize:
        raise ValueError(f"it is too short for its array of shape {shape}")
    view = partial(np.memmap, path.resolve(), dtype, "r", offset, shape, "F" if fortran else "C")
    read = partial(_rows, view, sample_axis)
    moved = np.moveaxis(view(), sample_axis, 0).shape
    return lazy_slabs([Part(path, moved[0], read)], moved[1:], dtype.newbyteorder("="))


def _rows(view: Any, sample_axis: int, rows: slice) -> np.ndarray:
    """Map the file anew for each slab, so that the pages already read are let go."""
    return np.moveaxis(view(), sample_axis, 0)[rows]


def _check_type(dtype: np.dtype) -> None:
    if dtype.kind not in "biufSUM":
        raise ValueError(f"it holds {dtype} values; save real numbers or text, without pickling")


def _check_fits(path: Path, name: str, nbytes: int) -> None:
    if 2 * nbytes > psutil.virtual_memory().available:
        raise MemoryError(
            f"{name!r} in {path} takes up to {nbytes / 2**30:.1f} GiB and can only be loaded "
            "whole. Save it as .npy, which is read in pieces."
        )


def _plain(values: np.ndarray, path: Path, name: str) -> np.ndarray:
    """Turn MATLAB's cell arrays of strings into text, and refuse its other containers."""
    if values.dtype.kind == "O" and values.ndim:
        cells = list(values.flat)
        if all(getattr(cell, "dtype", values.dtype).kind == "U" for cell in cells):
            values = np.array(["".join(cell) for cell in cells]).reshape(values.shape)
    with reading(f"{name!r} in {path}"):
        _check_type(values.dtype)
    return np.char.rstrip(values) if values.dtype.kind == "U" else values
