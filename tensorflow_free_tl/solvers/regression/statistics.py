"""The first pass: means, and products of X with y and with itself, kept apart by part."""

from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, like, namespace, rows_times, to_host
from tensorflow_free_tl.algebra.modes import mode_gram
from tensorflow_free_tl.blocks.base import BLOCK_BYTES, Blocks
from tensorflow_free_tl.blocks.block import Block, Scatter
from tensorflow_free_tl.blocks.missing import land_mask, without_gaps
from tensorflow_free_tl.solvers.regression.sources import selected

# Covariances along each mode only shape the start, so some of the samples and modes will do.
_COVARIANCE_CELLS = 2**21
_LONGEST_COVARIANCE = 600


@dataclass(frozen=True)
class Moments:
    """Weighted means, and sums of products about them, of the samples that share some outputs.

    `gram` is ``X'X`` where that was asked for, `trace` is its trace, and `cross` is ``X'Y``.
    """

    weight: float
    mean_x: np.ndarray
    mean_y: np.ndarray
    trace: float
    gram: np.ndarray | None
    cross: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True)
class Summary:
    """`shares[group][part]` holds the sums of a group of outputs over one part of the samples."""

    shares: dict[str, dict[str, Any]]
    land: np.ndarray | None
    covariances: list[np.ndarray | None] | None

    def moments(self, group: int, parts: np.ndarray) -> Moments | None:
        """Pool the flagged parts; None if they have no sample with these outputs."""
        shares = [share for part, share in self.shares[str(group)].items() if parts[int(part)]]
        if not shares:
            return None
        weights = np.array([share["cross"]["weight"] for share in shares])
        means_x, means_y = (
            np.stack([share["cross"][name] for share in shares]) for name in ("mean_a", "mean_b")
        )
        mean_x, mean_y = weights @ means_x / weights.sum(), weights @ means_y / weights.sum()
        gaps_x, gaps_y = (
            np.sqrt(weights)[:, None] * gaps for gaps in (means_x - mean_x, means_y - mean_y)
        )
        own, cross, squares = (
            reduce(np.add, (share[name]["products"] for share in shares))
            for name in ("own", "cross", "squares")
        )
        if len(shares) > 1:
            own += gaps_x.T @ gaps_x if np.ndim(own) else np.sum(gaps_x**2)
            cross += gaps_x.T @ gaps_y
            squares += np.sum(gaps_y**2, axis=0)
        trace, gram = (own.trace(), own) if np.ndim(own) else (own, None)
        return Moments(weights.sum(), mean_x, mean_y, trace, gram, cross, squares)


def summarise(
    blocks: Blocks,
    groups: list[np.ndarray],
    n_parts: int,
    with_gram: bool,
    limits: np.ndarray | None,
) -> Summary:
    """Read the data once, or again for each further share of `groups` that memory requires.

    Each group lists outputs that are missing together. y is clipped to any `limits`, (2, outputs).
    """
    n_cells = prod(blocks.shape[1:])
    wanted = max(64, _COVARIANCE_CELLS // n_cells)
    stride = 0 if with_gram else max(1, blocks.shape[0] // wanted)
    shares: dict[str, Any] = {}
    for some in rounds(groups, n_cells, n_parts, with_gram, blocks.memory.task):
        kernel = partial(_first_pass, {str(g): groups[g] for g in some}, limits, with_gram, stride)
        widest = n_cells * with_gram + max(len(groups[g]) for g in some)
        # Merging costs as much for few samples as for many, so wide sums need tall blocks.
        tall = min(blocks.memory.task // 4, 8 * n_cells * max(8 * widest, 64))
        total = blocks.sum(kernel, block_bytes=max(BLOCK_BYTES, tall))
        land = land_mask(blocks, total["gaps"])
        shares |= total["shares"]
    covariances = None if with_gram else _covariances(total["modes"])
    return Summary(shares, land, covariances)


def sum_bytes(n_cells: int, n_outputs: int, n_parts: int, with_gram: bool) -> int:
    """Return the size of the first pass's sums for one group of outputs."""
    return 8 * n_cells * n_parts * (n_cells * with_gram + n_outputs + 2)


def rounds(
    groups: list[np.ndarray], n_cells: int, n_parts: int, with_gram: bool, budget: int
) -> list[list[int]]:
    """Share out the groups among as few passes as a task's memory allows."""
    result: list[list[int]] = []
    room = 0
    for index, outputs in enumerate(groups):
        size = 3 * sum_bytes(n_cells, len(outputs), n_parts, with_gram)
        if size > room:
            result.append([])
            room = budget
        result[-1].append(index)
        room -= size
    return result


def _first_pass(
    groups: dict[str, np.ndarray],
    limits: np.ndarray | None,
    with_gram: bool,
    stride: int,
    block: Block,
) -> dict[str, Any]:
    values, gaps = block.values, None
    xp = namespace(values)
    n = values.shape[0]
    flat = xp.reshape(values, (n, -1))
    with np.errstate(invalid="ignore", over="ignore"):
        norms = xp.vecdot(flat, flat)
        if not xp.all(xp.isfinite(norms)):
            values, gaps = without_gaps(values)
            flat = xp.reshape(values, (n, -1))
            norms = xp.vecdot(flat, flat)
    if not xp.all(xp.isfinite(norms)):
        raise ValueError(f"X has values too large to square in {values.dtype}; rescale them.")
    # Taking off a rough mean costs a copy, which only X'X or a large offset make worthwhile.
    shift = xp.mean(flat[: min(n, 64 if with_gram else 4), :], axis=0)
    if with_gram or float(shift @ shift) > 0.99 * float(xp.mean(norms)):
        flat = flat - shift
        norms = norms if with_gram else xp.vecdot(flat, flat)
    else:
        shift = xp.zeros_like(shift)
    centred = Block(flat, block.origin, {**block.rows, "norm": to_host(norms)})
    parts = block.rows.get("part", np.zeros(n, int))
    counted = block.rows["weight"] > 0 if "weight" in block.rows else True
    shares: dict[str, Any] = {name: {} for name in groups}
    for name, outputs in groups.items():
        usable = ~np.isnan(block.rows["y"][:, outputs[0]]) & counted
        for part in np.unique(parts[usable]) if "part" in block.rows else [0]:
            if rows := selected(centred, usable & (parts == part)):
                y = rows.rows["y"]
                y = y if len(outputs) == y.shape[1] else y[:, outputs]
                y = y if limits is None else np.clip(y, *limits[:, outputs])
                shares[name][str(part)] = _scatters(rows, shift, y, with_gram)
    modes = _mode_sums(values, -block.origin[0] % stride, stride) if stride else None
    return {"shares": shares, "gaps": gaps, "modes": modes}


def _scatters(block: Block, shift: Array, y: np.ndarray, with_gram: bool) -> dict[str, Any]:
    """Return the sums of a block from which `shift` was taken off."""
    x = block.values
    xp = namespace(x)
    weights = block.rows.get("weight", np.ones(len(y)))
    weight = float(weights.sum())
    mean_y = weights @ y / weight
    columns = np.empty((len(y), 1 + y.shape[1]))
    columns[:, 0], y = 1 / weight, np.subtract(y, mean_y, out=columns[:, 1:])
    squares = np.einsum("i,ij,ij->j", weights, y, y)
    if "weight" in block.rows:
        columns *= weights[:, None]
    both = rows_times(like(columns.T, x), x)
    offset, cross = (xp.astype(part, xp.float64) for part in (both[0, :], both[1:, :].T))
    if with_gram:
        if "weight" in block.rows:
            x = x * like(np.sqrt(weights)[:, None], x)
        own = xp.astype(x.T @ x, xp.float64, copy=False)
        own -= (weight * offset)[:, None] * offset
    else:
        own = float(weights @ block.rows["norm"]) - weight * (offset @ offset)
    mean_x = offset + xp.astype(shift, xp.float64)
    return {
        "own": Scatter(weight, mean_x, mean_x, own),
        "cross": Scatter(weight, mean_x, like(mean_y, cross), cross),
        "squares": Scatter(weight, mean_y, mean_y, squares),
    }


def _mode_sums(values: Array, first: int, stride: int) -> dict[str, Any] | None:
    if first >= values.shape[0]:
        return None
    xp = namespace(values)
    some = xp.astype(values[first::stride, ...], xp.float64)
    return {"count": some.shape[0], "sum": xp.sum(some, axis=0), "grams": _mode_grams(some)}


def _mode_grams(samples: Array) -> list[Array | None]:
    return [
        mode_gram(samples, mode) if samples.shape[mode] <= _LONGEST_COVARIANCE else None
        for mode in range(1, samples.ndim)
    ]


def _covariances(sums: dict[str, Any]) -> list[np.ndarray | None]:
    pairs = zip(sums["grams"], _mode_grams(sums["sum"][None]), strict=True)
    return [None if gram is None else gram - mean / sums["count"] for gram, mean in pairs]


def covariances_of(gram: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray | None]:
    """Return the covariance along each mode, up to scale, from ``X'X``."""
    views = (
        gram.reshape(2 * (prod(shape[:mode]), size, prod(shape[mode + 1 :])))
        for mode, size in enumerate(shape)
    )
    return [np.einsum("aibajb->ij", view) for view in views]
