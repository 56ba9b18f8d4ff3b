"""Ranks from an error: decompose at growing ranks, then cut off as much as the error allows."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from tensorflow_free_tl.algebra.modes import squared_norm
from tensorflow_free_tl.algebra.tucker import Ranks, TuckerTensor, attainable
from tensorflow_free_tl.solvers.decomposition.dense import hooi
from tensorflow_free_tl.solvers.decomposition.fixed_rank import Decomposition, decompose, measured
from tensorflow_free_tl.solvers.decomposition.routes import Options
from tensorflow_free_tl.solvers.decomposition.source import Source

_FIRST_GUESS = 16

BEYOND_GRAM = 1e-6
"""Gram matrices cannot see errors below this, so there the guesses are refined by HOOI."""


def first_guess(shape: tuple[int, ...]) -> Ranks:
    """Return the ranks that are tried first."""
    return attainable((_FIRST_GUESS,) * len(shape), shape)


def decompose_within(source: Source, max_error: float, options: Options) -> Decomposition:
    """Return a decomposition with a relative error of at most `max_error`, as small as is found."""
    guess = first_guess(source.shape)
    if max_error < BEYOND_GRAM:
        options = replace(options, solver=options.solver.replace("hosvd", "hooi"))
    while True:
        wide = decompose(source, guess, options)
        # The margin keeps rounding from carrying the result just past the limit.
        spare = 0.998 * max_error**2 * measured(source, wide).energy - wide.lost
        ranks = guess
        if spare >= 0:
            ranks = cheapest_ranks(wide.model.core**2, spare, source.shape)
        grown = [2 * g if r == g else g for r, g in zip(ranks, guess, strict=True)]  # type: ignore[operator]
        if (larger := attainable(tuple(grown), source.shape)) == guess:
            result = _truncated(wide, attainable(ranks, source.shape), options)
            return replace(result, converged=bool(spare >= 0))
        guess = larger
        if source.land is not None:
            source.prepare(None, wide.model)


def cheapest_ranks(energies: np.ndarray, spare: float, costs: Sequence[int]) -> tuple[int, ...]:
    """Return the corner of a core that is cheapest to store, and loses at most `spare`.

    Parameters
    ----------
    energies : array
        The squares of the core's entries.
    costs : sequence of int
        How many numbers one more rank of each mode takes, outside the core.
    """
    # Losses are built from sums of what is cut off, since total minus kept would cancel.
    lost, kept = np.zeros(energies.shape), energies
    for mode in range(energies.ndim):
        tail = np.sum(kept, axis=tuple(range(mode + 1, energies.ndim)))
        beyond = np.zeros_like(tail)
        beyond[..., :-1] = np.cumsum(tail[..., :0:-1], axis=-1)[..., ::-1]
        lost += beyond.reshape(beyond.shape + (1,) * (energies.ndim - mode - 1))
        kept = np.cumsum(kept, axis=mode)
    ranks = np.ix_(*(np.arange(1.0, size + 1) for size in energies.shape))
    sizes = prod(ranks) + sum(cost * rank for cost, rank in zip(costs, ranks, strict=True))
    best = np.argmin(np.where(lost <= spare, sizes, np.inf))
    return tuple(int(index) + 1 for index in np.unravel_index(best, energies.shape))


def _truncated(wide: Decomposition, ranks: Ranks, options: Options) -> Decomposition:
    core = wide.model.core
    corners = [np.eye(size, rank) for size, rank in zip(core.shape, ranks, strict=True)]
    small = TuckerTensor(core[tuple(map(slice, ranks))], corners)
    if options.iterates:
        small = hooi(core, ranks, corners, wide.energy, options.tol)
    lost = wide.lost + squared_norm(core - small.full(core))
    model = small.ordered().within(wide.model.factors)
    return replace(wide, model=model, lost=lost)
