"""The Pointing'04 head poses and the FG-NET ages."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.readers.files import find_files, label_of, reading
from tensorflow_free_tl.storage.readers.pictures import IMAGE_SUFFIXES, Look, Picture, lazy_pictures

_POINTING_NAME = re.compile(r"person(?:ne)?(\d\d)(\d)\d\d([+-]\d+)([+-]\d+)", re.IGNORECASE)
_FGNET_NAME = re.compile(r"(\d{3})a(\d\d)[a-z]?", re.IGNORECASE)


def read_pointing04(source: Path, look: Look) -> xr.Dataset:
    """Read Pointing'04 images, each cropped to the face box in the .txt file beside it.

    Returns
    -------
    xarray.Dataset
        ``x`` (sample, row, column) and ``y`` (sample, angle) in degrees, with ``person`` and
        ``series`` along ``sample``. New images, not named after a pose, give ``x`` alone.
    """
    paths = [
        path
        for path in find_files(source, IMAGE_SUFFIXES)
        if not label_of(path, source).casefold().startswith("front/")
    ]
    if not paths:
        raise FileNotFoundError(f"{source} holds no images outside Front/.")
    dataset = _unlabelled([_boxed(path) for path in paths], paths, source, look)
    fields = _fields(paths, _POINTING_NAME, "person01123+15-30.jpg")
    if fields is None:
        return dataset
    person, series, tilt, pan = fields
    angles = np.stack([pan, tilt], axis=1).astype(np.float64)
    return dataset.assign(y=(("sample", "angle"), angles, {"units": "degrees"})).assign_coords(
        angle=np.array(["pan", "tilt"], dtype=object),
        person=("sample", person),
        series=("sample", series),
    )


def _boxed(path: Path) -> Picture:
    notes = path.with_suffix(".txt")
    if not notes.is_file():
        raise FileNotFoundError(f"{path} has no face box: {notes.name} is missing.")
    with reading(notes):
        words = notes.read_bytes().split()[-4:]
        if len(words) < 4 or not all(re.fullmatch(rb"-?\d+(\.\d*)?", word) for word in words):
            raise ValueError("it should end with centre x, centre y, width and height")
    x, y, width, height = map(float, words)
    return Picture(path, box=(x - width / 2, y - height / 2, width, height), origin=str(notes))


@dataclass(frozen=True)
class LandmarkedFaces:
    """Images with their landmarks, (n_samples, n_points, 2) as x then y."""

    source: Path
    paths: list[Path]
    landmarks: np.ndarray


def find_fgnet(source: Path) -> LandmarkedFaces:
    """Pair each image under `source` with the .pts file of its name, in any letter case."""
    paths = find_files(source, IMAGE_SUFFIXES)
    folder = source if source.is_dir() else paths[0].parent
    if folder.name.casefold() == "images" and (folder.parent / "points").is_dir():
        folder = folder.parent / "points"
    points = {path.stem.casefold(): path for path in find_files(folder, {".pts"})}
    landmarks: list[np.ndarray] = []
    for path in paths:
        partner = points.get(path.stem.casefold())
        if partner is None:
            raise FileNotFoundError(f"{path} has no landmarks: {path.stem}.pts is missing.")
        landmarks.append(read_landmarks(partner))
        if len(landmarks[-1]) != len(landmarks[0]):
            raise ValueError(
                f"{partner} has {len(landmarks[-1])} landmarks, but {paths[0]} has "
                f"{len(landmarks[0])}."
            )
    return LandmarkedFaces(source, paths, np.stack(landmarks))


def read_landmarks(path: Path) -> np.ndarray:
    """Return the points of a .pts file as (n_points, 2), x then y."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
        parts = re.search(r"n_points:\s*(\d+)\s*\{([^}]*)\}", text)
        if parts is None:
            raise ValueError("it should hold 'n_points: N' and then N lines of 'x y' in braces")
        numbers = np.array(parts[2].split(), dtype=np.float64)
        if numbers.size != 2 * int(parts[1]) or not np.isfinite(numbers).all():
            raise ValueError(f"it should hold {parts[1]} pairs of finite numbers")
        points = numbers.reshape(-1, 2)
        if len(points) < 3 or np.linalg.matrix_rank(points - points[0]) < 2:
            raise ValueError("its landmarks lie on one line")
    return points


def read_fgnet(faces: LandmarkedFaces, align: Callable[..., np.ndarray], color: bool) -> xr.Dataset:
    """Read FG-NET images, each passed through ``align(pixels, landmarks=...)``.

    Returns
    -------
    xarray.Dataset
        ``x`` (sample, row, column) and ``y`` (sample) in years, with ``person`` along ``sample``.
        New images, not named after an age, give ``x`` alone.
    """
    pictures = [
        Picture(path, warp=partial(align, landmarks=landmarks))
        for path, landmarks in zip(faces.paths, faces.landmarks, strict=True)
    ]
    dataset = _unlabelled(pictures, faces.paths, faces.source, Look(color=color))
    fields = _fields(faces.paths, _FGNET_NAME, "001A02.JPG")
    if fields is None:
        return dataset
    person, age = fields
    dataset["y"] = ("sample", age.astype(np.float64), {"units": "years"})
    return dataset.assign_coords(person=("sample", person))


def _unlabelled(
    pictures: Sequence[Picture], paths: Sequence[Path], source: Path, look: Look
) -> xr.Dataset:
    labels = np.array([label_of(path, source) for path in paths], dtype=object)
    return xr.Dataset({"x": lazy_pictures(pictures, look)}, coords={"sample": labels})


def _fields(paths: Sequence[Path], pattern: re.Pattern[str], example: str) -> np.ndarray | None:
    """Return the numbers in the files' names as (n_fields, n_files), or None if none has any."""
    matches = [pattern.fullmatch(path.stem) for path in paths]
    if not any(matches):
        return None
    if not all(matches):
        raise ValueError(f"{paths[matches.index(None)]} is not named like the others ({example}).")
    return np.array([[int(field) for field in match.groups()] for match in matches if match]).T
