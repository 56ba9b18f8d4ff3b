"""The outputs that share one set of samples: their scale, default settings and first models."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, pinvh

from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.sources import Held, Passes
from tensorflow_free_tl.solvers.regression.starts import Kronecker, first_factors
from tensorflow_free_tl.solvers.regression.statistics import Moments


@dataclass(frozen=True)
class Cohort:
    """Arrays over outputs follow `outputs`, the columns of y; so does `which` in the methods."""

    outputs: np.ndarray
    moments: Moments
    spread: np.ndarray
    passes: Passes
    stand_in: Held | None
    covariance: Kronecker | None

    @property
    def cell_scatter(self) -> float:
        """The mean diagonal entry of the centred ``X'X``."""
        return self.moments.trace / len(self.moments.mean_x) if self.moments.trace > 0 else 1.0

    def balance(self, which: np.ndarray, objective: Objective) -> np.ndarray:
        """Return the strength at which weights that explain y cost as much as not explaining it.

        Strengths are set as fractions of this, and so follow the scales of X and y.
        """
        spread, weight = self.spread[which], self.moments.weight
        norm = spread / np.sqrt(self.cell_scatter / weight)
        size = objective.penalty.of_size(norm, len(objective.shape))
        return weight * spread**objective.loss.degree / size

    def default_strength(self, which: np.ndarray, objective: Objective, rank: int) -> np.ndarray:
        """Return a mild strength: as if noise were a twentieth of the variance of y."""
        unknowns_per_sample = min(1, rank * sum(objective.shape) / self.moments.weight)
        return 0.05 * unknowns_per_sample * self.balance(which, objective)

    def models(
        self, which: np.ndarray, objective: Objective, strength: np.ndarray, epsilon: float | None
    ) -> Batch:
        """Define models, as yet without factors."""
        spread, moments = self.spread[which], self.moments
        return {
            "output": self.outputs[which],
            "source": np.zeros(len(which), int),
            "strength": strength,
            "epsilon": 0.1 * spread if epsilon is None else np.full(len(which), float(epsilon)),
            "h": 0.3 * spread,
            "widest_h": 0.3 * spread,
            "null": moments.weight * spread**objective.loss.degree,
            "unit": spread / np.sqrt(self.cell_scatter * len(moments.mean_x) / moments.weight),
            "intercept": moments.mean_y[which],
        }

    def start(
        self,
        which: np.ndarray,
        objective: Objective,
        strength: np.ndarray,
        rank: int,
        seed: int,
        attempt: int,
    ) -> np.ndarray:
        """Return first factors."""
        ridge = np.maximum(strength / self.balance(which, objective), 1e-8)
        cross = self.moments.cross[:, which]
        if self.moments.gram is not None:
            # Rounding lets outputs share factorisations.
            rounded = self.cell_scatter * 10 ** np.round(np.log10(ridge))
            tensors = ridge_solutions(self.moments.gram, cross, rounded)
        else:
            assert self.covariance is not None
            # The Kronecker covariance is least trustworthy where it is smallest.
            tensors = self.covariance.solved(cross.T / self.cell_scatter, ridge + 0.01)
            # Where it is far off, the start would claim to explain more variance than y has.
            claimed = np.vecdot(tensors, cross.T) / np.maximum(self.moments.squares[which], 1e-300)
            tensors /= np.maximum(claimed, 1)[:, None]
        if len(objective.shape) == 1:
            return tensors[:, None]
        assert self.covariance is not None
        return first_factors(tensors, self.covariance, ridge, rank, seed, attempt)


def ridge_solutions(gram: np.ndarray, right: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Solve ``(gram + alpha I) w = right`` for each column and its alpha; one solution a row."""
    solutions = np.empty(right.shape[::-1])
    for alpha in np.unique(alphas):
        shifted = gram.copy()
        np.einsum("ii->i", shifted)[...] += alpha
        columns = right[:, alphas == alpha]
        _, solved, failed = lapack.dposv(shifted.T, columns, lower=True, overwrite_a=True)
        if failed or alpha <= 1e-14 * gram.trace():
            solved = pinvh(gram + alpha * np.eye(len(gram)), rtol=1e-14) @ columns
        solutions[alphas == alpha] = solved.T
    return solutions
