"""Where a batch of models gets its sums: passes over the data, or a small stand-in for it."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack, solve_triangular

from tensorflow_free_tl.algebra.arrays import like, namespace
from tensorflow_free_tl.blocks.base import rows_of
from tensorflow_free_tl.blocks.block import Block, Kernel, add, assembled
from tensorflow_free_tl.blocks.missing import masked
from tensorflow_free_tl.blocks.threads import thread_map
from tensorflow_free_tl.solvers.regression.lockstep import Steps

PRECISION = {"float32": 1e-6, "float64": 1e-13}
"""The relative error of a prediction."""


class Source(Protocol):
    """The samples that some models are fitted to.

    Kernels see ``X - mean + centre``, where None stands for a centre of zero. `constant` is the
    part of each output's loss that kernels do not see. `n_drawable` is how many samples of equal
    weight the source is worth, if they are in lots. `benign` says that its normal equations are
    conditioned well enough for float32.
    """

    @property
    def has_intercept(self) -> bool: ...

    @property
    def n_drawable(self) -> float: ...

    @property
    def centre(self) -> np.ndarray | None: ...

    @property
    def constant(self) -> np.ndarray | None: ...

    @property
    def outputs(self) -> np.ndarray | None:
        """The columns of y that the source has, if it does not have all."""

    @property
    def precision(self) -> float: ...

    @property
    def benign(self) -> bool: ...

    def sum(self, kernel: Kernel) -> Steps[Any]:
        """Return the kernel's sum over the samples."""


@dataclass(frozen=True)
class Passes:
    """The samples of one subset of the data."""

    subset: int
    n_drawable: float
    centre: np.ndarray | None
    precision: float
    constant: None = None
    outputs: None = None
    has_intercept: bool = True
    benign: bool = False

    def sum(self, kernel: Kernel) -> Steps[Any]:
        (total,) = yield [(self.subset, kernel)]
        return total


@dataclass(frozen=True)
class Held:
    """A few centred samples on the driver."""

    block: Block
    has_intercept: bool = True
    constant: np.ndarray | None = None
    outputs: np.ndarray | None = None
    centre: None = None
    precision: float = PRECISION["float64"]
    n_drawable: float = 0
    benign: bool = False

    def sum(self, kernel: Kernel) -> Steps[Any]:
        yield from ()
        return assembled(add(None, kernel(self.block)))


def stand_in(gram: np.ndarray, cross: np.ndarray, squares: np.ndarray, outputs: np.ndarray) -> Held:
    """Make up at most as many samples as there are cells, with the moments of the real ones.

    They are a square root of the centred ``X'X``, so the squared loss cannot tell the difference.
    `cross` is the centred ``X'Y``, and `squares` has the column sums of the centred ``Y**2``,
    both for the given columns of y.
    """
    root, pivots = pivoted_root(gram)
    solved = solve_triangular(root[pivots], cross[pivots], lower=True, check_finite=False)
    constant = np.maximum(squares - np.sum(solved**2, axis=0), 0)
    sizes = np.concatenate([gram.diagonal(), squares])
    varying = np.count_nonzero(gram.diagonal() > 0)
    # A pivot is what remains of a cell once the earlier ones have explained what they can.
    independent = root[pivots].diagonal() ** 2 > 1e-3 * gram.diagonal()[pivots]
    benign = independent.sum() == varying and np.all((sizes <= 0) | (sizes > 1e-9) & (sizes < 1e15))
    block = Block(np.ascontiguousarray(root.T), (0,), {"y": solved})
    return Held(block, False, constant, outputs, benign=bool(benign))


def pivoted_root(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return L with ``L L' = gram`` and as few columns as will do, and L's triangular rows."""
    scale = np.sqrt(np.maximum(gram.diagonal(), 0))
    if not scale.any():
        return np.eye(len(gram), 1) * 1e-150, np.zeros(1, int)
    scale[scale == 0] = 1
    scaled = gram / scale / scale[:, None]
    packed, order, rank, _ = lapack.dpstrf(scaled.T, tol=1e-13, lower=True, overwrite_a=True)
    root = np.empty((len(gram), rank))
    root[order - 1] = np.tril(packed[:, :rank])
    return root * scale[:, None], order[:rank] - 1


@dataclass(frozen=True)
class SharedPass:
    """Runs many kernels, each on its own subset of a block, flattened and with land zeroed.

    `members` is (subsets, parts), and says which values of the rows' "part" each subset has.
    """

    requests: list[tuple[int, Kernel]]
    members: np.ndarray
    land: np.ndarray | None
    shift: np.ndarray | None

    def __call__(self, block: Block) -> list[Any]:
        values = masked(block.values, self.land)
        samples = namespace(values).reshape(values, (values.shape[0], -1))
        if self.shift is not None:
            samples = samples - like(self.shift, samples)
        flat = Block(samples, block.origin[:1], block.rows)
        sums: list[Any] = [None] * len(self.requests)
        for subset in dict.fromkeys(subset for subset, _ in self.requests):
            chosen = within(flat, self.members[subset])
            if chosen is not None:
                indices = [i for i, request in enumerate(self.requests) if request[0] == subset]
                shares = thread_map(
                    operator.call, [partial(self.requests[i][1], chosen) for i in indices]
                )
                for share, i in zip(shares, indices, strict=True):
                    sums[i] = share
        return sums


def within(block: Block, parts: np.ndarray) -> Block | None:
    """Return the block's samples that lie in the given parts, or None if there are none."""
    if parts.all():
        return block
    return selected(block, parts[block.rows["part"]])


def selected(block: Block, keep: np.ndarray) -> Block | None:
    """Return the flagged samples, without copying if they are contiguous; None for none."""
    (index,) = np.nonzero(keep)
    if not index.size:
        return None
    if index[-1] - index[0] == index.size - 1:
        return rows_of(block, int(index[0]), int(index[-1]) + 1)
    xp = namespace(block.values)
    values = xp.take(block.values, like(index, block.values, xp.int64), axis=0)
    origin = (block.origin[0] + int(index[0]), *block.origin[1:])
    return Block(values, origin, {name: rows[index] for name, rows in block.rows.items()})
