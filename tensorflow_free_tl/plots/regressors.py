"""Plots of fitted regressors."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.plots import drawing

_MAX_COMPONENTS = 11


def _chosen(outputs: Axes, output: Any) -> list[int]:
    """Return the flat positions of the outputs to draw."""
    if output is None:
        return drawing.spread(outputs.size)
    places = outputs.label(np.arange(outputs.size))
    try:
        if isinstance(output, str) and outputs.dims:
            output = {outputs.dims[0]: output}
        if isinstance(output, Mapping):
            # `coef_` adds the suffix to a dimension that the inputs also have.
            names = {f"{dim}_output": dim for dim in outputs.dims or ()}
            found = places.sel({names.get(dim, dim): label for dim, label in output.items()})
        else:
            found = places[output]
    except (AttributeError, IndexError, KeyError) as error:
        examples = [drawing.cell_name(outputs, i) or "y" for i in drawing.spread(outputs.size, 4)]
        raise ValueError(
            f"The model has no output {output!r}; its outputs are {outputs.dims or outputs.shape}, "
            f"such as {'; '.join(examples)}."
        ) from error
    found = np.ravel(found)
    return found[drawing.spread(len(found))].tolist()


def weights(model: Any, output: Any = None) -> Figure:
    """Draw the weight tensors.

    `output` is a position, a tuple of positions, a label, or a dict of labels by dimension. By
    default up to twelve outputs are drawn.
    """
    coef = np.asarray(drawing.fitted(model, "coef_", "weights"))
    outputs, cells = model._outputs, model._cells
    chosen = _chosen(outputs, output)
    figure, panels = drawing.tensor_panels(len(chosen), cells)
    for panel, index in zip(panels, chosen, strict=True):
        values = coef.reshape(outputs.size, -1)[index]
        if image := drawing.draw_tensor(panel, values, cells, drawing.largest(values)):
            figure.colorbar(image, ax=panel, shrink=0.8)
        panel.set_title(drawing.cell_name(outputs, index))
    words = "Weights of the reduced inputs" if "reduction" in model.metadata_ else "Weights"
    drawing.title(figure, words, len(chosen), outputs.size, "outputs")
    return figure


def components(model: Any, output: Any = None) -> Figure:
    """Draw one output's weights beside its rank-one terms; by default the first that has any."""
    coef = np.asarray(drawing.fitted(model, "coef_", "weights"))
    factors = drawing.fitted(model, "factors_", "rank-one components")
    outputs, cells, ranks = model._outputs, model._cells, np.ravel(model.rank_)
    index = int(np.argmax(ranks > 0)) if output is None else _chosen(outputs, output)[0]
    name = drawing.cell_name(outputs, index)
    if ranks[index] < 1:
        raise ValueError(f"The weights{name and ' of '}{name} have no rank-one components.")
    modes = factors.values() if isinstance(factors, dict) else factors
    matrices = [np.asarray(mode).reshape(outputs.size, *mode.shape[-2:])[index] for mode in modes]
    total = coef.reshape(outputs.size, *cells.shape)[index]
    pictures = {"sum": total}
    for term in range(min(ranks[index], _MAX_COMPONENTS)):
        product = reduce(np.multiply.outer, [matrix[:, term] for matrix in matrices])
        pictures[f"component {term + 1}"] = np.where(np.isnan(total), np.nan, product)
    limit = max(map(drawing.largest, pictures.values()))
    figure, panels = drawing.tensor_panels(len(pictures), cells)
    for panel, (heading, values) in zip(panels, pictures.items(), strict=True):
        image = drawing.draw_tensor(panel, values, cells, limit)
        panel.set_title(heading)
    if image:
        figure.colorbar(image, ax=panels, shrink=0.8)
    words = f"Rank-one components{name and ' of '}{name}"
    drawing.title(figure, words, len(pictures) - 1, ranks[index], "components")
    return figure


def convergence(model: Any) -> Figure:
    """Draw how far each output's objective is above its final value, by iteration."""
    history = np.asarray(drawing.fitted(model, "history_", "history of its objective"))
    outputs, finals = model._outputs, np.ravel(model.objective_)
    figure, (panel,) = drawing.panels(1, size=(4, 2.6))
    lines = []
    for steps, final in zip(history.reshape(outputs.size, -1), finals, strict=True):
        excess = np.append(steps[~np.isnan(steps)], final) / (final or 1) - (final != 0)
        lines += panel.plot(np.maximum(excess, 0), marker=".", alpha=0.8)
    panel.set_yscale("symlog", linthresh=1e-6)
    panel.set(xlabel="iteration", ylabel="objective / final objective - 1", title="Convergence")
    panel.set_ylim(bottom=-2e-7)
    drawing.whole_ticks(panel.xaxis)
    if 1 < outputs.size <= 10:
        drawing.legend(panel, lines, [drawing.cell_name(outputs, i) for i in range(outputs.size)])
    return figure


def search(model: Any) -> Figure:
    """Draw the validation error against strength, a line for each rank, for up to 12 outputs."""
    results = drawing.fitted(model, "cv_results_", "search results")
    name, outputs = "alpha" if "alpha" in results else "C", model._outputs
    errors, strengths = (
        results[key].values.reshape(*results[key].shape[:2], -1) for key in ("mean_error", name)
    )
    ranks = [f"rank {rank}" for rank in results[results["mean_error"].dims[0]].values]
    chosen = drawing.spread(outputs.size)
    figure, panels = drawing.panels(len(chosen))
    for panel, index in zip(panels, chosen, strict=True):
        lines = panel.plot(strengths[..., index].T, errors[..., index].T, marker=".")
        baseline = np.ravel(results["baseline_error"])[index]
        lines.append(panel.axhline(baseline, color="0.4", linestyle=":"))
        best = np.ravel(getattr(model, f"{name}_"))[index], np.ravel(results["best_error"])[index]
        lines += panel.plot(*best, "k*", markersize=11)
        tried = strengths[..., index]
        if (tried > 0).any():
            smallest = {"linthresh": tried[tried > 0].min()} if (tried == 0).any() else {}
            panel.set_xscale("symlog" if smallest else "log", **smallest)
        # An overfitted candidate can be so far off that it would flatten the rest.
        if panel.get_ylim()[1] > 2 * baseline > best[1]:
            panel.set_ylim(0.9 * best[1], 2 * baseline)
        metric = f"validation {results.attrs['metric'].upper()}"
        panel.set(xlabel=name, ylabel=metric, title=drawing.cell_name(outputs, index))
    names = [*ranks, "the mean", "chosen"]
    figure.legend(lines, names, loc="outside right center", fontsize="small", frameon=False)
    drawing.title(figure, "Error by rank and strength", len(chosen), outputs.size, "outputs")
    return figure
