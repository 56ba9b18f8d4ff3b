"""CP tensor regression with each output's rank and strength chosen by validation."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from tensorflow_free_tl.estimators.linear import (
    Candidates,
    Fitted,
    InsensitiveLoss,
    LinearRegressor,
    RidgeLoss,
)
from tensorflow_free_tl.estimators.parameters import CV, NONE, NOT_NEGATIVE, POSITIVE, list_of
from tensorflow_free_tl.estimators.regressors import PENALTY, RANK
from tensorflow_free_tl.estimators.training import Training
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.solvers.regression.problem import Problem
from tensorflow_free_tl.solvers.regression.routes import Rank, as_cp

_RANKS: tuple[Rank, ...] = (1, 2, 3, 4, 6, "full")
_STARTING_RANKS: tuple[Rank, ...] = (8, "full")


class _Search(LinearRegressor):
    _saved: ClassVar[tuple[str, ...]] = (*LinearRegressor._saved, "cv_results_")

    ranks: Sequence[Rank] | None
    cv: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Validate every candidate, then fit each output's best on all the samples.

        X, y and sample_weight are as for `TensorRidge.fit`.

        Parameters
        ----------
        groups : array or DataArray of (samples,), or the name of a coordinate of X
            No group is put on both sides of a split.
        """
        return self._fit(X, y, sample_weight, groups)

    def _candidates(self, training: Training) -> Candidates:
        default = _STARTING_RANKS if self.penalty == "group" else _RANKS
        shape = training.samples.cells.shape
        distinct: dict[Any, Rank] = {}
        # Ranks that the shape cannot tell apart are tried once, as "full" if that is one of them.
        for rank in default if self.ranks is None else self.ranks:
            if rank == "full" or as_cp(shape, rank) not in distinct:
                distinct[as_cp(shape, rank)] = rank if isinstance(rank, str) else int(rank)
        given = getattr(self, f"{self._strength_name}s")
        strengths = None if given is None else self._converted(np.array(given, float))
        cv = training.default_folds() if self.cv is None else self.cv
        return Candidates(list(distinct.values()), strengths, cv, cautious=self.ranks is None)

    def _adopt(self, training: Training, problem: Problem, fitted: Fitted) -> Self:
        super()._adopt(training, problem, fitted)
        found = fitted.findings
        assert found is not None
        outputs = training.outputs.with_names("output")
        grid = Axes.named("rank", np.array(list(map(str, problem.ranks)), object))
        grid += Axes.named("strength", found.errors.shape[1])
        folds = Axes.named("fold", found.errors.shape[2])
        vector = np.full(outputs.size, np.nan)
        if "full" in problem.ranks:
            vector = np.fmin.reduce(found.mean_errors[problem.ranks.index("full")])
        variables = {
            "error": (grid + folds + outputs).label(found.errors),
            "mean_error": (grid + outputs).label(found.mean_errors),
            self._strength_name: (grid + outputs).label(self._converted(found.strengths)),
            "best_error": outputs.label(found.best_error),
            "vector_error": outputs.label(vector),
            "baseline_error": outputs.label(found.baseline_error),
        }
        metric = "rmse" if self._loss.quadratic else "mae"
        self.cv_results_ = xr.Dataset(variables, attrs={"metric": metric})
        return self


class TensorRidgeCV(_Search, RidgeLoss):
    """`TensorRidge` with the rank and alpha of least validation RMSE, for each output.

    Outputs, candidates and folds share passes over the data. The other parameters and
    attributes are those of `TensorRidge`.

    Parameters
    ----------
    ranks : list of int or "full", optional
        By default 1, 2, 3, 4, 6 and "full"; under the group penalty, 8 and "full". Of these
        defaults, a low rank must beat "full" by two standard errors over the folds.
    alphas : list of float, optional
        By default 16 that follow the data's scale. Of those, the weakest are skipped for an
        output whose error has levelled off or kept rising.
    cv : int, scikit-learn splitter or list of splits, optional
        A number gives contiguous folds, of whole groups if `fit` is given groups. By default
        there are ten, or five if X has over ten million values in samples of over 512 cells.

    Attributes
    ----------
    cv_results_ : Dataset
        ``error`` (rank, strength, fold, *outputs), its ``mean_error``, and the ``alpha`` of each
        candidate. For each output, ``best_error`` is that of the chosen one, ``vector_error``
        that of the best at full rank, and ``baseline_error`` that of predicting the mean.
    """

    _rules: ClassVar = {
        "ranks": list_of(RANK) | NONE,
        "alphas": list_of(NOT_NEGATIVE) | NONE,
        "penalty": PENALTY,
        "cv": CV | NONE,
    }

    def __init__(
        self,
        ranks: Sequence[Rank] | None = None,
        *,
        alphas: Sequence[float] | None = None,
        penalty: str = "frobenius",
        cv: Any = None,
        sample_dim: Hashable | None = None,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_init: int = 1,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())


class TensorSVRCV(_Search, InsensitiveLoss):
    """`TensorSVR` with the rank and C of least validation MAE, for each output.

    It is `TensorRidgeCV` with `Cs` for `alphas`, and with the `epsilon` of `TensorSVR`.
    """

    _rules: ClassVar = {
        "ranks": list_of(RANK) | NONE,
        "Cs": list_of(POSITIVE) | NONE,
        "epsilon": NOT_NEGATIVE | NONE,
        "penalty": PENALTY,
        "cv": CV | NONE,
    }

    def __init__(
        self,
        ranks: Sequence[Rank] | None = None,
        *,
        Cs: Sequence[float] | None = None,
        epsilon: float | None = None,
        penalty: str = "frobenius",
        cv: Any = None,
        sample_dim: Hashable | None = None,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_init: int = 1,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())
