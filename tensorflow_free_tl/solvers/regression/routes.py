"""Picks how to fit from the problem's shape and the memory at hand, or refuses it."""

from dataclasses import dataclass
from math import prod
from typing import Literal, TypeAlias

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.blocks.plan import Memory, size_text
from tensorflow_free_tl.solvers.regression.dual import Dual
from tensorflow_free_tl.solvers.regression.iterative import Iterative
from tensorflow_free_tl.solvers.regression.losses import Loss
from tensorflow_free_tl.solvers.regression.statistics import sum_bytes
from tensorflow_free_tl.solvers.regression.systems import Primal, System

Rank: TypeAlias = int | Literal["full"]

# A sum exists several times over: as a total, as a new share, and as their sum.
COPIES = 4
# Below this many coefficients or cells, a system is too cheap to be worth avoiding.
_SMALL_SYSTEM = 160
_FEW_CELLS = 512


@dataclass(frozen=True)
class Route:
    """How models of one rank are fitted to one set of samples; `n_bytes` is for one model.

    At full rank, "moments" solves in closed form and "dual" gathers the samples on the driver.
    """

    name: str
    shape: cp.Shape
    rank: int
    system: System
    n_bytes: int


def as_cp(shape: cp.Shape, rank: Rank) -> tuple[cp.Shape, int]:
    """Return the modes and rank to fit: full rank is one component with a single mode."""
    if rank == "full" or len(shape) == 1:
        return (prod(shape),), 1
    return shape, min(rank, cp.max_rank(shape))


def gram_is_worthwhile(
    shape: cp.Shape, n_samples: int, ranks: list[Rank], n_models: int, loss: Loss
) -> bool:
    """Tell whether summing ``X'X`` costs less than the passes that it saves."""
    cells = prod(shape)
    if n_samples < cells and cells > _FEW_CELLS:
        return False
    forms = [as_cp(shape, rank) for rank in ranks]
    if any(len(modes) == 1 for modes, _ in forms):
        return True
    components = n_models * sum(rank for _, rank in forms)
    # Under the insensitive loss it saves only the first few passes, by a better start.
    return cells <= (1000 + 300 * components if loss.quadratic else 100 + 60 * components)


def gram_fits(cells: int, n_parts: int, n_cohorts: int, memory: Memory) -> bool:
    """Tell whether a task can sum ``X'X`` by part, and the driver pool it for every cohort."""
    in_task = COPIES * sum_bytes(cells, 1, n_parts, True)
    return in_task <= memory.task and in_task + 3 * 8 * cells**2 * n_cohorts <= memory.driver


def choose(
    shape: cp.Shape, rank: Rank, n_samples: int, from_moments: bool, memory: Memory
) -> Route:
    """Return the cheapest route that fits in memory."""
    modes, components = as_cp(shape, rank)
    cells, room = prod(shape), min(memory.task, memory.driver) // COPIES
    tensors = 8 * 4 * cells
    if from_moments:
        n_samples, room = min(n_samples, cells), memory.driver // COPIES
    if len(modes) == 1 and from_moments:
        return Route("moments", modes, 1, Primal(), tensors)
    long = components * max(modes)
    few = n_samples < 0.8 * long and long > _SMALL_SYSTEM
    if len(modes) == 1 and n_samples < cells and 8 * n_samples * cells <= memory.driver // 2:
        return Route("dual", modes, 1, Primal(), 8 * n_samples**2 + tensors)
    systems: list[System] = [Primal(), Iterative()]
    if len(modes) > 1 and n_samples < long:
        systems.insert(0 if few else 1, Dual())
    for system in systems:
        size = system.n_bytes(modes, components, n_samples) + tensors
        # The dual system's design is spread over the tasks, and whole only on the driver.
        if size <= (memory.driver // COPIES if isinstance(system, Dual) else room):
            return Route(
                "moments" if from_moments else system.name, modes, components, system, size
            )
    raise MemoryError(
        f"One model of {cells:,} cells needs {size_text(COPIES * size)} of working space, and "
        f"there is {size_text(COPIES * room)}. Give each worker more memory or fewer threads, or "
        "coarsen X or reduce it with MPCA."
    )


def check_outputs(cells: int, n_models: int, n_parts: int, memory: Memory) -> None:
    """Refuse weight tensors and first-pass sums that the driver cannot hold."""
    needed = 8 * cells * n_models * (2 + n_parts)
    if needed > 2 * memory.driver:
        raise MemoryError(
            f"{n_models:,} models of {cells:,} cells need {size_text(needed)} on the driver, and "
            f"there is {size_text(2 * memory.driver)}. Fit fewer outputs at a time, use fewer "
            "folds, or coarsen X or reduce it with MPCA."
        )
