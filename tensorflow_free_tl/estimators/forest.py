"""Decision trees as plain arrays, which save without pickle and outlive scikit-learn releases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, end to end; `children` is (nodes, 2), and -1 at a leaf.

    `shares` is (nodes, classes): the part of each class among a node's training samples.
    """

    roots: np.ndarray
    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    shares: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Any], classes: np.ndarray) -> "Forest":
        """Copy scikit-learn's fitted decision trees."""
        nodes = [tree.tree_ for tree in trees]
        roots = np.cumsum([0] + [tree.node_count for tree in nodes[:-1]])
        local = [np.column_stack([tree.children_left, tree.children_right]) for tree in nodes]
        children = [np.where(c < 0, -1, c + root) for c, root in zip(local, roots, strict=True)]
        return cls(
            roots,
            np.concatenate(children).astype(np.int32),
            np.concatenate([np.maximum(tree.feature, 0) for tree in nodes]).astype(np.int32),
            np.concatenate([tree.threshold for tree in nodes]),
            np.concatenate([tree.value[:, 0] for tree in nodes]).astype(np.float32),
            classes,
        )

    def check(self, n_features: int) -> None:
        """Refuse arrays that would index out of range or never reach a leaf."""
        n_nodes = len(self.children)
        inner = self.children[:, 0] >= 0
        onward = (self.children > np.arange(n_nodes)[:, None]) & (self.children < n_nodes)
        if not (
            self.feature.shape == self.threshold.shape == (n_nodes,)
            and self.shares.shape == (n_nodes, len(self.classes))
            and onward[inner].all()
            and np.all((self.roots >= 0) & (self.roots < n_nodes))
            and np.all((self.feature >= 0) & (self.feature < n_features))
        ):
            raise ValueError("The model's forest is damaged: its nodes do not form trees.")

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the class with the largest mean share, for float32 (samples, features)."""
        n_samples, n_features = features.shape
        values, children = features.ravel(), self.children.ravel()
        leaves = np.repeat(self.roots, n_samples)
        starts = np.tile(np.arange(n_samples) * n_features, len(self.roots))
        walking, nodes = np.arange(len(leaves)), leaves
        while walking.size:
            right = values[starts + self.feature[nodes]] > self.threshold[nodes]
            nodes = children[2 * nodes + right]
            if not (going := nodes >= 0).all():
                walking, nodes, starts = walking[going], nodes[going], starts[going]
            leaves[walking] = nodes
        votes = self.shares[leaves.reshape(-1, n_samples)].sum(axis=0, dtype=float)
        return self.classes[votes.argmax(axis=1)]
