"""Three ways to solve for the damped Newton step.

Damping multiplies each mode's own block of the Hessian by ``1 + damping``. That does not depend
on how the features are scaled or correlated, and with one mode it is a line search.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from scipy.linalg import get_lapack_funcs

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective
from tensorflow_free_tl.solvers.regression.curvature import add_penalty, bend
from tensorflow_free_tl.solvers.regression.kernels import Form
from tensorflow_free_tl.solvers.regression.lockstep import Steps
from tensorflow_free_tl.solvers.regression.points import tidied
from tensorflow_free_tl.solvers.regression.sources import Source

# Keeps dead components, constant cells and unpenalised fits from making the system singular.
FLOOR = 1e-13


class System(Protocol):
    """A way to find steps; `form` is what it needs of the normal equations."""

    name: ClassVar[str]
    form: ClassVar[Form]

    def prepare(self, point: Batch, objective: Objective) -> None:
        """Turn the sums at a point into what `solve` needs, whatever the damping."""

    def solve(self, point: Batch, objective: Objective, source: Source) -> Steps[Batch]:
        """Return the ``step``, the ``gain`` that it promises, and the ``damping`` it took."""

    def n_bytes(self, shape: cp.Shape, rank: int, n_samples: int) -> int:
        """Return the size of one model's sums."""

    def corrected(
        self, moved: Batch, point: Batch, objective: Objective, source: Source
    ) -> Steps[Batch]:
        """Improve the models that a step from `point` led to, before they are evaluated."""
        yield from ()
        return tidied(moved, objective)


def same_mode(sizes: cp.Shape, rank: int) -> np.ndarray:
    """Return the matrix that is one where two coefficients belong to the same mode."""
    mode = np.tile(np.repeat(np.arange(len(sizes)), sizes), rank)
    return (mode[:, None] == mode).astype(np.float32)


def floor_diagonal(matrices: np.ndarray) -> np.ndarray:
    """Raise the diagonals a little, and zeros on them a lot; return what was added."""
    diagonal = np.einsum("bii->bi", matrices)
    largest = diagonal.max(axis=1, keepdims=True)
    floor = max(FLOOR, 10 * np.finfo(matrices.dtype).eps)
    added = np.where(diagonal > 0, floor * diagonal, largest + (largest <= 0))
    diagonal += added
    return added


def damped_steps(
    matrices: np.ndarray, owns: np.ndarray, gradient: np.ndarray, damping: np.ndarray
) -> Batch:
    """Solve ``(matrix + damping * own) step = -gradient``, raising damping until it is definite.

    All but the factorisations is done for the whole batch, since each small NumPy call would
    make threads trade the interpreter's lock.
    """
    step, damping = -gradient, damping.copy()
    todo, floor, dtype = np.arange(len(step)), 0.0, matrices.dtype
    solve, right = get_lapack_funcs("posv", [matrices]), step.astype(dtype)
    damped = owns * damping[:, None, None].astype(dtype)
    damped += matrices
    while True:
        solved = [
            solve(matrix.T, right[i], lower=True, overwrite_a=True)[1:]
            for i, matrix in zip(todo, damped, strict=True)
        ]
        failed = np.array([info for _, info in solved], bool)
        step[todo[~failed]] = np.array([solution for solution, _ in solved])[~failed]
        if not (todo := todo[failed]).size:
            break
        if not np.isfinite(matrices[todo]).all():
            raise ValueError("The values of X or y are too large to square; rescale them.")
        damping[todo] = np.maximum(4 * damping[todo], 1e-6)
        damped = matrices[todo] + owns[todo] * damping[todo, None, None].astype(dtype)
        # Damping cannot help where rounding has left a mode's own block indefinite.
        if (hopeless := damping[todo] > 10).any():
            floor, diagonal = max(100 * floor, FLOOR), np.einsum("bii->bi", damped)
            diagonal[hopeless] += floor * np.abs(diagonal[hopeless]).max(axis=1, keepdims=True)
    resisted = np.vecdot(step, (owns @ step[..., None].astype(dtype))[..., 0])
    gain = 0.5 * (damping * resisted - np.vecdot(gradient, step))
    return {"step": step, "gain": gain, "damping": damping}


@dataclass(frozen=True)
class Primal(System):
    """Factorises the matrix of all modes' normal equations."""

    name: ClassVar[str] = "passes"
    form: ClassVar[Form] = "matrix"

    def n_bytes(self, shape: cp.Shape, rank: int, n_samples: int) -> int:
        return 8 * (rank * sum(shape)) ** 2

    def prepare(self, point: Batch, objective: Objective) -> None:
        shape, matrix = objective.shape, point["normal"]
        n_models, rank, entries = point["factors"].shape
        if (mean := point["mean_design"]).any():
            matrix -= (mean * point["curvature"][:, None])[:, :, None] * mean[:, None, :]
        blocks = matrix.reshape(n_models, rank, entries, rank, entries)
        modes = list(range(len(shape)))
        add_penalty(blocks, point, objective, modes)
        floor_diagonal(matrix)
        if len(shape) > 1:
            np.einsum("brirj->brij", blocks)[...] += bend(point, shape, modes)

    def solve(self, point: Batch, objective: Objective, source: Source) -> Steps[Batch]:
        yield from ()
        mask = same_mode(objective.shape, point["factors"].shape[1])
        owns = point["normal"] * mask
        return damped_steps(point["normal"], owns, point["gradient"], point["damping"])
