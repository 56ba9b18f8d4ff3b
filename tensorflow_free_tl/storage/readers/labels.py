"""What the columns of a label table mean: files, frames, boxes, targets and groups."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.chunks import is_array_name
from tensorflow_free_tl.storage.readers.humaneva import JOINTS, relative_poses
from tensorflow_free_tl.storage.readers.numbers import (
    MISSING,
    decimal_mark,
    holds_numbers,
    read_numbers,
)
from tensorflow_free_tl.storage.readers.tables import Table, read_table

FILE_COLUMNS = ("file", "filename", "file_name", "path", "image", "video")
FRAME = "frame"
BOX = ("left", "top", "width", "height")
_TAKEN = {"x", "y", "sample", "row", "column", "channel", "target", "joint", "axis", "background"}
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,14})(?:[.,]0{1,2})?", re.ASCII)
_DECIMAL_NUMBER = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Columns:
    """The columns that a user names; None leaves the choice to the reader.

    With `poses`, the targets are the columns JOINT_x, JOINT_y and JOINT_z.
    """

    targets: Sequence[str] | None = None
    groups: Sequence[str] | None = None
    box: Sequence[str] | None = None
    decimal: str | None = None
    poses: bool = False


@dataclass(frozen=True)
class Labels:
    """A table's rows: where each picture is, and a dataset of ``y`` and the groups."""

    table: Table
    files: list[str] | None
    frames: np.ndarray | None
    boxes: np.ndarray | None
    targets: list[str]
    dataset: xr.Dataset


def read_labels(path: Path, columns: Columns) -> Labels:
    """Read a table with a row for each sample."""
    table = read_table(path, (*FILE_COLUMNS, FRAME))
    file = next((name for name in FILE_COLUMNS if name in table.columns), None)
    frame = [FRAME] if FRAME in table.columns else []
    box = _box_columns(table, columns)
    groups = [table.find(name) for name in columns.groups or () if name]
    spare = [name for name in table.columns if name not in (file, *frame, *box, *groups)]
    targets = _pose_columns(table) if columns.poses else _target_columns(table, columns, spare)
    if columns.groups is None:
        groups = [name for name in spare if name not in targets and _is_group(table, name)]
    numeric = [name for name in targets if holds_numbers(table.columns[name])]
    decimal = columns.decimal or decimal_mark(table, [*numeric, *box, *frame])
    dataset = xr.Dataset(coords={name: ("sample", _group(table, name)) for name in groups})
    if targets:
        dataset["y"] = _targets(table, targets, decimal, columns.poses)
    frames = _frames(table, decimal) if frame else None
    if frames is not None:
        dataset.coords[FRAME] = ("sample", frames)
    boxes = np.stack([_complete(table, name, decimal) for name in box], axis=1) if box else None
    return Labels(table, table.columns[file] if file else None, frames, boxes, targets, dataset)


def _box_columns(table: Table, columns: Columns) -> list[str]:
    if columns.box is not None:
        return [table.find(name) for name in columns.box]
    free = set(table.columns) - {table.find(name) for name in columns.targets or () if name}
    if free >= set(BOX):
        return list(BOX)
    if free >= {"width", "height"} or free >= {"w", "h"}:
        logger.warning(
            "%s may hold boxes, but the images are not cropped. To crop them, set box to the "
            "columns of left, top, width and height.",
            table.path,
        )
    return []


def _target_columns(table: Table, columns: Columns, spare: list[str]) -> list[str]:
    if columns.targets is not None:
        return list(dict.fromkeys(table.find(name) for name in columns.targets if name))
    if len(spare) > 1:
        raise ValueError(f"Set targets to the columns of {table.path} to predict, among {spare}.")
    return spare


def _pose_columns(table: Table) -> list[str]:
    joints = dict.fromkeys(name[:-2] for name in table.columns if re.search(r".[_.][xyz]$", name))
    if not joints:
        raise ValueError(f"{table.path} has no poses: columns such as head_x, head_y and head_z.")
    return [
        f"{joint}.{axis}" if f"{joint}.{axis}" in table.columns else table.find(f"{joint}_{axis}")
        for joint in joints
        for axis in "xyz"
    ]


def _targets(table: Table, names: list[str], decimal: str | None, poses: bool) -> xr.DataArray:
    if len(names) == 1 and not holds_numbers(cells := table.columns[names[0]]):
        if "" in cells:
            raise ValueError(f"{table.place(cells.index(''))}: the class {names[0]} is empty.")
        if odd := next((cell for cell in cells if cell.casefold() in MISSING), None):
            logger.warning("%s: %r is kept as a class.", table.place(cells.index(odd)), odd)
        return xr.DataArray(_names(cells), dims="sample")
    values = np.stack([read_numbers(table, name, decimal) for name in names], axis=1)
    if poses:
        known = {joint.casefold(): joint for joint in JOINTS}
        return relative_poses(values, [known.get(name[:-2], name[:-2]) for name in names[::3]])
    if len(names) == 1:
        return xr.DataArray(values[:, 0], dims="sample")
    return xr.DataArray(values, {"target": np.array(names, object)}, ("sample", "target"))


def _complete(table: Table, name: str, decimal: str | None) -> np.ndarray:
    values = read_numbers(table, name, decimal)
    if np.isnan(values).any():
        raise ValueError(f"{table.place(int(np.isnan(values).argmax()))}: {name} is missing.")
    return values


def _frames(table: Table, decimal: str | None) -> np.ndarray:
    frames = _complete(table, FRAME, decimal)
    if (odd := (frames < 0) | (frames % 1 != 0) | (frames > 2**53)).any():
        raise ValueError(f"{table.place(int(odd.argmax()))}: frames are whole numbers from 0.")
    return frames.astype(np.int64)


def _is_group(table: Table, name: str) -> bool:
    """Tell columns that could group samples from measurements, and from names we need."""
    measured = any(
        _DECIMAL_NUMBER.fullmatch(cell) and not _WHOLE_NUMBER.fullmatch(cell)
        for cell in table.columns[name]
    )
    return not measured and name not in _TAKEN and is_array_name(name)


def _group(table: Table, name: str) -> np.ndarray:
    if name in _TAKEN or not is_array_name(name):
        raise ValueError(f"A store cannot hold a group named {name!r}; rename it in {table.path}.")
    cells = table.columns[name]
    if all(wholes := [_WHOLE_NUMBER.fullmatch(cell) for cell in cells]):
        return np.array([int(whole[1]) for whole in wholes if whole], dtype=np.int64)
    return _names(["" if cell.casefold() in MISSING - {"na"} else cell for cell in cells])


def _names(cells: list[str]) -> np.ndarray:
    """Keep names as typed, but say so if some differ only in case and may be meant as one."""
    # macOS stores an accent apart from its letter, which would make two people of one.
    cells = [unicodedata.normalize("NFC", cell) for cell in cells]
    spellings: dict[str, str] = {}
    for cell in dict.fromkeys(cells):
        if (first := spellings.setdefault(cell.casefold(), cell)) != cell:
            logger.warning("%r and %r are kept as different labels.", first, cell)
            break
    return np.array(cells, dtype=object)
