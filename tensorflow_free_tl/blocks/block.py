"""What a kernel receives, and what it may return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, to_host


@dataclass(frozen=True)
class Block:
    """Part of a larger array, in floating point, in any array library. Kernels never modify it.

    `origin` is the index of its first cell in the whole array. `rows` holds the matching slices
    of the per-sample NumPy arrays that were given when the blocks were opened.
    """

    values: Array
    origin: tuple[int, ...]
    rows: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Placed:
    """A kernel's result that is added at `origin` into an array of `shape`, zero elsewhere.

    Leading entries suffice for both: ``Placed(rows, (start,), (n_samples,))`` stacks rows.
    With an empty `shape`, results are joined along their last axis, in the order of origins.
    """

    values: Array
    origin: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Scatter:
    """A kernel's sum of products about its own means, merged without cancellation (Chan et al.).

    `products` is ``sum(w * outer(a - mean_a, b - mean_b))``, or its diagonal, or its trace.
    A finished sum holds it as a dict of these four fields.
    """

    weight: float
    mean_a: Array
    mean_b: Array
    products: Array

    def __add__(self, other: "Scatter") -> "Scatter":
        weight = self.weight + other.weight
        share = other.weight / weight
        gap_a, gap_b = other.mean_a - self.mean_a, other.mean_b - self.mean_b
        left = gap_a * (self.weight * share)
        products = (left[:, None] if self.products.ndim == 2 else left) * gap_b
        if not self.products.ndim:
            products = left @ gap_b
        products += self.products
        products += other.products
        return Scatter(weight, self.mean_a + share * gap_a, self.mean_b + share * gap_b, products)


Kernel: TypeAlias = Callable[[Block], Any]
"""Returns arrays, numbers, `Placed`, `Scatter` or None, nested in any dicts, lists and tuples."""


@dataclass(frozen=True)
class _Mosaic:
    tiles: dict[tuple[int, ...], Array]
    shape: tuple[int, ...]


def add(total: Any, share: Any, widen: Callable[[Array], Array] = lambda array: array) -> Any:
    """Add one kernel result, or one partial sum, to another; None counts as zero.

    `widen` is applied to each first term, so that sums can run in float64.
    """
    if share is None:
        return total
    if isinstance(share, dict):
        total = total or {}
        return total | {key: add(total.get(key), share[key], widen) for key in share}
    if isinstance(share, list | tuple):
        terms = zip(total or [None] * len(share), share, strict=True)
        return [add(left, right, widen) for left, right in terms]
    if isinstance(share, Placed):
        share = _Mosaic({share.origin: share.values}, share.shape)
    if isinstance(share, _Mosaic):
        return _Mosaic(add(total and total.tiles, share.tiles), share.shape)
    if total is None:
        return share if isinstance(share, Scatter) else widen(share)
    return total + share


def _over_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _over_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_over_leaves(function, value) for value in tree]
    return None if tree is None else function(tree)


def on_host(total: Any) -> Any:
    """Bring a partial sum back from the device."""

    def fetch(leaf: Any) -> Any:
        if isinstance(leaf, _Mosaic):
            return _Mosaic(on_host(leaf.tiles), leaf.shape)
        if isinstance(leaf, Scatter):
            return Scatter(leaf.weight, *map(to_host, (leaf.mean_a, leaf.mean_b, leaf.products)))
        return to_host(leaf)

    return _over_leaves(fetch, total)


def assembled(total: Any) -> Any:
    """Turn the placed parts of a finished sum into whole arrays."""

    def assemble(leaf: Any) -> Any:
        if isinstance(leaf, Scatter):
            return vars(leaf)
        if not isinstance(leaf, _Mosaic):
            return leaf
        if not leaf.shape:
            return np.concatenate([leaf.tiles[origin] for origin in sorted(leaf.tiles)], axis=-1)
        first = next(iter(leaf.tiles.values()))
        # The untouched pages of np.zeros would fault twice, once to be read and once written.
        whole = np.full((*leaf.shape, *first.shape[len(leaf.shape) :]), 0, first.dtype)
        for origin, tile in leaf.tiles.items():
            whole[tuple(slice(o, o + n) for o, n in zip(origin, tile.shape, strict=False))] += tile
        return whole

    return _over_leaves(assemble, total)
