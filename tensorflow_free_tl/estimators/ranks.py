"""The `rank` parameter of the decompositions, and labels for the modes that it shrinks."""

from collections.abc import Mapping
from functools import reduce
from math import prod
from numbers import Integral
from operator import add
from typing import Any

from tensorflow_free_tl.algebra.tucker import Bases, Ranks
from tensorflow_free_tl.estimators.parameters import NONE, Rule, integer, list_of
from tensorflow_free_tl.labelled.axes import Axes

_ONE = integer(1) | NONE
RANK = (
    integer(1)
    | list_of(_ONE)
    | Rule(
        lambda v: isinstance(v, Mapping) and all(map(_ONE.accepts, v.values())),
        "a dict of those by dimension name",
    )
    | NONE
)


def mode_name(axes: Axes, mode: int) -> str:
    """Name a mode for a message."""
    return repr(axes.dims[mode]) if axes.dims else f"mode {mode}"


def ranks_for(rank: Any, axes: Axes) -> Ranks:
    """Return a rank for each axis. One number stands for all of them, as far as each is long."""
    if isinstance(rank, Integral):
        return tuple(min(int(rank), size) for size in axes.shape)
    if isinstance(rank, Mapping):
        if unknown := [name for name in rank if name not in (axes.dims or ())]:
            known = f"those to choose from are {axes.dims}" if axes.dims else "X has no names"
            raise ValueError(f"rank names the dimension {unknown[0]!r}, but {known}.")
        rank = [rank.get(dim) for dim in axes.dims or axes.shape]
    if len(rank) != len(axes.shape):
        raise ValueError(
            f"rank has {len(rank)} entries, but {len(axes.shape)} are needed: one for each of the "
            f"modes {axes.dims or axes.shape}, with None to leave a mode alone."
        )
    for mode, size in enumerate(axes.shape):
        if rank[mode] is not None and rank[mode] > size:
            raise ValueError(
                f"rank is {rank[mode]} for {mode_name(axes, mode)}, which has size {size}."
            )
    if all(entry is None for entry in rank):
        raise ValueError("rank leaves every mode alone; give at least one a number.")
    return tuple(None if entry is None else int(entry) for entry in rank)


def check_attainable(ranks: Ranks, axes: Axes) -> None:
    """Refuse ranks that no tensor has."""
    sizes = [rank or size for rank, size in zip(ranks, axes.shape, strict=True)]
    for mode, rank in enumerate(ranks):
        if rank and rank > (others := prod(sizes) // rank):
            raise ValueError(
                f"No tensor has rank {tuple(sizes)}: that of {mode_name(axes, mode)} can be at "
                f"most {others}, the product of the others."
            )


def component_axis(axes: Axes, mode: int, rank: int) -> Axes:
    """Return the axis that takes the place of a decomposed mode."""
    return Axes.named(f"{axes.dims[mode]}_component", rank) if axes.dims else Axes((rank,))


def core_axes(axes: Axes, factors: Bases) -> Axes:
    """Return the axes of a core; modes that are left alone keep their labels."""
    parts = [
        axes.pick(mode) if factor is None else component_axis(axes, mode, factor.shape[1])
        for mode, factor in enumerate(factors)
    ]
    return reduce(add, parts)


def by_mode(axes: Axes, values: list[Any]) -> Any:
    """Return a list for plain axes, and for named ones a dict without the modes left alone."""
    if axes.dims is None:
        return values
    return {dim: value for dim, value in zip(axes.dims, values, strict=True) if value is not None}


def labelled_factors(axes: Axes, factors: Bases) -> Any:
    """Return the factors as users see them."""
    labelled = [
        None if f is None else (axes.pick(mode) + component_axis(axes, mode, f.shape[1])).label(f)
        for mode, f in enumerate(factors)
    ]
    return by_mode(axes, labelled)


def labelled_spectra(axes: Axes, spectra: list[Any]) -> Any:
    """Return each mode's singular values as users see them."""
    labelled = [
        None if values is None else component_axis(axes, mode, len(values)).label(values)
        for mode, values in enumerate(spectra)
    ]
    return by_mode(axes, labelled)
