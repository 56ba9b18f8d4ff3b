"""The ingest stage: users' files to a store."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from tensorflow_free_tl.flows.settings import Settings
from tensorflow_free_tl.flows.values import Names, Pair

Kind = Literal["humaneva", "images", "pointing04", "fgnet", "netcdf", "arrays"]

_PICTURES = {"size", "color"}
_FRAMES = {*_PICTURES, "table", "groups", "box", "decimal", "background", "units"}
_OWN_KEYS = {
    "humaneva": {*_FRAMES, "camera"},
    "images": {*_FRAMES, "targets"},
    "pointing04": _PICTURES,
    "fgnet": _PICTURES,
    "netcdf": {"variables", "sample_dim"},
    "arrays": {"x", "y", "groups", "sample_axis", "units"},
}


class IngestOptions(Settings):
    """How to read a source.

    Parameters
    ----------
    size
        Resize images to ROWSxCOLUMNS, such as 40x30. Pointing'04 and FG-NET default to 32x32.
    color
        Keep red, green and blue. By default images become grey.
    table
        A CSV table with a row for each image or video frame, named in a file or frame column.
    targets
        The table's columns to predict, such as pan,tilt.
    groups
        Columns or arrays to keep as coordinates; by default all columns of names or whole numbers.
    box
        The table's four columns for the left, top, width and height to crop to.
    decimal
        The table's decimal mark, if its numbers do not show it.
    units
        Units of the targets, such as degrees.
    background
        An image, a folder of images or a video of the empty scene.
    camera
        The camera whose HoG is read from HumanEva's .mat files; 1 by default.
    variables
        The NetCDF variables to keep; all by default.
    sample_dim
        The NetCDF dimension that counts samples; by default time.
    x
        The array that holds the inputs.
    y
        The array that holds the targets, or their .npy file.
    sample_axis
        The axis of the input array that counts samples; 0 by default, -1 for the last.
    """

    size: Pair = None
    color: bool = False
    table: Path | None = None
    targets: Names | None = None
    groups: Names | None = None
    box: Names | None = None
    decimal: Literal[".", ","] | None = None
    units: str | None = None
    background: Path | None = None
    camera: int | None = None
    variables: Names | None = None
    sample_dim: str | None = None
    x: str | None = None
    y: str | None = None
    sample_axis: int | None = None


class IngestSettings(IngestOptions):
    """What to read: the kind of source, its file, folder or pattern, and the options."""

    kind: Kind
    source: Path

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        needed = {"kind", "source"}
        given = self.keys_within(needed | _OWN_KEYS[self.kind], f"kind {self.kind}") - needed
        if self.kind == "humaneva" and self.reads_pictures and self.camera:
            raise ValueError("camera applies to .mat files, not to frames")
        if self.kind == "humaneva" and not self.reads_pictures and given - {"camera"}:
            raise ValueError("reading humaneva frames needs a table of poses")
        about_table = given & {"targets", "groups", "box", "decimal"}
        if self.kind == "images" and about_table and not self.table:
            raise ValueError(f"{', '.join(sorted(about_table))} needs a table")
        if self.camera not in (None, 1, 2, 3):
            raise ValueError(f"camera must be 1, 2 or 3, not {self.camera}")
        if self.box is not None and len(self.box) != 4:
            raise ValueError("box takes four columns: left, top, width and height")
        return self

    @property
    def reads_pictures(self) -> bool:
        """Whether the source is images or video, and not numbers that are ready to fit."""
        if self.kind == "humaneva":
            return self.table is not None
        return self.kind in ("images", "pointing04", "fgnet")


def ingest(
    settings: IngestSettings, store: str | Path, *, overwrite: bool = False, append: bool = False
) -> int:
    """Read a source into a store, whole or not at all, and return how many samples were written.

    Parameters
    ----------
    overwrite
        Replace the store if it exists.
    append
        Add the samples that the store lacks, or create it if there is none. A store of features
        gets the features of the new samples.
    """
    from tensorflow_free_tl.flows.sources import open_source
    from tensorflow_free_tl.storage.appending import sample_dim
    from tensorflow_free_tl.storage.stores import append_store, write_store

    if appends(store, overwrite=overwrite, append=append):
        dataset, dim = open_arrivals(settings, store)
        if dataset.sizes[dim]:
            append_store(dataset, store, dim=dim)
        return dataset.sizes[dim]
    dataset = open_source(settings)
    write_store(dataset, store, overwrite=overwrite)
    return dataset.sizes[sample_dim(dataset, _own_dim(settings))]


def appends(store: str | Path, *, overwrite: bool, append: bool) -> bool:
    """Refuse a store that cannot be written, and tell whether it is to be extended."""
    from tensorflow_free_tl.storage.outputs import check_target, kind_of

    if overwrite and append:
        raise ValueError("Choose overwrite or append, not both.")
    extending = append and kind_of(store) == "store"
    check_target(store, overwrite or extending, "store")
    return extending


def open_arrivals(settings: IngestSettings, store: str | Path) -> tuple[Any, str]:
    """Return the samples that a store lacks, prepared as its own were, and their dimension."""
    from tensorflow_free_tl.flows.preprocessing import catch_up
    from tensorflow_free_tl.flows.records import INGEST, RECORD, differences
    from tensorflow_free_tl.flows.sources import open_source
    from tensorflow_free_tl.storage.appending import sample_dim
    from tensorflow_free_tl.storage.readers.arrivals import new_samples
    from tensorflow_free_tl.storage.stores import open_store

    stored = open_store(store)
    record = stored.attrs.get(RECORD) or {}
    source = open_source(settings, template=record.get(INGEST, {}).get("template"))
    if INGEST in record and (found := differences(record[INGEST], source.attrs[RECORD][INGEST])):
        raise ValueError(f"Cannot append: {store} was ingested with {found}.")
    source = catch_up(source, record).assign_attrs({RECORD: stored.attrs.get(RECORD)})
    dim = sample_dim(stored, _own_dim(settings))
    return new_samples(source, stored, dim), dim


def _own_dim(settings: IngestSettings) -> str | None:
    return settings.sample_dim if settings.kind == "netcdf" else "sample"
