"""What the plots share: grids of panels, names as plain text, and pictures of tensors."""

import io
from collections.abc import Sequence
from math import ceil, sqrt
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tensorflow_free_tl.labelled.axes import Axes

MAX_PANELS = 12
DOTS_PER_INCH = 100
_MAX_LETTERS = 32
_MAX_TICKS = 5
_STRIP = 4
"""A picture this many times wider than high, or higher than wide, is stretched to its panel."""


def text(label: Any) -> str:
    """Return a user's label in a form that Matplotlib draws letter for letter."""
    if isinstance(label, np.datetime64):
        label = np.datetime_as_string(label, unit="auto")
    words = f"{label:.4g}" if isinstance(label, float | np.floating) else str(label)
    if len(words) > _MAX_LETTERS:
        words = words[: _MAX_LETTERS - 1] + "…"
    return words.replace("$", r"\$")


def fitted(model: Any, attribute: str, what: str) -> Any:
    """Return the attribute that a plot needs, or say that this model has none."""
    value = getattr(model, attribute, None)
    if value is None:
        raise ValueError(f"This {type(model).__name__} has no {what} to plot.")
    return value


def labels_along(axes: Axes, axis: int) -> np.ndarray | None:
    """Return an axis's coordinate, if it has one."""
    if axes.dims is None or axes.coords is None or axes.dims[axis] not in axes.coords.coords:
        return None
    return axes.coords[axes.dims[axis]].values


def axis_name(axes: Axes, axis: int) -> str:
    """Return an axis's name, or its number."""
    return text(axes.dims[axis]) if axes.dims else f"mode {axis}"


def cell_name(axes: Axes, flat: int, noun: str = "output") -> str:
    """Name one cell by its labels, or by its position."""
    index = np.unravel_index(flat, axes.shape)
    labels = [labels_along(axes, axis) for axis in range(len(index))]
    names = [
        str(i) if along is None else text(along[i]) for i, along in zip(index, labels, strict=True)
    ]
    prefix = f"{noun} " if labels and all(along is None for along in labels) else ""
    return prefix + ", ".join(names)


def spread(count: int, most: int = MAX_PANELS) -> list[int]:
    """Return evenly spaced positions, at most so many."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def title(figure: Figure, words: str, shown: int, total: int, noun: str) -> None:
    """Title the figure, saying so if it leaves something out."""
    figure.suptitle(words if shown == total else f"{words} ({shown} of {total} {noun})")


def panels(
    count: int, columns: int = 4, size: tuple[float, float] = (3.4, 2.8)
) -> tuple[Figure, list[Any]]:
    """Return a figure with this many panels, in rows."""
    rows = ceil(count / columns)
    columns = ceil(count / rows)
    scale = 1.5 if count == 1 else 1
    inches = (scale * size[0] * columns, scale * size[1] * rows + 0.4)
    figure = Figure(figsize=inches, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def tensor_panels(count: int, cells: Axes) -> tuple[Figure, list[Any]]:
    """Return panels for pictures of these cells: wide ones for a strip, such as the tropics."""
    sizes = [size for size in cells.shape if size > 1]
    if len(sizes) == 2 and sizes[1] >= _STRIP * sizes[0]:
        return panels(count, 1 if count <= 4 else 2, (7, 1.8))
    return panels(count)


def rendered(figure: Figure, kind: str = "png") -> bytes:
    """Return a figure as the bytes of a file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def legend(panel: Any, lines: Sequence[Any], names: Sequence[str]) -> None:
    """Add a legend. Given apart from the lines, names may start with an underscore."""
    panel.legend(lines, names, fontsize="small", frameon=False)


def whole_ticks(axis: Any) -> None:
    """Tick a Matplotlib axis at whole numbers only."""
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def draw_tensor(
    panel: Any, values: np.ndarray, cells: Axes, limit: float | None = None, *, bare: bool = False
) -> Any:
    """Draw one mode as a line, two as an image, and more as images of the first two, side by side.

    With a `limit`, colours diverge from zero up to it; without, they are greys. Returns the image,
    or None for a line.
    """
    modes = [mode for mode, size in enumerate(cells.shape) if size > 1] or [0]
    values = values.reshape([cells.shape[mode] for mode in modes])
    if values.ndim == 1:
        panel.plot(values, marker="." if len(values) < 40 else "")
        _label(panel.xaxis, cells, modes[0])
        return None
    if rises := _rises(cells, modes[0]):
        values = values if values.ndim == 2 else values[::-1]
    picture = _mosaic(values)
    colours = colormaps["gray" if limit is None else "RdBu_r"].with_extremes(bad="0.75")
    image = panel.imshow(
        picture,
        cmap=colours,
        vmin=limit and -limit,
        vmax=limit,
        origin="lower" if rises and values.ndim == 2 else "upper",
        aspect="equal" if 1 / _STRIP < picture.shape[0] / picture.shape[1] < _STRIP else "auto",
        interpolation="nearest",
    )
    panel.set(xticks=[], yticks=[])
    if not bare and values.ndim == 2:
        _label(panel.yaxis, cells, modes[0])
        _label(panel.xaxis, cells, modes[1])
    elif not bare:
        names = [axis_name(cells, mode) for mode in modes]
        panel.set_ylabel(names[0])
        panel.set_xlabel(f"{names[1]}\n(a tile for each {', '.join(names[2:])})")
    return image


def largest(values: np.ndarray) -> float:
    """Return the largest magnitude, or 1 if there is none, as the end of a colour scale."""
    return float(np.abs(values).max(initial=0, where=np.isfinite(values))) or 1.0


def _rises(cells: Axes, mode: int) -> bool:
    """Images count rows from the top, but a physical coordinate such as latitude should rise."""
    rows = labels_along(cells, mode)
    if rows is None or rows.dtype.kind not in "iuf":
        return False
    physical = rows.dtype.kind == "f" or axis_name(cells, mode).lower() in ("lat", "latitude")
    return physical and bool(rows[0] < rows[-1])


def _mosaic(values: np.ndarray) -> np.ndarray:
    """Lay the (first, second) slices out in rows, with gaps of NaN."""
    height, width = values.shape[:2]
    tiles = np.moveaxis(values.reshape(height, width, -1), 2, 0).astype(float)
    across = min(len(tiles), ceil(sqrt(len(tiles) * min(height / width, 100))))
    down = ceil(len(tiles) / across)
    padding = ((0, down * across - len(tiles)), (0, 1), (0, 1))
    grid = np.pad(tiles, padding, constant_values=np.nan).reshape(down, across, height + 1, -1)
    return grid.transpose(0, 2, 1, 3).reshape(down * (height + 1), -1)[:-1, :-1]


def _label(axis: Any, cells: Axes, mode: int) -> None:
    labels = labels_along(cells, mode)
    places, values = _ticks(np.arange(cells.shape[mode]) if labels is None else labels)
    axis.set_ticks(places, [text(value) for value in values])
    axis.set_label_text(axis_name(cells, mode))


def _ticks(labels: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the places and values of ticks: round numbers, if the labels run evenly."""
    if labels.dtype.kind in "iuf" and len(labels) > _MAX_TICKS:
        first, last = float(labels[0]), float(labels[-1])
        step = (last - first) / (len(labels) - 1)
        if step and np.allclose(np.diff(labels.astype(float)), step, rtol=0.01, atol=0):
            whole = labels.dtype.kind != "f"
            locator = MaxNLocator(_MAX_TICKS, steps=[1, 2, 3, 5, 10], integer=whole)
            values = np.asarray(locator.tick_values(*sorted((first, last))))
            # Rounding error would otherwise label zero as 5.551e-17.
            values[np.abs(values) < 1e-9 * abs(step)] = 0
            places = (values - first) / step
            inside = (places >= -0.5) & (places <= len(labels) - 0.5)
            return places[inside], values[inside].astype(int if whole else float)
    chosen = spread(len(labels), _MAX_TICKS - 1)
    return chosen, labels[chosen]
