"""Multilinear principal components: the HOOI of centred samples, with their axis left free."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from tensorflow_free_tl import progress
from tensorflow_free_tl.algebra.arrays import Array, namespace
from tensorflow_free_tl.algebra.modes import project, unfold
from tensorflow_free_tl.algebra.tucker import Bases, Ranks, leading_vectors, signs, spectrum
from tensorflow_free_tl.blocks.block import Block
from tensorflow_free_tl.blocks.plan import size_text
from tensorflow_free_tl.solvers.decomposition.dense import hosvd
from tensorflow_free_tl.solvers.decomposition.fixed_error import cheapest_ranks
from tensorflow_free_tl.solvers.decomposition.routes import LARGE, Options
from tensorflow_free_tl.solvers.decomposition.scatter import gaussian, scatters
from tensorflow_free_tl.solvers.decomposition.short_modes import compress
from tensorflow_free_tl.solvers.decomposition.source import Source

_MAX_GRAM = 1024
_MAX_GATHERED = 2**27
_FIRST_GUESS = 32
_POWER_ITERATIONS = 2

Spectra = dict[int, tuple[np.ndarray, np.ndarray]]
"""For each mode, leading eigenvalues and their vectors."""


@dataclass(frozen=True)
class Components:
    """A factor for each mode but the first, and the energy of each projected cell."""

    factors: Bases
    energies: np.ndarray
    n_iter: int
    converged: bool


def is_wide(shape: tuple[int, ...]) -> bool:
    """Tell whether one mode outnumbers its fibres, so that it is best solved from their side."""
    longest = max(shape[1:])
    return max(_MAX_GRAM, prod(shape) // longest) < longest and prod(shape) <= _MAX_GATHERED


def working_values(shape: tuple[int, ...], ranks: Ranks) -> int:
    """Return how many numbers the scatters of a pass take."""
    pairs = zip(shape[1:], ranks[1:], strict=True)
    return sum(n * (n if n <= _MAX_GRAM else min(n, 2 * r + 10)) for n, r in pairs if r)


def principal_components(
    source: Source, ranks: Ranks | None, share: float, options: Options
) -> Components:
    """Find factors of given ranks, or else of the lowest that keep a `share` of the energy."""
    energies = None
    if ranks is None:
        factors = _enough_factors(source, share, options.seed)
    elif is_wide(source.shape):
        factors = hosvd(compress(source, [None] * len(ranks)).core, ranks).factors
    else:
        spectra = _spectra(source, ranks, options.seed)
        factors = _factors(spectra, ranks)
        if len(ranks) == 2 and ranks[1] and source.shape[1] <= _MAX_GRAM:
            # This is PCA from the whole scatter, whose eigenvalues are the energies.
            energies = spectra[1][0][: ranks[1]]
    n_iter, converged = 1, True
    if sum(factor is not None for factor in factors) > 1:
        factors, n_iter, converged = _iterate(source, factors, options)
    factors = [None if factor is None else factor * signs(factor) for factor in factors]
    energies = _energies(source, factors) if energies is None else energies
    return Components(factors, energies, n_iter, converged)


def _factors(spectra: Spectra, ranks: Ranks) -> Bases:
    return [spectra[mode][1][:, :rank] if rank else None for mode, rank in enumerate(ranks)]


def _spectra(source: Source, counts: Ranks, seed: int) -> Spectra:
    """Return at least `counts` eigenpairs of each mode's scatter, with nothing projected."""
    shape, alone = source.shape, [None] * len(source.shape)
    wanted = {mode: count for mode, count in enumerate(counts) if count}
    if (needed := 32 * working_values(shape, counts)) > 3 * source.memory.task:
        raise MemoryError(
            f"Ranks {counts[1:]} need about {size_text(needed)} in each task. Ask for lower ranks "
            "or less explained variance."
        )
    widths = {m: 2 * count + 10 for m, count in wanted.items() if shape[m] > _MAX_GRAM}
    probes: dict = dict.fromkeys(wanted)
    probes |= {m: gaussian(seed, m, (shape[m], w)) for m, w in widths.items() if 2 * w < shape[m]}
    spectra: Spectra = {}
    for _ in range(1 + _POWER_ITERATIONS):
        for mode, scatter in scatters(source, alone, probes).items() if probes else ():
            spectra[mode] = scatter.leading(scatter.product.shape[1])
        probes = {m: spectra[m][1] for m, vectors in probes.items() if vectors is not None}
    return spectra


def _enough_factors(source: Source, share: float, seed: int) -> Bases:
    """Start from ranks that are sure to keep enough, and lower them as far as the data allows."""
    n_modes = len(source.shape) - 1
    # The loss of a Tucker approximation is at most the sum of those of its modes.
    each = 1 - (1 - share) / n_modes
    if is_wide(source.shape):
        tensor = compress(source, [None] * (1 + n_modes)).core
        factors: Bases = [None, *(_gathered_factor(tensor, m + 1, each) for m in range(n_modes))]
    else:
        factors = _streamed_factors(source, each, seed)
    if n_modes == 1:
        return factors
    energies = _energies(source, factors)
    ranks = cheapest_ranks(energies, max(0, energies.sum() - share * source.energy), [0] * n_modes)
    return [f if f is None else f[:, :r] for f, r in zip(factors, (0, *ranks), strict=True)]


def _gathered_factor(tensor: np.ndarray, mode: int, share: float) -> np.ndarray:
    matrix = unfold(tensor, mode)
    is_long = matrix.shape[0] > matrix.shape[1]
    values, vectors = spectrum(matrix.T @ matrix if is_long else matrix @ matrix.T)
    count = min(_count(values, share * values.sum()), len(values))
    if not is_long:
        return vectors[:, :count]
    if values[count - 1] <= 1e-6 * values[0]:
        return leading_vectors(tensor, mode, count)
    return matrix @ (vectors[:, :count] / np.sqrt(values[:count]))


def _streamed_factors(source: Source, share: float, seed: int) -> Bases:
    """Return factors that each keep a share of the energy, widening the sketches until they do."""
    limits = [min(size, source.size // size) for size in source.shape[1:]]
    guess = _FIRST_GUESS
    while True:
        spectra = _spectra(source, (None, *(min(guess, limit) for limit in limits)), seed)
        ranks = [
            min(_count(values, share * source.energy), limit)
            for (values, _), limit in zip(spectra.values(), limits, strict=True)
        ]
        # Of a sketch, only the leading `guess` directions can be trusted.
        sketched = [len(values) < len(vectors) for values, vectors in spectra.values()]
        if all(rank <= guess or not partly for rank, partly in zip(ranks, sketched, strict=True)):
            return _factors(spectra, (None, *ranks))
        guess *= 4


def _count(values: np.ndarray, needed: float) -> int:
    return int(np.searchsorted(np.cumsum(values), needed)) + 1


def _iterate(source: Source, factors: Bases, options: Options) -> tuple[Bases, int, bool]:
    """Update all modes at once, in one pass a sweep; return the best factors that were seen."""
    best, most = factors, -np.inf
    sweeps = options.max_iter or (1 if source.size > LARGE else 10)
    for sweep in range(1, sweeps + 1):
        ranks = {mode: factor.shape[1] for mode, factor in enumerate(factors) if factor is not None}
        probes = {mode: _probes(factors[mode], mode, options.seed) for mode in ranks}  # type: ignore[arg-type]
        found = scatters(source, factors, probes)
        first = min(ranks)
        kept = found[first].along(factors[first])  # type: ignore[arg-type]
        progress.report("HOOI", sweep, sweeps)
        if kept - most <= options.tol * source.energy:
            progress.report("HOOI", sweep, sweep)
            return factors if kept > most else best, sweep, True
        best, most = factors, kept
        factors = [found[m].leading(ranks[m])[1] if m in ranks else None for m in range(len(best))]
    # Only a step in one mode alone is sure to gain without being measured.
    return [factors[m] if m == first else old for m, old in enumerate(best)], sweeps, False


def _probes(factor: np.ndarray, mode: int, seed: int) -> np.ndarray | None:
    size, rank = factor.shape
    if size <= max(_MAX_GRAM, 2 * rank + 10):
        return None
    return np.hstack([factor, gaussian(seed, mode, (size, 10)) / np.sqrt(size)])


def _energies(source: Source, factors: Bases) -> np.ndarray:
    return source.sum(partial(_squares, factors), whole=True)


def _squares(factors: Bases, block: Block) -> Array:
    xp = namespace(block.values)
    return xp.sum(project(block.values, factors) ** 2, axis=0, dtype=xp.float64)
