"""Checked input of a regression, and its folds."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, check_cv

from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.inputs import Samples, numeric_values, split_samples
from tensorflow_free_tl.labelled.targets import one_per_sample, per_sample, sample_weights


@dataclass(frozen=True)
class Training:
    """`y` is (samples, outputs), NaN where missing; `target` has its name and attributes."""

    samples: Samples
    y: np.ndarray
    outputs: Axes
    target: dict[str, Any]
    weights: np.ndarray | None
    groups: np.ndarray | None

    @classmethod
    def of(
        cls, X: Any, y: Any, sample_weight: Any, groups: Any, sample_dim: Hashable | None
    ) -> "Training":
        """Match everything to the samples of X, and refuse what cannot be fitted."""
        samples = split_samples(X, sample_dim)
        if y is None:
            raise ValueError("A regressor requires y to be passed, but the target y is None.")
        values, outputs = targets_of(y, samples.axis)
        weights = sample_weights(sample_weight, samples.axis)
        counted = values if weights is None else values[weights > 0]
        if (unseen := np.isnan(counted).all(axis=0)).any():
            index = np.unravel_index(unseen.argmax(), outputs.shape)
            where = f" of output {tuple(map(int, index))}" if index else ""
            raise ValueError(f"y is NaN in every sample{where}; there is nothing to fit it to.")
        if groups is not None:
            groups = one_per_sample(groups, samples.axis, "groups")
        name, attrs = getattr(y, "name", None), getattr(y, "attrs", {})
        target = {
            "name": name if isinstance(name, str) else None,
            "attrs": {key: str(attrs[key]) for key in ("units", "long_name") if key in attrs},
        }
        return cls(samples, values, outputs, target, weights, groups)

    @cached_property
    def missing(self) -> np.ndarray:
        """Where y is NaN."""
        return np.isnan(self.y)

    @property
    def usable(self) -> np.ndarray:
        """Which samples have a target for some output."""
        return np.logical_not(self.missing.all(axis=1))

    def default_folds(self) -> int:
        """Return ten, or five for large, wide samples, where each fold is a costly fit.

        Leaving out a fifth of ordered samples often leaves out a whole regime, and the search
        then picks too strong a penalty. With five to nine groups or samples, each is a fold.
        """
        cells = self.samples.cells.size
        wanted = 5 if cells > 512 and cells * len(self.y) > 10**7 else 10
        known = self.usable
        units = known.sum() if self.groups is None else _in_order(self.groups[known]).max() + 1
        return int(np.clip(units, 5, wanted))

    def folds(self, cv: Any, rows: np.ndarray | None = None) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return training and validation indices: the folds of all samples, cut down to `rows`.

        A number of folds gives contiguous ones, of whole groups if there are groups.
        """
        if rows is not None:
            inside = np.zeros(len(self.y), bool)
            inside[rows] = True
            if isinstance(cv, Integral):
                return self._contiguous(int(cv), inside, strict=False)
            return [(a[inside[a]], b[inside[b]]) for a, b in self.folds(cv)]
        if isinstance(cv, Integral):
            return self._contiguous(int(cv), np.ones(len(self.y), bool), strict=True)
        if isinstance(cv, str):
            raise ValueError(
                f"cv must be a number of folds or a splitter; got {cv!r}. (A saved model keeps "
                "only the description of its splitter.)"
            )
        y = self.y if self.outputs.shape else self.y[:, 0]
        splits = check_cv(cv).split(np.empty((len(y), 0)), y, self.groups)
        folds = [(np.asarray(train), np.asarray(test)) for train, test in splits]
        if not folds:
            raise ValueError("cv gave no folds; a generator of splits can be used only once.")
        if self.groups is not None:
            codes = _in_order(self.groups)
            if any(np.isin(codes[test], codes[train]).any() for train, test in folds):
                raise ValueError(
                    f"cv={cv!r} puts samples of one group on both sides of a split; use a number "
                    "of folds or a splitter of groups, such as GroupKFold."
                )
        return folds

    def _contiguous(
        self, n_folds: int, inside: np.ndarray, strict: bool
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Unless `strict`, a lone group is split after all, and few samples give fewer folds."""
        rows = np.flatnonzero(inside & self.usable)
        units = np.arange(len(rows)) if self.groups is None else _in_order(self.groups[rows])
        if (count := units.max(initial=-1) + 1) < n_folds and strict:
            what = f"n_samples={count}" if self.groups is None else f"{count} groups"
            raise ValueError(f"Cannot make cv={n_folds} folds of {what}; lower cv or bring more.")
        if count < 2:
            units, count = np.arange(len(rows)), len(rows)
        if count < 2:
            return []
        tests = [test[[0, -1]] for _, test in KFold(min(n_folds, count)).split(np.empty(count))]
        masks = [(units >= first) & (units <= last) for first, last in tests]
        return [(rows[~mask], rows[mask]) for mask in masks]


def targets_of(y: Any, axis: Axes) -> tuple[np.ndarray, Axes]:
    """Return y as floats of (samples, outputs) in the samples' order, and the outputs' axes."""
    values, outputs = per_sample(y, axis, "y")
    values = numeric_values(values, "y").reshape(len(values), -1)
    values = values if values.dtype in (np.float32, np.float64) else values.astype(float)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"y contains infinity {infinite.sum()} times, first in sample "
            f"{infinite.any(axis=1).argmax()}. Mark a missing target with NaN."
        )
    return values, outputs


def _in_order(labels: np.ndarray) -> np.ndarray:
    """Number the labels by first appearance."""
    return pd.factorize(labels, use_na_sentinel=False)[0]
