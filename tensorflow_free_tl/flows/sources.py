"""Opens any kind of source as a lazy dataset that records how it was read."""

import hashlib
from pathlib import Path
from typing import Any

import xarray as xr

from tensorflow_free_tl.flows.ingest import IngestSettings
from tensorflow_free_tl.flows.records import FEATURES, INGEST, RECORD
from tensorflow_free_tl.storage.readers import faces, images
from tensorflow_free_tl.storage.readers.arrays import read_arrays
from tensorflow_free_tl.storage.readers.humaneva import read_humaneva
from tensorflow_free_tl.storage.readers.labels import Columns, read_labels
from tensorflow_free_tl.storage.readers.netcdf import read_netcdf
from tensorflow_free_tl.storage.readers.pictures import Look

FACE_SIZE = (32, 32)


def open_source(settings: IngestSettings, template: Any = None) -> xr.Dataset:
    """Return what `settings` would ingest, without reading its bulk.

    Parameters
    ----------
    template : array of (n_points, 2), optional
        The landmarks that FG-NET faces are aligned to; by default their own mean.
    """
    # Workers may run in another working directory.
    paths = {key: path.expanduser().absolute() for key, path in settings if isinstance(path, Path)}
    settings = settings.model_copy(update=paths)
    step: dict[str, Any] = {}
    if settings.kind == "netcdf":
        dataset = read_netcdf(settings.source, settings.variables, settings.sample_dim)
    elif settings.kind == "arrays":
        dataset = read_arrays(
            settings.source,
            settings.x,
            settings.y,
            settings.groups or (),
            settings.sample_axis or 0,
        )
    elif not settings.reads_pictures:
        step = {"camera": settings.camera or 1}
        dataset = read_humaneva(settings.source, step["camera"])
    else:
        dataset, step = _open_pictures(settings, template)
    if settings.units and "y" in dataset:
        dataset["y"].attrs["units"] = settings.units
    return dataset.assign_attrs({RECORD: {INGEST: {"kind": settings.kind, **step}, FEATURES: []}})


def _open_pictures(settings: IngestSettings, template: Any) -> tuple[xr.Dataset, dict[str, Any]]:
    face = settings.kind in ("pointing04", "fgnet")
    look = Look(settings.size or (FACE_SIZE if face else None), settings.color)
    step: dict[str, Any] = {}
    if settings.kind == "pointing04":
        dataset, step = faces.read_pointing04(settings.source, look), {"cropped": True}
    elif settings.kind == "fgnet":
        from tensorflow_free_tl.features.alignment import FaceAligner

        found = faces.find_fgnet(settings.source)
        aligner = FaceAligner(look.size or FACE_SIZE, template).fit(None, landmarks=found.landmarks)
        dataset = faces.read_fgnet(found, aligner.align, look.color)
        step = {"template": aligner.template_.tolist()}
    elif settings.table is None:
        dataset = images.read_images(settings.source, look, settings.background)
    else:
        poses = settings.kind == "humaneva"
        columns = Columns(settings.targets, settings.groups, settings.box, settings.decimal, poses)
        labels = read_labels(settings.table, columns)
        if labels.boxes is not None and settings.background is not None:
            raise ValueError(f"{settings.table} has boxes, but a background needs whole frames.")
        dataset = images.read_labelled_images(settings.source, labels, look, settings.background)
        named = {"box", "decimal", "units"}
        step = settings.model_dump(mode="json", include=named, exclude_none=True)
        step |= {} if poses else {"targets": labels.targets}
        step |= {"table": settings.table.name, "cropped": labels.boxes is not None}
    if settings.background is not None:
        dataset["background"] = _background(settings, dataset["x"], look)
        step["background"] = str(settings.background.resolve())
        pixels = dataset["background"].values.tobytes()
        step["background_digest"] = hashlib.sha256(pixels).hexdigest()[:16]
    asked = {"size": look.size and list(look.size), "color": look.color}
    seen = {"shape": list(dataset["x"].shape[1:3]), "pixels": dataset["x"].dtype.name}
    return dataset, asked | seen | step


def _background(settings: IngestSettings, frames: xr.DataArray, look: Look) -> xr.Variable:
    assert settings.background is not None
    background = images.read_background(settings.background, look)
    if (background.shape, background.dtype) != (frames.shape[1:], frames.dtype):
        raise ValueError(
            f"The background {settings.background} is {background.shape} of {background.dtype}, "
            f"but the frames are {frames.shape[1:]} of {frames.dtype}."
        )
    return background
