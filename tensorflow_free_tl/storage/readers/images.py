"""Folders of images and videos, labelled by their sub-folders or by a table."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import xarray as xr

from tensorflow_free_tl.storage.readers.files import find_files, label_of
from tensorflow_free_tl.storage.readers.labels import Labels
from tensorflow_free_tl.storage.readers.pictures import IMAGE_SUFFIXES, Look, Picture, lazy_pictures
from tensorflow_free_tl.storage.readers.videos import VIDEO_SUFFIXES, open_video

PICTURE_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_BACKGROUND_FRAMES = 31

logger = logging.getLogger(__name__)


def read_images(source: Path, look: Look, skip: Path | None = None) -> xr.Dataset:
    """Read every image and video frame under `source`, except those at or under `skip`.

    Returns
    -------
    xarray.Dataset
        ``x`` (sample, row, column), labelled by file. If every file lies in a sub-folder, ``y``
        (sample) holds the folders' names.
    """
    paths = _pictures_under(source, skip)
    pictures = [picture for path in paths for picture in _all_frames(path)]
    dataset = _dataset(pictures, source, look)
    folders = [str(PurePosixPath(label_of(picture.path, source)).parent) for picture in pictures]
    if "." not in folders:
        dataset["y"] = ("sample", np.array(folders, dtype=object))
    elif len(set(folders)) > 1:
        stray = pictures[folders.index(".")].path
        logger.warning("%s is in no class folder, so the images are left without classes.", stray)
    return dataset


def read_labelled_images(
    source: Path, labels: Labels, look: Look, skip: Path | None = None
) -> xr.Dataset:
    """Read the images or video frames that a table lists, in the table's order."""
    paths = _pictures_under(source, skip)
    files = _listed_files(source, paths, labels)
    if unlisted := sorted(set(paths) - set(files)):
        logger.info("Left out %d files with no row, such as %s.", len(unlisted), unlisted[0])
    videos, rows_of, seen = cache(open_video), Counter(files), Counter[Path]()
    pictures = []
    for row, path in enumerate(files):
        box = None if labels.boxes is None else tuple(labels.boxes[row].tolist())
        place = labels.table.place(row)
        if not _is_video(path):
            pictures.append(Picture(path, box=box, origin=place))
            continue
        video = videos(path)
        if labels.frames is None and rows_of[path] != video.n_frames:
            raise ValueError(
                f"{path} has {video.n_frames} frames, but {rows_of[path]} rows in "
                f"{labels.table.path}. Add a frame column to say which are meant."
            )
        frame = seen[path] if labels.frames is None else int(labels.frames[row])
        seen[path] += 1
        if frame >= video.n_frames:
            raise ValueError(
                f"{place}: {path} has no frame {frame}; they are 0 to {video.n_frames - 1}."
            )
        pictures.append(Picture(video, frame, box, origin=place))
    return _dataset(pictures, source, look).merge(labels.dataset, compat="override", join="exact")


def read_background(source: Path, look: Look) -> xr.Variable:
    """Return the median of images or frames of the empty scene, as (row, column)."""
    paths = find_files(source, PICTURE_SUFFIXES)
    pictures = [picture for path in paths for picture in _all_frames(path)]
    spread = np.linspace(0, len(pictures) - 1, min(len(pictures), _BACKGROUND_FRAMES))
    images = lazy_pictures([pictures[round(index)] for index in spread], look)
    middle = len(spread) // 2
    return xr.Variable(images.dims[1:], np.partition(images.values, middle, axis=0)[middle])


def _pictures_under(source: Path, skip: Path | None) -> list[Path]:
    paths = find_files(source, PICTURE_SUFFIXES)
    if skip is not None:
        skipped = {path.resolve() for path in find_files(skip, PICTURE_SUFFIXES)}
        names = {path.name for path in skipped}
        paths = [path for path in paths if path.name not in names or path.resolve() not in skipped]
    if not paths:
        raise FileNotFoundError(f"{source} holds no images besides the background.")
    return paths


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _all_frames(path: Path) -> list[Picture]:
    if not _is_video(path):
        return [Picture(path)]
    video = open_video(path)
    return [Picture(video, frame) for frame in range(video.n_frames)]


def _dataset(pictures: Sequence[Picture], source: Path, look: Look) -> xr.Dataset:
    names, seen = [], Counter[str]()
    for picture in pictures:
        name = label_of(picture.path, source)
        name = f"{name}:{picture.frame}" if _is_video(picture.path) else name
        seen[name] += 1
        # One image can show several faces.
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return xr.Dataset({"x": lazy_pictures(pictures, look)}, {"sample": np.array(names, object)})


def _listed_files(source: Path, paths: list[Path], labels: Labels) -> list[Path]:
    """Return the file that each row of the table means."""
    if labels.files is None and len(paths) == 1 and _is_video(paths[0]):
        return paths * len(labels.table.lines)
    if labels.files is None:
        assert labels.frames is not None
        wanted, index = [str(frame) for frame in labels.frames], _by_number(paths)
    else:
        wanted, index = labels.files, _by_name(paths, source)
    files = []
    for row, name in enumerate(wanted):
        found = index.get(_spelled(name), [])
        if len(found) != 1:
            # Only now is the disk asked: for a path that is absolute, or relative to the table.
            folders = (source, labels.table.path.parent)
            spelled = (folder / name.replace("\\", "/") for folder in folders)
            found = [path for path in spelled if name and path.is_file()][:1] or found
        if not found:
            raise FileNotFoundError(f"{labels.table.place(row)}: {source} has no image {name!r}.")
        if len(found) > 1:
            raise ValueError(
                f"{labels.table.place(row)}: {name!r} could be {found[0]} or {found[1]}. "
                "Give its whole path in a file column."
            )
        files.append(found[0])
    return files


def _spelled(name: str) -> str:
    return unicodedata.normalize("NFKC", name).replace("\\", "/").removeprefix("./").casefold()


def _by_name(paths: list[Path], source: Path) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for path in paths:
        label = label_of(path, source)
        for name in {label, label.removesuffix(path.suffix), path.name, path.stem}:
            index[_spelled(name)].append(path)
    return index


def _by_number(paths: list[Path]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for path in paths:
        if not _is_video(path) and (numbers := re.findall(r"\d+", path.stem)):
            index[str(int(numbers[-1]))].append(path)
    return index
