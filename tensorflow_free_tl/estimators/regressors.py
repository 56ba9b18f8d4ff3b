"""CP tensor regression at a given rank (Guo, Kotsia and Patras, 2012)."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np

from tensorflow_free_tl.estimators.linear import (
    Candidates,
    InsensitiveLoss,
    LinearRegressor,
    RidgeLoss,
)
from tensorflow_free_tl.estimators.parameters import NONE, NOT_NEGATIVE, POSITIVE, integer, one_of
from tensorflow_free_tl.estimators.training import Training
from tensorflow_free_tl.solvers.regression.penalties import PENALTIES
from tensorflow_free_tl.solvers.regression.routes import Rank

RANK = integer(1) | one_of("full")
PENALTY = one_of(*PENALTIES)


class _GivenRank(LinearRegressor):
    rank: Rank
    warm_start: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one independent model per output; all of them share each read of X.

        Parameters
        ----------
        X : array or DataArray of (samples, *modes)
            NumPy, Dask or CuPy. Cells that are NaN in every sample are left out.
        y : array or DataArray of (samples, *outputs)
            Matched to X by label if both have labels. NaN leaves a sample out for that output.
        sample_weight : array or DataArray of (samples,), or the name of a coordinate of X
        """
        return self._fit(X, y, sample_weight, None)

    def _candidates(self, training: Training) -> Candidates:
        strength = getattr(self, self._strength_name)
        if strength is not None:
            return Candidates([self.rank], self._converted(np.array([strength], float)), None)
        prunes = (
            self.penalty == "group" and self.rank != "full" and training.samples.values.ndim > 2
        )
        # No fixed strength finds the rank of every problem, so it is chosen by validation.
        n_folds = min(5, int(training.usable.sum()))
        return Candidates([self.rank], None, n_folds if prunes else None)

    def _starts(self, training: Training) -> list[np.ndarray | None]:
        if not (self.warm_start and hasattr(self, "_models")):
            return super()._starts(training)
        shapes = (training.samples.cells.shape, training.outputs.shape)
        if shapes != (before := (self._cells.shape, self._outputs.shape)):
            raise ValueError(
                f"warm_start needs the modes and outputs of the last fit, {before}, not {shapes}."
            )
        if self.rank == "full":
            return list(self._models["tensors"][:, None])
        return list(self._models["factors"])


class TensorRidge(_GivenRank, RidgeLoss):
    """Ridge regression whose weight tensor has a low CP rank.

    For each output it minimises ``sum(s * r**2) + alpha * Omega``, with residuals r, sample
    weights s and an intercept that is not penalised.

    Parameters
    ----------
    rank : int or "full"
        The number of components, or the number to start from under the group penalty. "full"
        is plain ridge regression, as is any rank on two-dimensional X.
    alpha : float, optional
        The penalty's strength, in the data's own units. By default it follows their scale; under
        the group penalty it is chosen by validation on five contiguous folds.
    penalty : {"frobenius", "factor", "group"}
        Omega: the squared norm of the weight tensor, that of its factors, or the sum of the
        components' norms, which drops whole components and so finds the rank.
    sample_dim : name or int, optional
        The dimension of X that holds the samples; by default the first.
    max_iter : int
        The most Newton steps. Each is a pass over the data, unless the route is "moments".
    tol : float
        The fit ends when the next step promises less than this share of the objective.
    n_init : int
        How many starts to try; each output keeps its lowest objective.
    warm_start : bool
        Go on from the factors of the last fit.
    random_state : int, optional
        Seeds the starts. None is 0, so that fits repeat.
    device : {"cpu", "cuda"}

    Attributes
    ----------
    coef_ : (*outputs, *modes)
    factors_ : for each mode, (*outputs, mode, component)
    intercept_, alpha_, rank_, objective_, n_iter_, converged_, n_missing_ : (*outputs)
    history_ : (*outputs, iteration)
    n_passes_ : int
    route_ : str
    """

    _rules: ClassVar = {"rank": RANK, "alpha": NOT_NEGATIVE | NONE, "penalty": PENALTY}

    def __init__(
        self,
        rank: Rank = 4,
        *,
        alpha: float | None = None,
        penalty: str = "frobenius",
        sample_dim: Hashable | None = None,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_init: int = 1,
        warm_start: bool = False,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())


class TensorSVR(_GivenRank, InsensitiveLoss):
    """Support vector regression whose weight tensor has a low CP rank.

    For each output it minimises ``C * sum(s * max(0, |r| - epsilon)) + Omega / 2``. The other
    parameters and attributes are those of `TensorRidge`; ``rank="full"`` is linear SVR.

    Parameters
    ----------
    C : float, optional
        The weight of the loss, in the data's own units. By default it follows their scale; under
        the group penalty it is chosen by validation on five contiguous folds.
    epsilon : float, optional
        Errors up to this size are free. By default a tenth of the targets' robust spread.

    Attributes
    ----------
    C_, epsilon_ : (*outputs)
    """

    _rules: ClassVar = {
        "rank": RANK,
        "C": POSITIVE | NONE,
        "epsilon": NOT_NEGATIVE | NONE,
        "penalty": PENALTY,
    }

    def __init__(
        self,
        rank: Rank = 4,
        *,
        C: float | None = None,
        epsilon: float | None = None,
        penalty: str = "frobenius",
        sample_dim: Hashable | None = None,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_init: int = 1,
        warm_start: bool = False,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())
