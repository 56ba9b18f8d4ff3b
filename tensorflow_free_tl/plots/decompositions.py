"""Plots of decompositions and of the subspace classifier."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from tensorflow_free_tl.algebra.arrays import to_host
from tensorflow_free_tl.labelled.inputs import numeric_values
from tensorflow_free_tl.labelled.matching import conformed
from tensorflow_free_tl.plots import drawing

_MAX_CLASSES, _MAX_BASIS = 10, 4


def singular_values(model: Any) -> Figure:
    """Draw each decomposed mode's singular values, or each class's for a classifier."""
    found = drawing.fitted(model, "singular_values_", "singular values")
    if hasattr(model, "classes_"):
        spectra = {"a line for each class": np.asarray(found).T}
    elif isinstance(found, dict):
        spectra = {drawing.text(dim): np.asarray(values) for dim, values in found.items()}
    else:
        spectra = {f"mode {m}": values for m, values in enumerate(found) if values is not None}
    figure, panels = drawing.panels(len(spectra))
    for panel, (name, values) in zip(panels, spectra.items(), strict=True):
        if values.any():
            values = np.where(values > 0, values, np.nan)
            panel.set_yscale("log")
        panel.plot(np.arange(1, len(values) + 1), values, marker=".")
        panel.set(title=name, xlabel="component")
        drawing.whole_ticks(panel.xaxis)
    figure.suptitle("Singular values")
    return figure


def basis_images(model: Any) -> Figure:
    """Draw a classifier's first four basis tensors, in a column for each of up to ten classes."""
    bases = np.asarray(drawing.fitted(model, "bases_", "basis images"))
    classes, count = drawing.spread(len(bases), _MAX_CLASSES), min(bases.shape[1], _MAX_BASIS)
    width = max(1.3, 6 / len(classes))
    figure, panels = drawing.panels(count * len(classes), len(classes), (width, width))
    for place, panel in enumerate(panels):
        row, column = divmod(place, len(classes))
        drawing.draw_tensor(panel, _upright(bases[classes[column], row]), model._cells, bare=True)
        if row == 0:
            panel.set_title(drawing.text(model.classes_[classes[column]]), fontsize="medium")
        if column == 0:
            panel.set_ylabel(f"basis {row + 1}")
    drawing.title(figure, "Basis images", len(classes), len(bases), "classes")
    return figure


def _upright(basis: np.ndarray) -> np.ndarray:
    """A basis tensor's sign is arbitrary, and a face should not be drawn as its negative."""
    return -basis if np.nansum(basis) < 0 else basis


def match(model: Any, image: Any) -> Figure:
    """Draw one sample, its projection on the nearest class's subspace, and the least residuals."""
    bases, cells = np.asarray(drawing.fitted(model, "bases_", "classes to match")), model._cells
    if isinstance(image, xr.DataArray) and cells.dims and set(image.dims) == set(cells.dims):
        image = conformed(image, cells).transpose(*cells.dims)
    values = numeric_values(image, "image")
    values = to_host(values.compute() if hasattr(values, "compute") else values).astype(float)
    if values.shape != cells.shape:
        raise ValueError(f"image must be one sample of shape {cells.shape}, not {values.shape}.")
    axis = model.sample_dim if isinstance(model.sample_dim, int) else 0
    residuals = model.residuals(np.expand_dims(values, axis))[0]
    nearest = np.argsort(residuals, kind="stable")[:5]
    basis = bases[nearest[0]].reshape(bases.shape[1], -1)
    projection = np.nansum(basis * values.ravel(), axis=1) @ basis
    names = [drawing.text(label) for label in model.classes_[nearest]]
    figure, (left, middle, right) = drawing.panels(3)
    drawing.draw_tensor(left, values, cells, bare=True)
    drawing.draw_tensor(middle, projection, cells, bare=True)
    left.set_title("sample")
    middle.set_title(f"its match in class {names[0]}")
    right.barh(range(len(nearest)), residuals[nearest], tick_label=names)
    right.set(title="nearest classes", xlabel="residual")
    right.invert_yaxis()
    return figure
