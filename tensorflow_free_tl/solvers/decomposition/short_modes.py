"""The route that compresses every mode but the first, which the driver then holds in full."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np

from tensorflow_free_tl.algebra.arrays import like
from tensorflow_free_tl.algebra.modes import mode_inner, project, project_others
from tensorflow_free_tl.algebra.tucker import (
    Bases,
    Ranks,
    TuckerTensor,
    leading_vectors,
    orthonormal,
    rows_at,
)
from tensorflow_free_tl.blocks.block import Block, Placed
from tensorflow_free_tl.solvers.decomposition.scatter import decays_slowly, gaussian, scatters
from tensorflow_free_tl.solvers.decomposition.source import Source, box, placed

_SHORT = 512


def compress(source: Source, bases: Bases) -> TuckerTensor:
    """Return the data's coordinates in these bases, from one pass."""
    core = source.sum(partial(_coordinates, bases, source.shape))
    return TuckerTensor(core.astype(np.float64, copy=False), bases)


def _coordinates(bases: Bases, shape: tuple[int, ...], block: Block) -> Placed:
    return placed(project(block.values, rows_at(bases, box(block))), block, bases, shape)


@dataclass(frozen=True)
class CompressOthers:
    """Finds a basis of `widths[mode]` vectors for each mode; None keeps the mode whole."""

    ranks: Ranks
    widths: Ranks
    exact: bool
    n_power_iter: int | None
    seed: int

    @property
    def _widths(self) -> dict[int, int]:
        return {mode: width for mode, width in enumerate(self.widths) if width}

    def start(self, source: Source) -> TuckerTensor:
        """Find all bases in one pass, and compress the data in another."""
        bases: Bases = [None] * len(self.widths)
        if self._widths and self.exact:
            bases, _ = self._leading(source, bases, dict.fromkeys(self._widths))
        elif self._widths:
            sketches = self._sketches(source.shape)
            bases, slow = self._leading(source, sketches, self._probes(source, bases))
            for _ in range(slow if self.n_power_iter is None else self.n_power_iter):
                # On the factors alone rather than on the wider bases, this is a HOOI step.
                factors = [
                    b if b is None else b[:, :r] for b, r in zip(bases, self.ranks, strict=True)
                ]
                bases, _ = self._leading(source, factors, self._probes(source, bases))
        return compress(source, bases)

    def refine(
        self, source: Source, model: TuckerTensor, held: TuckerTensor, worthwhile: float
    ) -> TuckerTensor | None:
        """Move all bases by a HOOI step from the model in one pass, and compress in another.

        Returns None after the first, if the step promises far less energy than is `worthwhile`.
        """
        if not self._widths:
            return compress(source, held.factors)
        if model.factors[0] is None:
            bases, _ = self._leading(source, model.factors, self._probes(source, model.factors))
            return compress(source, bases)
        modes = list(self._widths)
        pulls = source.sum(partial(_pulls, model, modes, source.shape))
        if 2 * sum(map(partial(_promise, model), modes, pulls)) < worthwhile:
            return None
        moved = list(held.factors)
        for mode, pull in zip(modes, pulls, strict=True):
            moved[mode] = _stepped(model, mode, pull, self._widths[mode])
        return compress(source, moved)

    def _leading(self, source: Source, bases: Bases, probes: dict) -> tuple[Bases, bool]:
        """Return new bases from one pass, and whether any would gain from another."""
        new: list[np.ndarray | None] = [None] * len(bases)
        slow = False
        for mode, scatter in scatters(source, bases, probes).items():
            values, new[mode] = scatter.leading(self._widths[mode])
            slow |= decays_slowly(values, self.ranks[mode] or 0)
        return new, slow

    def _sketches(self, shape: tuple[int, ...]) -> Bases:
        """Return random projections, as narrow as leaves each mode enough fibres to learn from."""
        widest = max(self._widths.values())
        enough = max(16, ceil(256 * widest / shape[0]), ceil(2 * widest / (self.ranks[0] or 1e9)))
        sketches: list[np.ndarray | None] = [None] * len(shape)
        for mode, width in self._widths.items():
            sketch = gaussian(self.seed, mode, (shape[mode], min(width, enough)))
            sketches[mode] = orthonormal(sketch) if shape[mode] <= _SHORT else sketch
        return sketches

    def _probes(self, source: Source, known: Bases) -> dict[int, np.ndarray | None]:
        probes: dict[int, np.ndarray | None] = dict.fromkeys(self._widths)
        for mode, width in self._widths.items():
            if source.shape[mode] > 6 * width:
                vectors = gaussian(self.seed, len(known) + mode, (source.shape[mode], 2 * width))
                vectors /= np.sqrt(source.shape[mode])
                if (basis := known[mode]) is not None:
                    vectors[:, : basis.shape[1]] = basis
                probes[mode] = vectors
        return probes


def _pulls(
    model: TuckerTensor, modes: list[int], shape: tuple[int, ...], block: Block
) -> list[Placed]:
    """Return the block's share of each unfolding times the model's right singular vectors."""
    local = model.take(box(block))
    first, *others = local.factors
    assert first is not None
    coordinates = project(like(local.core, block.values), [first.T], [0])
    parts = project_others(block.values, [None, *others], modes)
    return [
        Placed(mode_inner(part, coordinates, mode), (block.origin[mode],), (shape[mode],))
        for mode, part in zip(modes, parts, strict=True)
    ]


def _promise(model: TuckerTensor, mode: int, pull: np.ndarray) -> float:
    """Return the energy that a step in this mode would gain, to first order."""
    factor = model.factors[mode]
    assert factor is not None
    outside = np.sum((pull - factor @ (factor.T @ pull)) ** 2, axis=0)
    squares = model.singular_values(mode) ** 2
    return float(np.sum(outside / squares)) if squares.all() else np.inf


def _stepped(model: TuckerTensor, mode: int, pull: np.ndarray, width: int) -> np.ndarray:
    """Return a basis of the new directions, widened by the old ones that they leave out most.

    With both at hand, the HOOI of the compressed tensor can step much further than this one did.
    """
    new, old = orthonormal(pull.astype(np.float64)), model.factors[mode]
    assert old is not None
    if width == new.shape[1]:
        return new
    left_out = (old - new @ (new.T @ old)) * model.singular_values(mode)
    extra = leading_vectors(left_out, 0, min(width - new.shape[1], old.shape[1]))
    return orthonormal(np.hstack([new, extra]))
