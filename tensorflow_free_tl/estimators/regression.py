"""What all regressors share: labelled predictions and their score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from tensorflow_free_tl.algebra.arrays import Array, like, namespace, rows_times
from tensorflow_free_tl.blocks.block import Block, Kernel
from tensorflow_free_tl.blocks.mapping import map_samples
from tensorflow_free_tl.blocks.missing import masked, refuse_gaps
from tensorflow_free_tl.estimators.base import TensorEstimator
from tensorflow_free_tl.estimators.training import Training, targets_of
from tensorflow_free_tl.labelled.inputs import Samples, split_like
from tensorflow_free_tl.labelled.matching import matched
from tensorflow_free_tl.labelled.targets import sample_weights


@dataclass(frozen=True)
class Affine:
    """Predicts a block: `tensors` is (outputs, cells), and `shift` is taken off X first."""

    tensors: np.ndarray
    intercepts: np.ndarray
    land: np.ndarray | None
    shift: np.ndarray | None

    def __call__(self, block: Block) -> Array:
        values = masked(block.values, self.land)
        xp = namespace(values)
        samples = xp.reshape(values, (values.shape[0], -1))
        intercepts = self.intercepts
        if self.shift is not None:
            samples = samples - like(self.shift, samples)
            intercepts = intercepts + self.tensors @ self.shift
        with np.errstate(invalid="ignore", over="ignore"):
            products = rows_times(like(self.tensors, samples), samples.T).T
            total = float(xp.sum(products[:, 0]))
        if not math.isfinite(total):
            refuse_gaps(block, self.land)
        return products + like(intercepts, products, xp.float64)


class TensorRegressor(MultiOutputMixin, RegressorMixin, TensorEstimator, ABC):
    """Base of the regressors."""

    _saved: ClassVar[tuple[str, ...]] = ("_outputs", "_target", "n_passes_")

    device: str
    sample_dim: Hashable | None

    @abstractmethod
    def _kernel(self) -> Kernel:
        """Return what turns a block into predictions of (samples, outputs)."""

    def _start_regression(self, training: Training) -> None:
        self._start_fit(training.samples.cells)
        self._outputs, self._target = training.outputs, training.target

    def _new_samples(self, X: Any) -> Samples:
        """Also apply the reduction that the commands may have put ahead of the model."""
        self._check_fitted()
        name, sample_dim = type(self).__name__, self._sample_dim()
        if (reduction := self.metadata_.get("reduction")) is not None:
            raw = split_like(X, self.metadata_["unreduced"], sample_dim, name)
            X, sample_dim = reduction.transform((raw.axis + reduction._cells).label(raw.values)), 0
        return split_like(X, self._cells, sample_dim, name)

    def _sample_dim(self) -> Hashable | None:
        return self.sample_dim

    def _predictions(self, samples: Samples) -> Array:
        kernel, shape = self._kernel(), (self._outputs.size,)
        plain = isinstance(kernel, Affine) and kernel.land is None and kernel.shift is None
        return map_samples(
            kernel, samples.values, shape, float, device=self.device, one_product=plain
        )

    def predict(self, X: Any) -> Any:
        """Return predictions of (samples, *outputs): labelled if X is, and lazy if X is."""
        samples = self._new_samples(X)
        outputs = self._outputs.with_names("output") if samples.axis.dims else self._outputs
        return (samples.axis + outputs).label(self._predictions(samples), **self._target)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs; missing targets are left out."""
        samples = self._new_samples(X)
        if self._outputs.dims and hasattr(y, "dims"):
            y = matched(y, self._outputs, ("the model", "y")).transpose(..., *self._outputs.dims)
        true, outputs = targets_of(y, samples.axis)
        if outputs.size != self._outputs.size:
            raise ValueError(f"y has {outputs.size} outputs, and the model {self._outputs.size}.")
        weights = sample_weights(sample_weight, samples.axis)
        weights = np.ones(len(true)) if weights is None else weights
        predicted, known = np.asarray(self._predictions(samples)), ~np.isnan(true)
        if known.all():
            return float(r2_score(true, predicted, sample_weight=weights))
        scores = [
            r2_score(true[rows, i], predicted[rows, i], sample_weight=weights[rows])
            for i, rows in enumerate(known.T)
        ]
        return float(np.mean(scores))
