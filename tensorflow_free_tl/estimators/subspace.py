"""Classification by the nearest Tucker subspace."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from array_api_compat import is_dask_array
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from tensorflow_free_tl import progress
from tensorflow_free_tl.algebra.arrays import Array, namespace
from tensorflow_free_tl.algebra.tucker import Ranks, attainable
from tensorflow_free_tl.blocks import memo
from tensorflow_free_tl.blocks.block import Block
from tensorflow_free_tl.blocks.mapping import map_samples
from tensorflow_free_tl.blocks.missing import masked, refuse_gaps
from tensorflow_free_tl.blocks.opening import open_blocks
from tensorflow_free_tl.blocks.plan import Plan, size_text
from tensorflow_free_tl.blocks.threads import thread_map
from tensorflow_free_tl.estimators import ranks as ranking
from tensorflow_free_tl.estimators.base import TensorEstimator
from tensorflow_free_tl.estimators.class_reading import batches, read_classes, rows_at
from tensorflow_free_tl.estimators.parameters import NONE, integer, seed_of
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.inputs import Samples, split_samples
from tensorflow_free_tl.labelled.targets import one_per_sample, per_sample, sample_weights
from tensorflow_free_tl.solvers.decomposition import subspaces
from tensorflow_free_tl.solvers.decomposition.fixed_rank import decompose
from tensorflow_free_tl.solvers.decomposition.routes import Options
from tensorflow_free_tl.solvers.decomposition.source import Source
from tensorflow_free_tl.solvers.decomposition.survey import survey

# Validation draws at most this many samples a class, and this many cells in all.
_VALIDATED_SAMPLES, _VALIDATED_CELLS = 1000, 2**24
_VALIDATED_CLASSES = 100


class SubspaceClassifier(ClassifierMixin, TensorEstimator):
    """Gives each class a few orthonormal basis tensors, and a sample the class that leaves least.

    Parameters
    ----------
    rank : tuple, dict or int, optional
        The basis tensors' rank in each of a sample's modes, as for `Tucker`. By default it is
        chosen by cross-validation on the training samples.
    n_basis : int, optional
        Basis tensors for each class; a class that spans fewer gets those that it spans. By default
        it is chosen in the same way.
    sample_dim : str or int, optional
        By default the first.
    random_state : int, optional
        Seeds the sketches of large classes. None is seed 0.
    device : {"cpu", "cuda"}

    Attributes
    ----------
    classes_ : array of (n_classes,)
    bases_ : array of (n_classes, n_basis_, *modes)
        Zero for those that a class lacks, and NaN in cells that every sample lacks.
    singular_values_ : array of (n_classes, n_basis_)
        The norm of the class's samples along each basis tensor.
    rank_ : tuple of int
    n_basis_ : int
    """

    _rules = {"rank": ranking.RANK, "n_basis": integer(1) | NONE}  # noqa: RUF012
    _saved = ("classes_", "_bases", "_norms", "_land", "rank_", "n_basis_")

    def __init__(
        self,
        rank: Any = None,
        n_basis: int | None = None,
        *,
        sample_dim: Any = None,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any) -> "SubspaceClassifier":
        """Fit each class's basis to X, (n_samples, *modes); y is labels or a coordinate name."""
        samples, labels, members = self._accept(X, y)
        blocks = open_blocks(samples.values, device=self.device, tiles=True)
        self._check_size(members, samples.cells, self.n_basis or 1, blocks.memory.driver)
        land = survey(blocks).land
        read = partial(read_classes, samples.values, land=land, dtype=blocks.dtype)
        ranks, n_basis = self._settings(samples.cells, members, read)
        n_basis = self._check_size(members, samples.cells, n_basis, blocks.memory.driver)
        fit_class = partial(self._fit_class, (n_basis, *ranks), seed_of(self.random_state))
        limit = blocks.memory.driver // (4 * 8 * samples.cells.size)
        fitted: list[tuple[np.ndarray, np.ndarray]] = []
        for batch in batches([len(rows) for rows in members], limit):
            if len(rows := members[batch[0]]) > limit:
                fitted.append(fit_class(rows_at(samples.values, rows), rows))
            else:
                arrays = read([members[index] for index in batch])
                # What is in memory is quicker to redo than to checkpoint.
                with memo.using(None):
                    fitted += thread_map(fit_class, arrays)
            progress.report("Classes", len(fitted), len(members))
        self._start_fit(samples.cells)
        self.classes_, self._land, self.n_basis_ = labels, land, n_basis
        self._bases, self._norms = (np.stack(parts) for parts in zip(*fitted, strict=True))
        self.rank_ = tuple(r or n for r, n in zip(ranks, samples.cells.shape, strict=True))
        return self

    def plan(self, X: Any, y: Any = None) -> Plan:
        """Say what `fit` would do, without reading X."""
        samples, _, members = self._accept(X, y)
        blocks = open_blocks(samples.values, device=self.device, tiles=True)
        n_basis = self._check_size(members, samples.cells, self.n_basis or 64, np.inf)
        limit = blocks.memory.driver // (4 * 8 * samples.cells.size)
        count = len(list(batches([len(rows) for rows in members], limit)))
        searches = self.rank is None or self.n_basis is None
        route = "cross-validation, then " * searches + f"HOOI for each of {len(members)} classes"
        passes = f"{1 + searches}, and 1 over the samples of each of {count} groups of classes"
        basis_bytes = 8 * n_basis * samples.cells.size
        held = min(blocks.memory.driver, 32 * samples.cells.size * samples.axis.size)
        return Plan(
            route, passes, blocks.nbytes, held + len(members) * basis_bytes, 2 * basis_bytes
        )

    def residuals(self, X: Any) -> Any:
        """Return the share of each sample's energy outside each subspace, (n_samples, n_classes).

        A blank sample has residual 1 for every class.
        """
        axis, values = self._residuals(X)
        return (axis + self._class_axis()).label(values, "residual")

    def decision_function(self, X: Any) -> Any:
        """Return minus the residuals; for two classes, the first's residual minus the second's."""
        axis, values = self._residuals(X)
        if len(self.classes_) == 2:
            return axis.label(values[:, 0] - values[:, 1])
        return (axis + self._class_axis()).label(-values)

    def predict(self, X: Any) -> Any:
        """Return the class with the least residual, the first of equals; lazily if X is lazy."""
        axis, values = self._residuals(X)
        nearest = values.argmin(axis=1)
        if is_dask_array(nearest):
            return axis.label(nearest.map_blocks(self.classes_.take, meta=self.classes_[:0]))
        return axis.label(self.classes_[nearest])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of samples that are classified correctly, matching y to X by label."""
        axis = self._new_samples(X).axis
        right = np.asarray(self.predict(X)) == _labels(y, axis)
        return float(np.average(right, weights=sample_weights(sample_weight, axis)))

    @property
    def bases_(self) -> Any:
        self._check_fitted()
        bases = self._bases if self._land is None else np.where(self._land, np.nan, self._bases)
        return (self._basis_axes() + self._cells).label(bases)

    @property
    def singular_values_(self) -> Any:
        self._check_fitted()
        return self._basis_axes().label(self._norms) if self._cells.dims else self._norms

    def _class_axis(self) -> Axes:
        return Axes.named("class", self.classes_)

    def _basis_axes(self) -> Axes:
        return self._class_axis() + Axes.named("basis", self.n_basis_)

    def _accept(self, X: Any, y: Any) -> tuple[Samples, np.ndarray, list[np.ndarray]]:
        self.check_params()
        samples = split_samples(X, self.sample_dim)
        if self.rank is not None:
            ranking.ranks_for(self.rank, samples.cells)
        labels, codes = np.unique(_labels(y, samples.axis), return_inverse=True)
        if len(labels) < 2:
            raise ValueError(f"y has only one class, {labels[0]!r}; at least two are needed.")
        edges = np.cumsum(np.bincount(codes))[:-1]
        return samples, labels, np.split(np.argsort(codes, kind="stable"), edges)

    @staticmethod
    def _check_size(members: list[np.ndarray], cells: Axes, n_basis: int, limit: float) -> int:
        """Return the most basis tensors that any class can have, unless they would not fit."""
        n_basis = int(min(n_basis, max(map(len, members)), cells.size))
        if (needed := 8 * len(members) * n_basis * cells.size) > limit:
            raise MemoryError(
                f"The bases of {len(members)} classes take {size_text(needed)}, and there is room "
                f"for {size_text(limit)}. Lower n_basis, or use smaller samples."
            )
        return n_basis

    def _settings(self, cells: Axes, members: list[np.ndarray], read: Any) -> tuple[Ranks, int]:
        if self.rank is None:
            candidates = subspaces.candidate_ranks(cells.shape)
        else:
            candidates = [ranking.ranks_for(self.rank, cells)]
        if len(candidates) == 1 and self.n_basis is not None:
            return candidates[0], self.n_basis
        room = _VALIDATED_CELLS // cells.size
        members = _spread(members, min(_VALIDATED_CLASSES, max(2, room // 5)))
        most = min(_VALIDATED_SAMPLES, max(5, room // len(members)))
        drawn = read([np.array(_spread(rows, most)) for rows in members])
        n_basis = self.n_basis and min(self.n_basis, max(map(len, drawn)), cells.size)
        ranks, chosen = subspaces.choose_ranks(drawn, candidates, n_basis)
        return ranks, self.n_basis or chosen

    def _fit_class(
        self, ranks: Ranks, seed: int, values: Array, rows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one class's basis tensors and their singular values, padded with zeros."""
        named = {} if rows is None else {"row": rows}
        source = Source(values, partial(open_blocks, device=self.device, rows=named))
        source.prepare(None, None if rows is None else 0.0)
        found = decompose(source, attainable(ranks, source.shape), Options(seed=seed))
        model, count = found.model.fix_signs(), ranks[0] or 1
        norms = model.singular_values(0)
        return subspaces.basis_tensors(model, count), np.pad(norms, (0, count - len(norms)))

    def _residuals(self, X: Any) -> tuple[Axes, Any]:
        samples = self._new_samples(X)
        kernel = partial(_residuals, self._bases, self._land)
        # Residuals are differences from 1, of which float32 would leave too few digits.
        options: dict = {"device": self.device, "block_dtype": "float64", "block_bytes": 2**24}
        return samples.axis, map_samples(
            kernel, samples.values, self.classes_.shape, float, **options
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Subspaces pass through the origin, so they cannot tell apart opposite blobs in a plane.
        tags.classifier_tags.poor_score = True
        return tags


def _spread(items: Any, most: int) -> list:
    """Return at most `most` items, evenly spaced."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _labels(y: Any, axis: Axes) -> np.ndarray:
    if y is None:
        raise ValueError("SubspaceClassifier requires y to be passed, but the target y is None.")
    labels = one_per_sample(y, axis, "y") if isinstance(y, str) else per_sample(y, axis, "y")[0]
    labels = column_or_1d(labels, warn=True)
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"y is NaN or None for {missing.sum()} samples, first {missing.argmax()}.")
    if labels.dtype.kind == "f":
        if np.isinf(labels).any():
            raise ValueError("y contains infinity, which is not a class.")
        check_classification_targets(labels)
    elif labels.dtype.kind == "O" and len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError("y mixes text with other labels; make them all of one type.")
    return labels


def _residuals(bases: np.ndarray, land: np.ndarray | None, block: Block) -> Array:
    refuse_gaps(block, land)
    xp = namespace(block.values)
    return xp.clip(1 - xp.sum(subspaces.shares(masked(block.values, land), bases), axis=2), min=0.0)
