"""Plots of predictions against targets, which are matched as in `metrics`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tensorflow_free_tl import metrics
from tensorflow_free_tl.plots import drawing

_MAX_POINTS = 3000
_POSES = 6


def _in_units(words: str, y: Any) -> str:
    units = getattr(y, "attrs", {}).get("units")
    return f"{words} ({drawing.text(units)})" if units else words


def predictions(y_true: Any, y_pred: Any) -> Figure:
    """Draw predicted against true values, for up to 12 outputs and 3,000 samples."""
    pair = metrics.paired(y_true, y_pred)
    rows, chosen = drawing.spread(len(pair.true), _MAX_POINTS), drawing.spread(pair.outputs.size)
    true, predicted = (y[rows].reshape(len(rows), -1) for y in (pair.true, pair.predicted))
    figure, panels = drawing.panels(len(chosen), size=(3, 2.8))
    for panel, index in zip(panels, chosen, strict=True):
        panel.plot(true[:, index], predicted[:, index], ".", alpha=0.5, markersize=4)
        ends = min(panel.get_xlim() + panel.get_ylim()), max(panel.get_xlim() + panel.get_ylim())
        panel.plot(ends, ends, color="0.4", linewidth=1)
        panel.set(xlim=ends, ylim=ends, title=drawing.cell_name(pair.outputs, index))
        panel.set(xlabel=_in_units("true", y_true), ylabel="predicted")
    drawing.title(figure, "Predicted against true", len(chosen), pair.outputs.size, "outputs")
    return figure


def joint_errors(y_true: Any, y_pred: Any) -> Figure:
    """Draw each joint's mean distance from its true place, and the mean over all joints."""
    joints = metrics.as_joints(metrics.paired(y_true, y_pred)).outputs.pick(0)
    distances = np.asarray(metrics.mean_joint_distance(y_true, y_pred, per_joint=True))
    mean = metrics.mean_joint_distance(y_true, y_pred)
    figure, (panel,) = drawing.panels(1, size=(4, min(12, 0.8 + 0.13 * joints.size)))
    names = [drawing.cell_name(joints, joint, "joint") for joint in range(joints.size)]
    panel.barh(range(joints.size), distances, tick_label=names)
    panel.axvline(mean, color="0.2", linestyle=":")
    panel.set(xlabel=_in_units("mean distance", y_true), title=f"Error by joint (mean {mean:.3g})")
    panel.invert_yaxis()
    return figure


def skeletons(y_true: Any, y_pred: Any, bones: Sequence[tuple[Any, Any]]) -> Figure:
    """Draw six evenly spaced poses, predicted over true, from the side and the front.

    `bones` are pairs of joint labels or positions; those with an absent joint are skipped. The
    last coordinate is taken as upward.
    """
    pair = metrics.as_joints(metrics.paired(y_true, y_pred))
    labels = drawing.labels_along(pair.outputs, 0)
    places: dict[Any, int] = {place: place for place in range(pair.true.shape[1])}
    places |= {} if labels is None else {label: place for place, label in enumerate(labels)}
    ends = np.array([[places[a], places[b]] for a, b in bones if a in places and b in places])
    up = pair.true.shape[2] - 1
    if not ends.size or not up:
        raise ValueError("Skeletons need joints in 2 or 3 dimensions, and bones that name them.")
    poses = drawing.spread(len(pair.true), _POSES)
    figure, panels = drawing.panels(up * len(poses), len(poses), (1.8, 2.6))
    for place, panel in enumerate(panels):
        view, pose = place // len(poses), poses[place % len(poses)]
        lines = [
            panel.add_collection(LineCollection(y[pose][:, [view, up]][ends], colors=colour))
            for y, colour in ((pair.true, "0.5"), (pair.predicted, "C3"))
        ]
        panel.set(xticks=[], yticks=[], title="" if view else f"sample {pose}")
        panel.set_aspect("equal", adjustable="datalim")
        panel.autoscale()
    figure.legend(lines, ["true", "predicted"], loc="outside lower center", ncols=2, frameon=False)
    return figure


def cumulative_scores(models: Mapping[str, tuple[Any, Any]]) -> Figure:
    """Draw the share of predictions within each error, for ``{name: (y_true, y_pred)}``."""
    if not models:
        raise ValueError("There are no predictions to plot.")
    pairs = [metrics.paired(*pair) for pair in models.values()]
    reach = max(np.nanquantile(np.abs(p.predicted - p.true), 0.95) for p in pairs)
    tolerances = np.linspace(0, reach or 1, 200)
    figure, (panel,) = drawing.panels(1, size=(4, 2.6))
    scores = [metrics.cumulative_score(p.true, p.predicted, tolerances) for p in pairs]
    lines = panel.plot(tolerances, np.transpose(scores))
    xlabel = _in_units("absolute error", next(iter(models.values()))[0])
    panel.set(xlabel=xlabel, ylabel="% of predictions within it", title="Cumulative score")
    panel.set(xlim=(0, tolerances[-1]), ylim=(0, 101))
    drawing.legend(panel, lines, list(map(drawing.text, models)))
    return figure
