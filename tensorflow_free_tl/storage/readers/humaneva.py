"""HumanEva's joints, and its HoG features in the .mat layouts of Bo and of Poppe."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.readers.files import find_files
from tensorflow_free_tl.storage.readers.lazy import lazy_stack
from tensorflow_free_tl.storage.readers.matlab import read_variable, variable_shapes

_LIMBS = [
    f"{part}{side}{limb}" for limb in ("Arm", "Leg") for side in "LR" for part in ("upper", "lower")
]
_PARTS = ("torso", *_LIMBS, "head")
JOINTS = tuple(f"{part}{end}" for part in _PARTS for end in ("Proximal", "Distal"))
"""The 20 joints of a pose, in the order of its 60 numbers."""
ROOT = "torsoDistal"
"""The joint that the others are measured from, and that stores leave out."""
BONES = (
    *((f"{part}Proximal", f"{part}Distal") for part in _PARTS[1:]),
    *(("torsoProximal", f"upper{side}ArmProximal") for side in "LR"),
    *((f"upper{side}ArmProximal", f"upper{side}LegProximal") for side in "LR"),
    ("upperLLegProximal", "upperRLegProximal"),
)
"""Pairs of stored joints that draw a skeleton."""

HOG_SHAPE = (6, 5, 9)
_N_HOG = 270
_BO_NAME = re.compile(r"_(S\d+)_([A-Za-z]+)_")
# Poppe numbers the sequences as a directory lists them: by subject, then by action.
_POPPE_SEQUENCES = [
    (subject, action)
    for subject in ("S1", "S2", "S3")
    for action in ("Box", "Gestures", "Jog", "ThrowCatch", "Walking")
]
_LAST_VALIDATION_FRAME = {
    "S1": {"Walking": 590, "Jog": 367, "Gestures": 395, "Box": 385},
    "S2": {"Walking": 438, "Jog": 398, "Gestures": 500, "Box": 382},
    "S3": {"Walking": 448, "Jog": 401, "Gestures": 533, "Box": 512},
}


def relative_poses(poses: np.ndarray, joints: Sequence[str] = JOINTS) -> xr.DataArray:
    """Return poses (n_samples, 3 * n_joints) as (sample, joint, axis), measured from the root."""
    labelled = xr.DataArray(
        np.asarray(poses, dtype=np.float64).reshape(len(poses), len(joints), 3),
        dims=("sample", "joint", "axis"),
        coords={"joint": np.array(joints, dtype=object), "axis": np.array([*"xyz"], dtype=object)},
    )
    if ROOT in joints:
        labelled = labelled.drop_sel(joint=ROOT) - labelled.sel(joint=ROOT, drop=True)
    return labelled.assign_attrs(units="mm")


def read_humaneva(source: Path, camera: int = 1) -> xr.Dataset:
    """Read HoG features and poses from one .mat file or a folder of them.

    Returns
    -------
    xarray.Dataset
        ``x`` (sample, row, column, bin) for the chosen camera and ``y`` (sample, joint, axis) in
        millimetres, with ``subject``, ``action``, ``split`` and ``frame`` along ``sample``.
    """
    sequences = []
    for path in find_files(source, {".mat"}):
        shapes = variable_shapes(path)
        if "database" in shapes:
            sequences += _read_poppe(path, shapes["database"], camera)
        elif "motionname" in shapes and source != path:
            continue  # Bo's combined file repeats the sequences beside it
        else:
            sequences.append(_read_bo(path, shapes, camera))
    if not sequences:
        raise ValueError(f"{source} holds no file of a single subject and action.")
    dataset = xr.concat(sequences, "sample", coords="minimal", compat="override", join="exact")
    labels = dataset.indexes["sample"]
    if labels.has_duplicates:
        raise ValueError(f"{source} holds frame {labels[labels.duplicated()][0]} more than once.")
    return dataset


def _read_bo(path: Path, shapes: dict[str, tuple[int, ...]], camera: int) -> xr.Dataset:
    n_frames = shapes.get("hog", (0,))[0]
    if (shapes.get("hog"), shapes.get("pose")) != ((n_frames, 3 * _N_HOG), (n_frames, 60)):
        raise ValueError(
            f"{path} should hold hog (N, 810) and pose (N, 60), or database (N, 872); "
            f"it holds {shapes}."
        )
    named = _BO_NAME.search(path.name)
    if named is None:
        raise ValueError(
            f"{path} does not name its subject and action, as "
            "HoG_S1_Walking_TrainValidation_C1C2C3.mat does."
        )
    hog = lazy_stack([partial(_bo_camera, path, camera)], [n_frames], (_N_HOG,), np.float32)
    frames = np.arange(n_frames)
    poses = read_variable(path, "pose")
    return _sequence(named[1], named[2], frames, frames < n_frames // 2, hog, poses)


def _bo_camera(path: Path, camera: int) -> np.ndarray:
    return _camera_columns(read_variable(path, "hog"), camera)


def _camera_columns(hog: np.ndarray, camera: int) -> np.ndarray:
    return np.ascontiguousarray(hog[:, (camera - 1) * _N_HOG : camera * _N_HOG], dtype=np.float32)


def _read_poppe(path: Path, shape: tuple[int, ...], camera: int) -> list[xr.Dataset]:
    if shape[1:] != (872,):
        raise ValueError(f"database in {path} should have shape (N, 872), not {shape}.")
    database = read_variable(path, "database")
    numbers = np.unique(database[:, 1])
    if not np.isin(numbers, np.arange(len(_POPPE_SEQUENCES)) + 1).all():
        raise ValueError(f"Column 2 of database in {path} should number the sequences 1 to 15.")
    sequences = []
    for number in numbers:
        subject, action = _POPPE_SEQUENCES[int(number) - 1]
        rows = database[database[:, 1] == number]
        frames = rows[:, 0].astype(np.int64)
        last_held_out = _LAST_VALIDATION_FRAME[subject].get(action, np.median(frames))
        hog = _camera_columns(rows[:, 2:812], camera)
        norms = np.linalg.norm(hog, axis=1, keepdims=True)
        hog = da.from_array(hog / np.where(norms > 0, norms, 1), chunks=-1)
        sequences.append(
            _sequence(subject, action, frames, frames <= last_held_out, hog, rows[:, 812:])
        )
    return sequences


def _sequence(
    subject: str,
    action: str,
    frames: np.ndarray,
    held_out: np.ndarray,
    hog: da.Array,
    poses: np.ndarray,
) -> xr.Dataset:
    x = (("sample", "row", "column", "bin"), hog.reshape(len(frames), *HOG_SHAPE))
    coords = {
        "sample": np.array([f"{subject}/{action}/{frame}" for frame in frames], dtype=object),
        "subject": np.full(len(frames), subject, dtype=object),
        "action": np.full(len(frames), action, dtype=object),
        "split": np.where(held_out, "test", "train").astype(object),
        "frame": frames,
    }
    return xr.Dataset(
        {"x": x, "y": relative_poses(poses)},
        coords={name: ("sample", values) for name, values in coords.items()},
    )
