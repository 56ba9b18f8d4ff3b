"""A class's basis tensors, residuals from them, and the choice of their ranks by validation."""

from collections.abc import Sequence
from functools import partial
from math import ceil, prod

import numpy as np
from scipy.ndimage import convolve1d
from scipy.special import ndtr

from tensorflow_free_tl.algebra.arrays import Array, like, namespace
from tensorflow_free_tl.algebra.modes import expand, unfold
from tensorflow_free_tl.algebra.tucker import (
    Bases,
    Ranks,
    TuckerTensor,
    attainable,
    leading_vectors,
)
from tensorflow_free_tl.blocks.threads import thread_map
from tensorflow_free_tl.solvers.decomposition.dense import hosvd

_FOLDS = 5
_MAX_BASIS = 64
# A direction this much weaker than the class's strongest is rounding error, not data.
_NEGLIGIBLE = 1e-6


def basis_tensors(model: TuckerTensor, count: int) -> np.ndarray:
    """Return the core's slices along the samples, multiplied out and normalised (paper, fig. 4).

    The result is (count, *cells). Slices that are absent or empty give zeros, which match nothing.
    """
    norms = model.singular_values(0)
    used = int(np.sum(norms > _NEGLIGIBLE * norms[0]))
    unit = np.zeros((count, *model.core.shape[1:]))
    unit[:used] = (model.core[:used].T / norms[:used]).T
    return expand(unit, [None, *model.factors[1:]])


def shares(samples: Array, bases: np.ndarray) -> Array:
    """Return the share of each sample's energy along each basis tensor; 0 for a blank sample.

    Samples are (n, *cells), bases (n_classes, n_basis, *cells), and the result
    (n, n_classes, n_basis).
    """
    xp = namespace(samples)
    flat = unfold(samples, 0)
    with np.errstate(over="ignore"):
        energy = xp.vecdot(flat, flat)[:, None]
    if not xp.all((energy > 1e-30) & (energy < 1e30)):
        # Dividing by the largest entry first keeps the squares within range.
        largest = xp.max(xp.abs(flat), axis=1, keepdims=True)
        flat = flat / xp.where(largest > 0, largest, like(1, flat))
        energy = xp.clip(xp.vecdot(flat, flat), min=1.0)[:, None]
    products = flat @ like(bases.reshape(-1, flat.shape[1]), flat).T
    return xp.reshape(products**2 / energy, (flat.shape[0], *bases.shape[:2]))


def candidate_ranks(cells: tuple[int, ...]) -> list[Ranks]:
    """Return ranks that fall in even steps of scale, to about 4. Vectors have only the full."""
    candidates: list[Ranks] = [(None,) * len(cells)]
    if sum(size > 1 for size in cells) > 1:
        halvings = np.arange(1, np.log2(max(cells)) - 1.9, 0.5)
        candidates += [tuple(max(min(n, 4), ceil(n / 2**h)) for n in cells) for h in halvings]
    return candidates


def choose_ranks(
    classes: Sequence[np.ndarray], ranks: list[Ranks], n_basis: int | None
) -> tuple[Ranks, int]:
    """Return the candidate ranks, and the number of basis tensors, that validate best.

    `classes` holds each class's samples, (n, *cells). The folds are contiguous within each class.
    """
    cells, largest = classes[0].shape[1:], max(map(len, classes))
    most = n_basis or max(1, min(_MAX_BASIS, largest, prod(cells) - 1))
    folds = [margins for fold in range(_FOLDS) if (margins := _fold(classes, ranks, most, fold))]
    if not folds:
        return ranks[0], n_basis or 1
    errors = np.array([_smooth_error(np.concatenate(parts)) for parts in zip(*folds, strict=True)])
    # Neighbouring ranks have nearly the same true error, so averaging them removes mostly luck.
    errors = convolve1d(errors, [0.25, 0.5, 0.25], axis=0, mode="nearest")
    # Of equals, the most basis tensors win, since the final fit has more samples than a fold.
    errors = errors[:, -1:] if n_basis else errors[:, ::-1]
    level, fewer = np.unravel_index(np.argmin(errors.round(9)), errors.shape)
    return ranks[level], most - int(fewer)


def _fold(classes: Sequence[np.ndarray], ranks: list[Ranks], most: int, fold: int) -> list:
    """Return the held-out samples' margins for each candidate, (n, most) each."""
    # A class's only sample stays in training.
    held = [(np.arange(len(x)) * _FOLDS // len(x) == fold) & (len(x) > 1) for x in classes]
    labels = np.repeat(np.arange(len(classes)), [out.sum() for out in held])
    if not labels.size:
        return []
    samples = np.concatenate([x[out] for x, out in zip(classes, held, strict=True)])

    def explained(index: int) -> np.ndarray:
        bases = _nested_bases(classes[index][~held[index]], ranks, most)
        products = unit @ bases.reshape(-1, unit.shape[1]).T
        return np.cumsum(products.reshape(len(unit), len(ranks), most) ** 2, axis=2)

    unit = unfold(samples, 0).astype(np.float64)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), np.finfo(float).tiny)
    own, rival = np.zeros((2, len(unit), len(ranks), most))
    for index, kept in enumerate(thread_map(explained, range(len(classes)))):
        mine = labels == index
        own[mine], kept[mine] = kept[mine], 0
        np.maximum(rival, kept, out=rival)
    return list(((own - rival) / (2 + 1e-9 - own - rival)).transpose(1, 0, 2))


def _nested_bases(samples: np.ndarray, ranks: list[Ranks], most: int) -> np.ndarray:
    """Return (n_candidates, most, *cells). One HOSVD serves all candidates, each a corner of it."""
    samples = samples.astype(np.float64)
    lowered = [attainable((None, *rank), samples.shape) for rank in ranks]
    widest = tuple(max(r or 0 for r in column) or None for column in zip(*lowered, strict=True))
    rotated = hosvd(samples, widest)
    return np.stack([*map(partial(_corner_bases, samples, rotated, most), lowered)])


def _corner_bases(
    samples: np.ndarray, rotated: TuckerTensor, most: int, ranks: Ranks
) -> np.ndarray:
    core = samples
    factors: Bases = [None] * samples.ndim
    if any(ranks):
        core = rotated.core[tuple(map(slice, ranks))]
        factors = [
            f if f is None else f[:, :r] for f, r in zip(rotated.factors, ranks, strict=True)
        ]
    flat = unfold(core, 0)
    rows = leading_vectors(flat, 0, min(most, *flat.shape)).T @ flat
    return basis_tensors(TuckerTensor(rows.reshape(-1, *core.shape[1:]), factors), most)


def _smooth_error(margins: np.ndarray) -> np.ndarray:
    """Estimate the share of negative margins with a Gaussian kernel of Silverman's width.

    Counting mistakes would leave a few samples a class with ties and luck to choose by.
    """
    width = 1.06 * margins.std(axis=0) * len(margins) ** -0.2
    return ndtr(-margins / (width + 1e-12)).mean(axis=0)
