"""The plots that a report shows of a model and of its predictions."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import xarray as xr

from tensorflow_free_tl import plots
from tensorflow_free_tl.flows.reports.pages import Picture
from tensorflow_free_tl.flows.scores import is_age, is_pose
from tensorflow_free_tl.plots.drawing import rendered
from tensorflow_free_tl.storage.readers.humaneva import BONES

logger = logging.getLogger(__name__)


def _has_bones(y: xr.DataArray) -> bool:
    """Tell whether the targets are poses of the HumanEva skeleton."""
    return is_pose(y) and any(set(bone) <= set(y["joint"].values) for bone in BONES)


def model_pictures(name: str, model: Any) -> list[Picture]:
    """Return the plots that show what one fitted model has learnt."""
    kinds: dict[str, Any] = {}
    if hasattr(model, "coef_"):
        kinds["Weights"] = plots.weights
        if model.factors_ is not None:
            kinds["Convergence"] = plots.convergence
        if hasattr(model, "cv_results_"):
            kinds["Validation error by rank and strength"] = plots.search
    elif hasattr(model, "classes_"):
        kinds["Basis images"] = plots.basis_images
    elif hasattr(model, "core_"):
        kinds["Singular values"] = plots.singular_values
    return _pictures({f"{title}: {name}": partial(plot, model) for title, plot in kinds.items()})


def error_pictures(
    name: str, true: xr.DataArray, predicted: dict[str, xr.DataArray]
) -> list[Picture]:
    """Return plots of one model's errors; ages also get every model's cumulative score."""
    kinds: dict[str, Any] = {"Predicted against true": plots.predictions}
    if is_pose(true):
        kinds = {"Error by joint": plots.joint_errors}
    if _has_bones(true):
        kinds["Predicted and true poses"] = partial(plots.skeletons, bones=BONES)
    drawings = {f"{title}: {name}": partial(p, true, predicted[name]) for title, p in kinds.items()}
    if is_age(true):
        pairs = {model: (true, values) for model, values in predicted.items()}
        drawings["Cumulative score"] = partial(plots.cumulative_scores, pairs)
    return _pictures(drawings)


def _pictures(drawings: Mapping[str, Callable[[], Any]]) -> list[Picture]:
    pictures = []
    for caption, drawing in drawings.items():
        try:
            pictures.append(Picture(caption, rendered(drawing())))
        except ValueError as error:
            # Not every shape of data can be drawn, and that must not cost a job its tables.
            logger.warning("The report has no plot %r. %s", caption, error)
    return pictures
