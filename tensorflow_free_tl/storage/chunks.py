"""Zarr v3 arrays of raw bytes with a CRC32C, read and written without a codec pipeline.

Going straight to the files costs one copy a chunk, and makes an absent chunk an error under
every version of zarr and in every process.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from tensorflow_free_tl.storage.locations import Location

CHUNK_BYTES = 16 * 2**20

# A new version of an array takes the spelling of chunk keys that the old one does not use.
_SPELLINGS = (
    {"name": "default", "configuration": {"separator": "/"}},
    {"name": "v2", "configuration": {"separator": "."}},
)
CHUNK_KEY = re.compile(r"c(/\d+)*|\d+(\.\d+)*")
_NAME = re.compile(r"(?!\.|__|zarr\.json$)[^/\\\x00-\x1f]+")
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_TEXT_BYTES = 64
# Small enough to be still in the processor's cache when it is checksummed.
_PIECE_BYTES = 2**18


def is_array_name(name: object) -> bool:
    """Tell whether `name` can name an array's folder without reaching outside it."""
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def rows_per_chunk(shape: tuple[int, ...], dtype: np.dtype, chunk_bytes: int) -> int:
    """Return how many samples make even chunks of at most `chunk_bytes`, and at least one."""
    row_bytes = math.prod(shape[1:]) * (_TEXT_BYTES if dtype.kind == "O" else dtype.itemsize)
    n_rows = max(1, shape[0]) if shape else 1
    most = max(1, chunk_bytes // max(1, row_bytes))
    return math.ceil(n_rows / math.ceil(n_rows / most))


def checksum(content: Any) -> bytes:
    """Return the CRC32C of bytes or of a contiguous array, as Zarr appends it."""
    return google_crc32c.value(content).to_bytes(4, "little")


@dataclass(frozen=True)
class Layout:
    """How an array of numbers or text (dtype object) is cut into files along its first axis."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    rows: int
    spelling: int = 0
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.rows, *self.shape[1:]) if self.shape else ()

    @property
    def n_chunks(self) -> int:
        return 0 if 0 in self.shape else math.ceil(math.prod(self.shape[:1]) / self.rows)

    def rows_in(self, index: int) -> int:
        """Return how many samples a chunk holds; the last is padded to the full size."""
        return min(self.rows, self.shape[0] - index * self.rows)

    def key(self, index: int) -> str:
        """Return the file that holds a chunk."""
        position = [str(index), *"0" * (len(self.shape) - 1)] if self.shape else []
        chunk = (".".join(position) or "0") if self.spelling else "/".join(["c", *position])
        return f"{self.name}/{chunk}"

    def document(self) -> dict[str, Any]:
        """Return the array's Zarr metadata."""
        chunk_shape = [max(1, size) for size in self.chunk_shape]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": "string" if self.dtype.kind == "O" else self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            "chunk_key_encoding": _SPELLINGS[self.spelling],
            "fill_value": _fill_value(self.dtype),
            "codecs": _codecs(self.dtype),
            "dimension_names": list(self.dims),
            "attributes": self.attrs,
        }


def parse_layout(name: str, document: dict[str, Any]) -> Layout | None:
    """Return the layout that Zarr metadata describes, or None if we never write its like."""
    data_type = str(document.get("data_type"))
    if data_type != "string" and not _NUMBERS.fullmatch(data_type):
        return None
    dtype = np.dtype(object if data_type == "string" else data_type)
    shape = tuple(document["shape"])
    chunk_shape = document["chunk_grid"]["configuration"].get("chunk_shape", [])
    codecs = document["codecs"]
    if (
        [codec["name"] for codec in codecs] != [codec["name"] for codec in _codecs(dtype)]
        or codecs[0].get("configuration", {}).get("endian", "little") != "little"
        or document["chunk_key_encoding"] not in _SPELLINGS
        or len(chunk_shape) != len(shape)
        or chunk_shape[1:] != [max(1, size) for size in shape[1:]]
    ):
        return None
    dims = tuple(document.get("dimension_names") or ())
    spelling = _SPELLINGS.index(document["chunk_key_encoding"])
    rows = chunk_shape[0] if shape else 1
    return Layout(name, dims, shape, dtype, rows, spelling, document.get("attributes", {}))


def _codecs(dtype: np.dtype) -> list[dict[str, Any]]:
    if dtype.kind == "O":
        return [{"name": "vlen-utf8", "configuration": {}}, {"name": "crc32c"}]
    return [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


def _fill_value(dtype: np.dtype) -> Any:
    # Other writers drop a chunk that holds only the fill value, so it should be a rare one.
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min or np.iinfo(dtype).max)
    return {"f": "NaN", "c": ["NaN", "NaN"], "b": False, "O": ""}[dtype.kind]


def write_chunk(location: Location, layout: Layout, index: int, block: np.ndarray) -> None:
    """Write the samples of one chunk, shaped (rows_in(index), *shape[1:])."""
    expected = (layout.rows_in(index), *layout.shape[1:]) if layout.shape else ()
    if block.shape != expected:
        raise ValueError(f"A block of {layout.name!r} has shape {block.shape}, not {expected}.")
    if block.shape != layout.chunk_shape:
        padded = np.full(layout.chunk_shape, "" if layout.dtype.kind == "O" else 0, layout.dtype)
        padded[: len(block)] = block
        block = padded
    flat = np.ascontiguousarray(block, layout.dtype.newbyteorder("<")).reshape(-1)
    content = _text_codec().encode(flat.copy()) if flat.dtype.kind == "O" else flat
    content = np.frombuffer(content, np.uint8)
    location.write(layout.key(index), content.data, checksum(content))


def read_chunk(location: Location, layout: Layout, index: int) -> np.ndarray:
    """Return the samples of one chunk, or raise ValueError if it is absent or damaged."""
    key = layout.key(index)
    try:
        with location.open(key) as file:
            flat = _read_text(file) if layout.dtype.kind == "O" else _read_numbers(file, layout)
    except FileNotFoundError:
        raise ValueError(
            f"Chunk {key} of {location} is missing: it was deleted, the store was replaced "
            "while in use, or this machine does not share its file system."
        ) from None
    except _DamageError as damage:
        raise ValueError(f"Chunk {key} of {location} is damaged: {damage}.") from None
    block = flat.reshape(layout.chunk_shape)
    return block[: layout.rows_in(index)] if layout.shape else block


class _DamageError(Exception):
    """A chunk's bytes are not those that were written."""


def _read_numbers(file: BinaryIO, layout: Layout) -> np.ndarray:
    expected = math.prod(layout.chunk_shape) * layout.dtype.itemsize
    if (size := file.seek(0, 2)) != expected + 4:
        raise _DamageError(f"it has {size} bytes instead of {expected + 4}")
    file.seek(0)
    content = np.empty(expected, np.uint8)
    crc = done = 0
    while count := file.readinto(content[done : done + _PIECE_BYTES]):  # type: ignore[attr-defined]
        crc = google_crc32c.extend(crc, content[done : done + count])
        done += count
    if file.read(4) != crc.to_bytes(4, "little"):
        raise _DamageError("its checksum does not match")
    return content.view(layout.dtype.newbyteorder("<"))


def _read_text(file: BinaryIO) -> np.ndarray:
    content = file.read()
    if len(content) < 8 or checksum(content[:-4]) != content[-4:]:
        raise _DamageError("its checksum does not match")
    return _text_codec().decode(content[:-4])


def _text_codec() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()


def read_array(location: Location, layout: Layout) -> np.ndarray:
    """Return a whole array."""
    blocks = [read_chunk(location, layout, index) for index in range(layout.n_chunks)]
    if not blocks:
        return np.empty(layout.shape, layout.dtype)
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def write_array(location: Location, layout: Layout, values: np.ndarray, first: int = 0) -> None:
    """Write `values` as the chunks from number `first` to the last."""
    for index in range(first, layout.n_chunks):
        start = (index - first) * layout.rows
        block = values[start : start + layout.rows] if layout.shape else values
        write_chunk(location, layout, index, block)
