"""The features stage: a store's images to feature tensors."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from tensorflow_free_tl.flows.records import FEATURES, RECORD
from tensorflow_free_tl.flows.settings import Settings
from tensorflow_free_tl.flows.values import Pair

if TYPE_CHECKING:
    import xarray as xr

_BANK = ("n_scales", "n_orientations")
_KINDS = {
    "intensity": ("NormalisedIntensity", ()),
    "log-gabor": ("LogGabor", _BANK),
    "lbp": ("LogGaborLBP", (*_BANK, "grid", "sqrt")),
    "silhouette": ("BackgroundSubtraction", ("threshold",)),
    "hog": ("SilhouetteHOG", ("threshold", "grid")),
}
_USE_BACKGROUND = ("silhouette", "hog")

logger = logging.getLogger(__name__)


class FeatureSettings(Settings):
    """Which feature to compute. Ranges of values are checked by the transformers.

    Parameters
    ----------
    kind
        The feature. lbp is computed on log-Gabor magnitudes, and hog inside the silhouette.
    x
        The variable that holds the images.
    n_scales
        Wavelengths in the log-Gabor bank; 4 by default.
    n_orientations
        Orientations in the log-Gabor bank; 8 by default.
    grid
        ROWSxCOLUMNS of histogram cells; by default 4x4 for lbp and 6x5 for hog.
    sqrt
        Take the square root of the LBP histograms.
    threshold
        Difference from the background above which a pixel is foreground; 8% of white by default.
    """

    kind: Literal["intensity", "log-gabor", "lbp", "silhouette", "hog"]
    x: str = "x"
    n_scales: int | None = None
    n_orientations: int | None = None
    grid: Pair = None
    sqrt: bool = False
    threshold: float | None = None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        self.keys_within({"kind", "x", *_KINDS[self.kind][1]}, f"kind {self.kind}")
        return self

    @property
    def parameters(self) -> dict[str, Any]:
        """The transformer's parameters that were set."""
        return self.model_dump(exclude_defaults=True, exclude={"kind", "x"})


def add_features(dataset: "xr.Dataset", settings: FeatureSettings) -> "xr.Dataset":
    """Replace a dataset's images by their features, lazily, and note the step in its record."""
    from tensorflow_free_tl import features
    from tensorflow_free_tl.flows.selection import check_variable

    check_variable(dataset, "x", settings.x)
    class_name, keys = _KINDS[settings.kind]
    parameters = settings.parameters
    if settings.kind in _USE_BACKGROUND and "background" in dataset:
        parameters["background"] = dataset["background"].values
    elif settings.kind == "silhouette":
        raise ValueError("The store has no background; ingest the frames with one.")
    elif settings.kind == "hog" and not dataset.attrs.get(RECORD, {}).get(FEATURES):
        logger.warning("There is no background, so every pixel that is not 0 is silhouette.")
    transformer = getattr(features, class_name)(**parameters)
    images = dataset[settings.x]
    result = transformer.transform(images)
    # A background no longer matches the pixels, whatever the feature's shape.
    kept = dataset.drop_dims(set(images.dims) - {result.dims[0]}).drop_vars(
        settings.x, errors="ignore"
    )
    # Defaults are written out, so that a record still means the same if they ever change.
    used = {key: getattr(transformer, key) for key in keys}
    step = FeatureSettings(kind=settings.kind, x=settings.x, **used).model_dump(
        mode="json", include={"kind", "x", *keys}
    )
    record = dataset.attrs.get(RECORD) or {}
    record = {**record, FEATURES: [*record.get(FEATURES, []), step]}
    combined = kept.assign({settings.x: result})[[settings.x, *kept.data_vars]]
    return combined.assign_attrs({RECORD: record})


def extract_features(
    store: str | Path, settings: FeatureSettings, output: str | Path, *, overwrite: bool = False
) -> None:
    """Write a store's features, with its targets and coordinates, to another store."""
    from tensorflow_free_tl.storage.outputs import check_target
    from tensorflow_free_tl.storage.stores import open_store, write_store

    check_target(output, overwrite, "store")
    write_store(add_features(open_store(store), settings), output, overwrite=overwrite)


def catch_up(dataset: "xr.Dataset", record: Mapping[str, Any]) -> "xr.Dataset":
    """Apply those of a record's feature steps that a dataset has not been through."""
    wanted = list(record.get(FEATURES, []))
    done = list((dataset.attrs.get(RECORD) or {}).get(FEATURES, []))
    if done != wanted[: len(done)]:
        raise ValueError(f"The data has the features {done}, but {wanted or 'none'} are needed.")
    for step in wanted[len(done) :]:
        dataset = add_features(dataset, FeatureSettings(**step))
    return dataset
