"""Fitting through the one solver, and the fitted linear model that results."""

import logging
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.blocks.opening import open_blocks
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.estimators.parameters import seed_of
from tensorflow_free_tl.estimators.regression import Affine, TensorRegressor
from tensorflow_free_tl.estimators.training import Training
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.solvers.regression.batch import Batch
from tensorflow_free_tl.solvers.regression.fitting import FULL, Choice, fit
from tensorflow_free_tl.solvers.regression.losses import Insensitive, Loss, Squared
from tensorflow_free_tl.solvers.regression.paths import Study
from tensorflow_free_tl.solvers.regression.penalties import PENALTIES
from tensorflow_free_tl.solvers.regression.problem import Problem, Settings
from tensorflow_free_tl.solvers.regression.routes import Rank
from tensorflow_free_tl.solvers.regression.samples import Subsets
from tensorflow_free_tl.solvers.regression.search import Findings, search

logger = logging.getLogger(__name__)

# With fewer multiplications than this in X'X, float32 would save too little to risk its digits.
_CHEAP = 2**30


@dataclass(frozen=True)
class Candidates:
    """What to fit. `strengths` are the solver's, or None for defaults; `cv` asks for a search."""

    ranks: list[Rank]
    strengths: np.ndarray | None
    cv: Any
    cautious: bool = False


@dataclass(frozen=True)
class Fitted:
    """The models of one set of samples, and the search that chose them if there was one."""

    models: Batch
    findings: Findings | None
    study: Study


class LinearRegressor(TensorRegressor):
    """Base of the regressors with one weight tensor per output."""

    _loss: ClassVar[Loss]
    _strength_name: ClassVar[str]
    _saved: ClassVar[tuple[str, ...]] = (
        *TensorRegressor._saved,
        "_models",
        "_land",
        "_shift",
        "route_",
    )

    penalty: str
    max_iter: int
    tol: float
    n_init: int
    random_state: Any

    @abstractmethod
    def _candidates(self, training: Training) -> Candidates: ...

    @staticmethod
    def _converted(strengths: np.ndarray) -> np.ndarray:
        """Turn the user's strengths into the solver's, or back."""
        return strengths

    def _starts(self, training: Training) -> list[np.ndarray | None]:
        return [None] * training.y.shape[1]

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Plan:
        """Return the route, passes and memory of `fit`, or refuse as it would; X is not read."""
        self.check_params()
        training = Training.of(X, y, sample_weight, groups, self.sample_dim)
        return self._problem(training, None)[0].plan()

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Self:
        self.check_params()
        training = Training.of(X, y, sample_weight, groups, self.sample_dim)
        problem, (fitted,) = self._fit_sets(training, None)
        return self._adopt(training, problem, fitted)

    def _problem(
        self, training: Training, sets: list[np.ndarray] | None
    ) -> tuple[Problem, list[Study]]:
        """Plan a model for each set of sample indices, or one for all samples."""
        candidates, n_samples = self._candidates(training), len(training.y)
        indices: list[np.ndarray | slice] = []
        studies = []
        everything: list[Any] = [None]
        for rows in sets or everything:
            whole = len(indices)
            indices.append(slice(None) if rows is None else rows)
            if candidates.cv is not None:
                folds = training.folds(candidates.cv, rows)
                indices += [part for fold in folds for part in fold]
            studies.append(Study(whole, [(i, i + 1) for i in range(whole + 1, len(indices), 2)]))
        subsets = Subsets.of(n_samples, indices)
        per_sample = {
            "y": training.y,
            "weight": training.weights,
            "part": subsets.part if subsets.members.shape[1] > 1 else None,
        }
        blocks = open_blocks(
            training.samples.values,
            rows={name: values for name, values in per_sample.items() if values is not None},
            device=self.device,
            dtype="float64" if n_samples * training.samples.cells.size**2 < _CHEAP else None,
        )
        settings = Settings(
            self._loss,
            PENALTIES[self.penalty],
            getattr(self, "epsilon", 0.0),
            self.tol,
            self.max_iter or 300,
            self.n_init,
            seed_of(self.random_state),
        )
        trained = [i for study in studies for i in (study.whole, *(t for t, _ in study.folds))]
        return Problem(blocks, subsets, settings, candidates.ranks, trained), studies

    def _fit_sets(
        self, training: Training, sets: list[np.ndarray] | None
    ) -> tuple[Problem, list[Fitted]]:
        """Fit all the sets in the same passes."""
        problem, studies = self._problem(training, sets)
        with problem.blas_limit():
            problem.read()
            choices, findings = self._choices(training, problem, studies)
            models = fit(problem, choices)
        if unsettled := sum(int(np.sum(~batch["converged"])) for batch in models):
            warnings.warn(
                f"{unsettled} of {len(models) * training.y.shape[1]} models did not converge (see "
                "converged_ and n_iter_). Raise max_iter, tol or the penalty's strength, or lower "
                "the rank.",
                ConvergenceWarning,
                stacklevel=4,
            )
        if n_missing := np.count_nonzero(training.missing):
            logger.info("Left out %d missing targets; n_missing_ has them by output.", n_missing)
        return problem, [Fitted(*parts) for parts in zip(models, findings, studies, strict=True)]

    def _choices(
        self, training: Training, problem: Problem, studies: list[Study]
    ) -> tuple[list[Choice], Sequence[Findings | None]]:
        candidates, n_outputs = self._candidates(training), training.y.shape[1]
        if candidates.cv is not None:
            findings = search(problem, studies, candidates.strengths, candidates.cautious)
            return [found.choice for found in findings], findings
        given = np.nan if candidates.strengths is None else candidates.strengths
        ranks, strengths = candidates.ranks * n_outputs, np.full((n_outputs, 1), given)
        choices = [Choice(s.whole, ranks, strengths, self._starts(training)) for s in studies]
        return choices, [None] * len(studies)

    def _adopt(self, training: Training, problem: Problem, fitted: Fitted) -> Self:
        self._start_regression(training)
        self._models = {name: a for name, a in fitted.models.items() if name != "output"}
        rows = problem.subsets.members[fitted.study.whole][problem.subsets.part]
        self._models["n_missing"] = training.missing[rows & training.missing.any(axis=1)].sum(
            axis=0
        )
        self._land, self._shift = problem.land, problem.shift
        self.n_passes_, self.route_ = problem.blocks.n_passes, problem.plan().route
        return self

    def _kernel(self) -> Affine:
        return Affine(self._models["tensors"], self._models["intercept"], self._land, self._shift)

    def _by_output(self, values: np.ndarray, name: str) -> Any:
        result = self._outputs.label(values, name)
        return result[()] if isinstance(result, np.ndarray) else result

    @property
    def coef_(self) -> Any:
        """The weight tensors, (*outputs, *modes); NaN in cells that were missing throughout."""
        tensors = self._models["tensors"]
        if self._land is not None:
            tensors = np.where(self._land.ravel(), np.nan, tensors)
        return (self._outputs + self._cells).label(tensors, "coef")

    @property
    def factors_(self) -> Any:
        """Each mode's (*outputs, mode, component): a dict by dimension, or a list for NumPy.

        Components are ordered by size. A full-rank output has NaN, and if all are, this is None.
        """
        full = self._models["rank"] == FULL
        if full.all():
            return None
        factors = np.where(full[:, None, None], np.nan, self._models["factors"])
        component = Axes.named("component", factors.shape[1])
        modes = [
            (self._outputs + self._cells.pick(axis) + component).label(mode.mT, "factor")
            for axis, mode in enumerate(cp.by_mode(factors, self._cells.shape))
        ]
        return dict(zip(self._cells.dims, modes, strict=True)) if self._cells.dims else modes

    @property
    def intercept_(self) -> Any:
        """Each output's prediction at X = 0."""
        return self._by_output(self._models["intercept"], "intercept")

    @property
    def rank_(self) -> Any:
        """Each output's number of components that are not zero; -1 stands for "full"."""
        return self._by_output(self._models["rank"], "rank")

    @property
    def objective_(self) -> Any:
        """Each output's loss plus penalty at the end of the fit."""
        return self._by_output(self._models["objective"] * self._objective_scale(), "objective")

    @property
    def history_(self) -> Any:
        """The objective before each iteration, (*outputs, iteration), padded with NaN."""
        history = self._models["history"] * self._objective_scale()[:, None]
        return (self._outputs + Axes.named("iteration", history.shape[1])).label(
            history, "objective"
        )

    @property
    def n_iter_(self) -> Any:
        """Each output's number of iterations."""
        return self._by_output(self._models["n_iter"], "n_iter")

    @property
    def converged_(self) -> Any:
        """Whether each output's fit met `tol`."""
        return self._by_output(self._models["converged"], "converged")

    @property
    def n_missing_(self) -> Any:
        """How many samples were left out for each output, because its target was NaN."""
        return self._by_output(self._models["n_missing"], "n_missing")

    def _objective_scale(self) -> np.ndarray:
        return np.ones(self._outputs.size)


class RidgeLoss(LinearRegressor):
    """Minimises ``sum(s * r**2) + alpha * Omega``."""

    _loss = Squared()
    _strength_name = "alpha"

    @property
    def alpha_(self) -> Any:
        """Each output's strength."""
        return self._by_output(self._models["strength"], "alpha")


class InsensitiveLoss(LinearRegressor):
    """Minimises ``C * sum(s * max(0, |r| - epsilon)) + Omega / 2``."""

    _loss = Insensitive()
    _strength_name = "C"

    @staticmethod
    def _converted(strengths: np.ndarray) -> np.ndarray:
        return 0.5 / strengths

    def _objective_scale(self) -> np.ndarray:
        return self._converted(self._models["strength"])

    @property
    def C_(self) -> Any:
        """Each output's weight of the loss."""
        return self._by_output(self._objective_scale(), "C")

    @property
    def epsilon_(self) -> Any:
        """Each output's half-width of the tube in which errors are free."""
        return self._by_output(self._models["epsilon"], "epsilon")
