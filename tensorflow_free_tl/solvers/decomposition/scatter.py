"""Each mode's leading directions, from one pass that leaves the first axis free.

A mode's scatter is the Gram matrix of its unfolding, after the other modes were projected. With no
projection that starts an HOSVD, with random ones it is a sketch, and with the current factors it is
a HOOI step. The scatter of a long mode is never formed, only multiplied by a few probing vectors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, like, namespace
from tensorflow_free_tl.algebra.modes import mode_gram, mode_inner, mode_product, project_others
from tensorflow_free_tl.algebra.tucker import Bases, leading_vectors, rows_at, spectrum
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.solvers.decomposition.source import Source, box, placed, projected_shape

Probes = Mapping[int, np.ndarray | None]
"""For each mode of interest, vectors of (size, n_probes), or None to get the whole scatter."""


@dataclass(frozen=True)
class Scatter:
    """A mode's scatter matrix, or its product with the `probes`."""

    product: np.ndarray
    probes: np.ndarray | None

    def leading(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the largest eigenvalues and their vectors; lower bounds, if it was probed."""
        if self.probes is None:
            values, vectors = spectrum(self.product)
            return values[:count], np.ascontiguousarray(vectors[:, :count])
        # Nystrom's approximation draws half a power iteration more from the same product.
        values, vectors = spectrum(self.probes.T @ self.product)
        floor = max(1e-14 * values[0], np.finfo(float).tiny)
        root = self.product @ (vectors / np.sqrt(values + floor))
        vectors = leading_vectors(root, 0, count)
        return np.sum((vectors.T @ root) ** 2, axis=1), vectors

    def along(self, vectors: np.ndarray) -> float:
        """Return the energy in the span of some vectors, which must be the first probes if any."""
        product = self.product @ vectors if self.probes is None else self.product
        return float(np.vdot(vectors, product[:, : vectors.shape[1]]))


def gaussian(seed: int, key: int, shape: tuple[int, int]) -> np.ndarray:
    """Return a standard normal matrix that depends on nothing but the seed and the key."""
    return np.random.default_rng([seed, key]).standard_normal(shape)


def decays_slowly(values: np.ndarray, rank: int) -> bool:
    """Tell from a sketch's eigenvalues whether a power iteration could gain 1% or so.

    Each leading direction leaks in proportion to the first discarded eigenvalue over its own, and
    oversampling divides that leak.
    """
    if len(values) <= rank or values[rank] <= 1e-12 * values[0]:
        return False
    return bool(np.sum(values[rank] / values[:rank]) > 0.02 * (len(values) - rank))


def scatters(source: Source, bases: Bases, probes: Probes) -> dict[int, Scatter]:
    """Return the scatter of each probed mode, with every other mode projected on its basis."""
    modes = list(probes)
    shapes = [projected_shape(source.shape, _without(bases, mode)) for mode in modes]
    shrink = partial(_shrink, bases, modes, source.shape)
    products = source.sum_in_stages(shrink, partial(_summarise, probes), shapes)
    return {m: Scatter(product, probes[m]) for m, product in zip(modes, products, strict=True)}


def _without(bases: Bases, mode: int) -> Bases:
    return [*bases[:mode], None, *bases[mode + 1 :]]


def _shrink(bases: Bases, modes: list[int], shape: tuple[int, ...], block: Block) -> list[Placed]:
    parts = project_others(block.values, rows_at(bases, box(block)), modes)
    return [
        placed(part, block, _without(bases, mode), shape)
        for mode, part in zip(modes, parts, strict=True)
    ]


def _summarise(probes: Probes, parts: list[Array]) -> list[Array]:
    xp = namespace(parts[0])
    products, previous = [], None
    for (mode, vectors), part in zip(probes.items(), parts, strict=True):
        # Squaring halves the digits, and float32 has too few to spare.
        if part is not previous:
            previous, wide = part, xp.astype(part, xp.float64, copy=False)
        if vectors is None:
            products.append(mode_gram(wide, mode))
        else:
            products.append(mode_inner(wide, mode_product(wide, like(vectors.T, wide), mode), mode))
    return products
