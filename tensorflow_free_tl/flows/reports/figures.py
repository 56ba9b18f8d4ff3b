"""Which plots suit a model or a set of predictions, and plots as files."""

import io
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

import tensorflow_free_tl as tftl
from tensorflow_free_tl import plots
from tensorflow_free_tl.flows.applying import is_age, is_pose, load_model, open_inputs, predict
from tensorflow_free_tl.flows.reports.pages import Picture
from tensorflow_free_tl.flows.stage_settings import DataSettings
from tensorflow_free_tl.flows.summaries import output_names
from tensorflow_free_tl.storage.readers.humaneva import BONES
from tensorflow_free_tl.storage.toml_files import suggestion

DOTS_PER_INCH = 100
_OF_MODELS = ("weights", "components", "convergence", "search", "singular-values", "basis-images")

logger = logging.getLogger(__name__)


def rendered(figure: Any, kind: str = "png") -> bytes:
    """Return a Matplotlib figure as the bytes of a file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def draw(kind: str, path: str, store: str | None, data: DataSettings, of: str | None) -> Any:
    """Return one plot of a saved model, or of its predictions for the samples of a store."""
    if of is not None and kind not in ("weights", "components"):
        raise ValueError(f"--of chooses an output for weights or components, and not for {kind}.")
    if kind in _OF_MODELS:
        model, plot = tftl.load(path), getattr(plots, kind.replace("-", "_"))
        return plot(model) if of is None else plot(model, _output_index(model, of))
    if store is None:
        raise ValueError(f"The plot {kind} needs a store after the model.")
    model = load_model(path)
    if kind == "match":
        samples = open_inputs(model, store, data, y="unused")
        return plots.match(model, samples.x.isel({samples.dim: 0}).compute())
    samples = open_inputs(model, store, data)
    true, predicted = samples.targets.compute(), predict(model, samples).compute()
    if kind == "skeletons":
        return plots.skeletons(true, predicted, BONES)
    if kind == "cumulative-score":
        return plots.cumulative_scores({type(model).__name__: (true, predicted)})
    return getattr(plots, kind.replace("-", "_"))(true, predicted)


def _output_index(model: Any, name: str) -> tuple[int, ...]:
    if not hasattr(model, "coef_"):
        raise ValueError(f"A {type(model).__name__} has no weights of its own to draw.")
    names = output_names(model.rank_)
    if name not in names:
        raise ValueError(f"The model has no output {name!r}. {suggestion(name, names)}")
    return tuple(map(int, np.unravel_index(names.index(name), np.shape(model.rank_))))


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
