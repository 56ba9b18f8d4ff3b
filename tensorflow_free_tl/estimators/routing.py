"""Clusters in target space, and the classifier that sends new samples to them."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import pairwise_distances_argmin
from sklearn.tree import DecisionTreeClassifier

from tensorflow_free_tl.algebra.arrays import to_host
from tensorflow_free_tl.blocks.base import Blocks
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.estimators.forest import Forest

MIN_CLUSTER = 10
"""A cluster with fewer samples is dissolved into its neighbours."""

_KMEANS_SAMPLES = 50_000
_MOST_SAMPLES, _FEWEST_SAMPLES, _SAMPLE_BYTES = 20_000, 5_000, 2**28
_FORESTS, _TREES_EACH = 4, 25


def _spread_out(n: int, most: int) -> np.ndarray:
    return np.arange(min(n, most)) * n // min(n, most)


def clustered(
    y: np.ndarray, weights: np.ndarray | None, n_clusters: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k-means centres of the targets, and each sample's cluster."""
    known = ~np.isnan(y)
    mean = np.sum(y, axis=0, where=known, dtype=float) / np.maximum(known.sum(axis=0), 1)
    y = np.where(known, y, mean)
    some = np.sort(np.random.default_rng(seed).permutation(len(y))[:_KMEANS_SAMPLES])
    distinct = len(np.unique(y[some], axis=0))
    kmeans = KMeans(
        max(1, min(n_clusters, distinct, len(y) // MIN_CLUSTER)), n_init=3, random_state=seed
    )
    centres = kmeans.fit(
        y[some], sample_weight=None if weights is None else weights[some]
    ).cluster_centers_
    while True:
        labels = pairwise_distances_argmin(y, centres)
        sizes = np.bincount(labels, minlength=len(centres))
        if len(centres) == 1 or sizes.min() >= MIN_CLUSTER:
            return centres, labels
        centres = np.delete(centres, sizes.argmin(), axis=0)


@dataclass(frozen=True)
class Router:
    """Classifies samples by the values of some of their cells; without a classifier, all as 0."""

    cells: np.ndarray
    classifier: Any

    def __call__(self, block: Block) -> np.ndarray:
        if self.classifier is None:
            return np.zeros(block.values.shape[0], int)
        return self.classifier.predict(_features(block, self.cells))


def _features(block: Block, cells: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
    flat = to_host(block.values).reshape(block.values.shape[0], -1)[rows]
    chosen = flat if len(cells) == flat.shape[1] else np.take(flat, cells, axis=1)
    return chosen.astype(np.float32, copy=False)


def trained_router(
    blocks: Blocks,
    land: np.ndarray | None,
    rows: np.ndarray,
    labels: np.ndarray,
    classifier: Any,
    seed: int,
) -> Router:
    """Train on a bounded table: so many of the samples in `rows`, and if need be of their cells."""
    cells = np.arange(prod(blocks.shape[1:])) if land is None else np.flatnonzero(~land)
    if not labels.any():
        return Router(cells, None)
    room = min(_SAMPLE_BYTES, blocks.memory.task // 4) // 4
    n_rows = int(np.clip(room // len(cells), _FEWEST_SAMPLES, _MOST_SAMPLES))
    random = np.random.default_rng(seed)
    # Sorting by cluster first gives each its share of the table.
    shuffled = random.permutation(len(rows))
    by_cluster = shuffled[np.argsort(labels[shuffled], kind="stable")]
    chosen = np.sort(by_cluster[_spread_out(len(rows), n_rows)])
    cells = np.sort(random.permutation(cells)[: max(1, room // len(chosen))])
    table = blocks.sum(partial(_table, rows[chosen], cells))
    train = partial(_trained, table, labels[chosen])
    if classifier is not None:
        (fitted,) = blocks.each(train, [clone(classifier)])
        if not isinstance(
            fitted, RandomForestClassifier | ExtraTreesClassifier | DecisionTreeClassifier
        ):
            return Router(cells, fitted)
        return Router(cells, Forest.of(getattr(fitted, "estimators_", [fitted]), fitted.classes_))
    seeds = random.integers(2**31, size=_FORESTS)
    forests = blocks.each(
        train, [RandomForestClassifier(_TREES_EACH, random_state=s) for s in seeds]
    )
    trees = [tree for forest in forests for tree in forest.estimators_]
    return Router(cells, Forest.of(trees, forests[0].classes_))


def _table(rows: np.ndarray, cells: np.ndarray, block: Block) -> Placed | None:
    start = block.origin[0]
    first, last = np.searchsorted(rows, [start, start + block.values.shape[0]])
    if first == last:
        return None
    return Placed(_features(block, cells, rows[first:last] - start), (int(first),), (len(rows),))


def _trained(table: np.ndarray, labels: np.ndarray, classifier: Any) -> Any:
    return classifier.fit(table, labels)
