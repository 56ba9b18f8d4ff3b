"""The route that compresses the first mode alone: the randomized range finder.

The data is taken as a matrix with one row for each entry of its first axis. Nothing as long as that
axis reaches the driver, except the basis itself.
"""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, like, namespace
from tensorflow_free_tl.algebra.modes import expand, mode_gram, mode_product, project, unfold
from tensorflow_free_tl.algebra.tucker import (
    Ranks,
    TuckerTensor,
    leading_vectors,
    orthonormal,
    spectrum,
)
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.solvers.decomposition.dense import hosvd
from tensorflow_free_tl.solvers.decomposition.scatter import decays_slowly, gaussian
from tensorflow_free_tl.solvers.decomposition.source import Source, box

_PAGE = 256
# Orthogonalising after the fact multiplies rounding errors by up to this factor.
_MAX_CONDITION = 100


@dataclass(frozen=True)
class CompressFirst:
    """Finds a basis of `widths[0]` vectors for the first mode.

    The other widths say how much of each other mode that basis should care about.
    """

    ranks: Ranks
    widths: Ranks
    exact: bool
    n_power_iter: int | None
    seed: int

    def start(self, source: Source) -> TuckerTensor:
        """Sketch the rows in one pass, and find the range and compress the data in another."""
        width = self.widths[0] or source.shape[0]
        if self.exact:
            rows = _square_root(source)
            return find_range(source, _directions(hosvd(rows, (None, *self.ranks[1:])), width))
        held = self._step(source, sketch_rows(source, width, self.seed))
        slow = decays_slowly(spectrum(mode_gram(held.core, 0))[0], self.ranks[0] or width)
        for _ in range(slow if self.n_power_iter is None else self.n_power_iter):
            held = self._step(source, held.core)
        return held

    def _step(self, source: Source, rows: np.ndarray) -> TuckerTensor:
        return find_range(source, _directions(hosvd(rows, (None, *self.widths[1:])), len(rows)))

    def refine(
        self, source: Source, model: TuckerTensor, held: TuckerTensor, worthwhile: float
    ) -> TuckerTensor:
        """Move the basis by a HOOI step from the model, and compress, all in one pass."""
        others = [None, *model.factors[1:]]
        rows = TuckerTensor(project(held.core, others), others)
        return find_range(source, _directions(rows, held.core.shape[0]))


def _directions(rows: TuckerTensor, count: int) -> np.ndarray:
    """Return the leading right singular vectors of some rows, (count, *cells)."""
    flat = unfold(rows.core, 0)
    vectors = leading_vectors(flat, 1, min(count, flat.shape[1]))
    return expand(vectors.T.reshape(-1, *rows.core.shape[1:]), rows.factors)


def sketch_rows(source: Source, count: int, seed: int) -> np.ndarray:
    """Return Gaussian combinations of the rows, (count, *cells), whatever the chunking."""
    sketch = source.sum(partial(_sketch, seed, count, source.shape), rows=16 * count)
    return sketch.astype(np.float64, copy=False)


def _sketch(seed: int, count: int, shape: tuple[int, ...], block: Block) -> Placed:
    rows = box(block)[0]
    pages = range(rows.start // _PAGE, (rows.stop - 1) // _PAGE + 1)
    weights = np.vstack([gaussian(seed, page, (_PAGE, count)) for page in pages])
    weights = weights[rows.start % _PAGE :][: rows.stop - rows.start]
    return _combined(like(weights, block.values), shape, block)


def _combined(weights: Array, shape: tuple[int, ...], block: Block) -> Placed:
    values = mode_product(block.values, weights.T, 0)
    return Placed(values, (0, *block.origin[1:]), (weights.shape[1], *shape[1:]))


def _square_root(source: Source) -> np.ndarray:
    """Return a few rows with the same Gram matrix as the data's, and so the same decomposition."""
    values, vectors = spectrum(source.sum(_gram, whole=True))
    return (vectors * np.sqrt(values)).T.reshape(-1, *source.shape[1:])


def _gram(block: Block) -> Array:
    xp = namespace(block.values)
    flat = xp.astype(unfold(block.values, 0), xp.float64, copy=False)
    return flat.T @ flat


def find_range(source: Source, directions: np.ndarray) -> TuckerTensor:
    """Return the data compressed on an orthonormal basis of its products with `directions`.

    The products are taken back to the data in the same pass, and both are orthogonalised after.
    If that would lose digits, or blocks hold only parts of rows, it takes a second pass.

    Parameters
    ----------
    source : Source of (n_rows, *cells)
    directions : array of (width, *cells), with width at most n_rows
    """
    kernel = partial(_there_and_back, directions.astype(source.dtype), source.shape, source.tiled)
    tall, core = source.sum(kernel, rows=16 * len(directions))
    tall = tall.astype(np.float64, copy=False)
    others = [None] * (len(source.shape) - 1)
    mix = _whitening(tall)
    basis = orthonormal(tall) if mix is None else tall @ mix
    if mix is None or core is None:
        core = source.sum(partial(_back, basis, source.shape), rows=16 * len(directions))
        return TuckerTensor(core.astype(np.float64, copy=False), [basis, *others])
    return TuckerTensor(mode_product(core, mix.T, 0), [basis, *others])


def _there_and_back(
    directions: np.ndarray, shape: tuple[int, ...], tiled: bool, block: Block
) -> tuple[Placed, Array | None]:
    local = directions[(slice(None), *box(block)[1:])]
    local = like(local.reshape(len(local), prod(local.shape[1:])), block.values)
    tall = unfold(block.values, 0) @ local.T
    back = None if tiled else mode_product(block.values, tall.T, 0)
    return Placed(tall, block.origin[:1], shape[:1]), back


def _back(basis: np.ndarray, shape: tuple[int, ...], block: Block) -> Placed:
    return _combined(like(basis[box(block)[0]], block.values), shape, block)


def _whitening(tall: np.ndarray) -> np.ndarray | None:
    """Return the matrix that makes the columns orthonormal, unless they are too near dependent."""
    gram = tall.T @ tall
    norms = np.sqrt(np.diag(gram))
    if not norms.all():
        return None
    values, vectors = spectrum(gram / norms / norms[:, None])
    if values[-1] * _MAX_CONDITION**2 < values[0]:
        return None
    return (vectors / np.sqrt(values)) @ vectors.T / norms[:, None]
