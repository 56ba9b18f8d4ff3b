"""A linear model for each cluster of targets, chosen for a new sample by a random forest."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from sklearn.base import clone, is_classifier

from tensorflow_free_tl.algebra.arrays import to_host
from tensorflow_free_tl.blocks.block import Block
from tensorflow_free_tl.blocks.mapping import map_samples
from tensorflow_free_tl.blocks.missing import refuse_gaps
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.estimators.base import TensorEstimator
from tensorflow_free_tl.estimators.forest import Forest
from tensorflow_free_tl.estimators.linear import LinearRegressor
from tensorflow_free_tl.estimators.parameters import CV, NONE, Rule, integer, list_of, seed_of
from tensorflow_free_tl.estimators.regression import Affine, TensorRegressor
from tensorflow_free_tl.estimators.regressors import TensorRidge
from tensorflow_free_tl.estimators.routing import Router, clustered, trained_router
from tensorflow_free_tl.estimators.training import Training
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.solvers.regression.sources import selected


@dataclass(frozen=True)
class _Routed:
    router: Router
    models: list[Affine]

    def clusters(self, block: Block) -> np.ndarray:
        refuse_gaps(block, self.models[0].land)
        return self.router(block)

    def __call__(self, block: Block) -> np.ndarray:
        clusters = self.clusters(block)
        predictions = np.empty((len(clusters), len(self.models[0].intercepts)))
        for cluster, model in enumerate(self.models):
            if members := selected(block, clusters == cluster):
                predictions[clusters == cluster] = to_host(model(members))
        return predictions


class LocalRegressor(TensorRegressor):
    """Piecewise linear regression: k-means on the targets, and a regressor for each cluster.

    A classifier learns each sample's cluster from X, and so picks the model for a new sample.
    All clusters are fitted in the same passes over the data.

    Parameters
    ----------
    regressor : TensorRidge, TensorSVR, TensorRidgeCV or TensorSVRCV, optional
        Fitted to each cluster; by default ``TensorRidge()``.
    n_clusters : int, or a list to choose from by validation MAE
        Clusters of fewer than 10 samples are dissolved into their neighbours.
    classifier : scikit-learn classifier, optional
        By default a random forest of 100 trees. It is trained on at most 20,000 flattened
        samples, and on a random choice of their cells where those would pass 256 MB. To be saved,
        it must be a decision tree, a random or extra-trees forest, or a `SubspaceClassifier`.
    cv : int, scikit-learn splitter or list of splits
        The folds that choose among several `n_clusters`.
    sample_dim, random_state, device
        As for `TensorRidge`.

    Attributes
    ----------
    n_clusters_ : int
    cluster_centers_ : (cluster, *outputs)
    regressors_ : list
        The fitted regressor of each cluster.
    cv_results_ : Dataset or None
        ``error`` by (n_clusters, fold), if there was a choice.
    n_passes_ : int
    """

    _rules: ClassVar = {
        "regressor": Rule(lambda v: isinstance(v, LinearRegressor), "one of the tensor regressors")
        | NONE,
        "n_clusters": integer(1) | list_of(integer(1)),
        "classifier": Rule(lambda v: hasattr(v, "fit") and is_classifier(v), "a classifier") | NONE,
        "cv": CV,
    }
    _saved: ClassVar[tuple[str, ...]] = (
        *TensorRegressor._saved,
        *("regressors_", "n_clusters_", "cluster_centers_", "cv_results_", "_saved_router"),
    )

    def __init__(
        self,
        regressor: LinearRegressor | None = None,
        n_clusters: int | Sequence[int] = 4,
        *,
        classifier: Any = None,
        cv: Any = 3,
        sample_dim: Hashable | None = None,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def check_params(self) -> None:
        super().check_params()
        self._template().check_params()

    def _template(self) -> LinearRegressor:
        template = TensorRidge() if self.regressor is None else clone(self.regressor)
        if self.device != "cpu":
            template.device = self.device
        if self.sample_dim is not None:
            template.sample_dim = self.sample_dim
        return template

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Plan:
        """Return the route, passes and memory of `fit`, or refuse as it would; X is not read."""
        self.check_params()
        template = self._template()
        training = Training.of(X, y, sample_weight, groups, template.sample_dim)
        sets = np.array_split(np.arange(len(training.y)), np.max(self.n_clusters))
        plan = template._problem(training, sets)[0].plan()
        again = "; again for each fold and n_clusters" if np.size(self.n_clusters) > 1 else ""
        return replace(plan, passes=f"{plan.passes}, and 1 for the classifier{again}")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Cluster the targets, then fit the regressors and the classifier.

        The arguments are those of `TensorRidgeCV.fit`.
        """
        self.check_params()
        training = Training.of(X, y, sample_weight, groups, self._template().sample_dim)
        seed, choices = seed_of(self.random_state), np.atleast_1d(self.n_clusters)
        self.n_passes_, results, best = 0, None, choices[0]
        if len(choices) > 1:
            folds = training.folds(self.cv)
            errors = [
                [self._validated(training, k, seed, *fold) for fold in folds] for k in choices
            ]
            results = xr.Dataset(
                {"error": (("n_clusters", "fold"), errors)},
                {"n_clusters": choices},
                {"metric": "mae"},
            )
            best = choices[np.argmin(np.mean(errors, axis=1))]
        centres, self.regressors_, self._router = self._fitted(
            training, best, seed, np.arange(len(training.y))
        )
        self._start_regression(training)
        self.n_clusters_, self.cv_results_ = len(centres), results
        self.cluster_centers_ = (Axes.named("cluster", len(centres)) + self._outputs).label(centres)
        return self

    def _fitted(
        self, training: Training, n_clusters: int, seed: int, rows: np.ndarray
    ) -> tuple[np.ndarray, list[LinearRegressor], Router]:
        weights = training.weights
        rows = rows[training.usable[rows]]
        rows = rows if weights is None else rows[weights[rows] > 0]
        centres, labels = clustered(
            training.y[rows], None if weights is None else weights[rows], n_clusters, seed
        )
        sets = [rows[labels == cluster] for cluster in range(len(centres))]
        problem, fitted = self._template()._fit_sets(training, sets)
        regressors = [self._template()._adopt(training, problem, models) for models in fitted]
        router = trained_router(problem.blocks, problem.land, rows, labels, self.classifier, seed)
        self.n_passes_ += problem.blocks.n_passes
        return centres, regressors, router

    def _validated(
        self, training: Training, n_clusters: int, seed: int, train: np.ndarray, test: np.ndarray
    ) -> float:
        _, regressors, router = self._fitted(training, n_clusters, seed, np.sort(train))
        kernel, y = _Routed(router, [model._kernel() for model in regressors]), training.y
        predicted = map_samples(
            kernel, training.samples.values, y.shape[1:], float, device=self.device
        )
        errors = np.ma.masked_invalid(np.abs(np.asarray(predicted[test]) - y[test]))
        weights = None if training.weights is None else training.weights[test]
        self.n_passes_ += 1
        return float(np.ma.average(errors, axis=0, weights=weights).mean())

    def _kernel(self) -> _Routed:
        return _Routed(self._router, [model._kernel() for model in self.regressors_])

    def _sample_dim(self) -> Hashable | None:
        return self.regressors_[0].sample_dim

    def predict_cluster(self, X: Any) -> Any:
        """Return the cluster whose model predicts each sample."""
        samples = self._new_samples(X)
        clusters = map_samples(self._kernel().clusters, samples.values, (), int)
        return samples.axis.label(clusters, "cluster")

    @property
    def _saved_router(self) -> dict[str, Any]:
        classifier = self._router.classifier
        if not isinstance(classifier, Forest | TensorEstimator | None):
            raise ValueError(
                f"A {type(classifier).__name__} cannot be saved without pickle. Route with a "
                "decision tree, a random or extra-trees forest, or a SubspaceClassifier."
            )
        stored = vars(classifier) if isinstance(classifier, Forest) else classifier
        return {"cells": self._router.cells, "classifier": stored}

    @_saved_router.setter
    def _saved_router(self, state: dict[str, Any]) -> None:
        classifier = state["classifier"]
        if isinstance(classifier, dict):
            classifier = Forest(**classifier)
            classifier.check(len(state["cells"]))
        self._router = Router(state["cells"], classifier)
