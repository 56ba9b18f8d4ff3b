"""The tensor as the solvers read it: centred, with its gaps filled, and its norm known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite, prod
from typing import Any

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, like, namespace
from tensorflow_free_tl.algebra.modes import squared_norm
from tensorflow_free_tl.algebra.tucker import TuckerTensor
from tensorflow_free_tl.blocks.base import BLOCK_BYTES, MAX_REREADS, Blocks
from tensorflow_free_tl.blocks.block import Block, Kernel, Placed, add
from tensorflow_free_tl.solvers.decomposition.survey import survey

Opener = Callable[..., Blocks]
"""`blocks.opening.open_blocks`, with the device chosen."""

# Mean squares outside these bounds overflow, or lose digits, in products of the data with itself.
_SAFE_SQUARES = {"float32": (1e-22, 1e22), "float64": (1e-270, 1e270)}


def box(block: Block) -> tuple[slice, ...]:
    """Return where the block lies in the whole array."""
    return tuple(slice(o, o + n) for o, n in zip(block.origin, block.values.shape, strict=True))


@dataclass(frozen=True)
class _Prepared:
    """A kernel on centred and filled blocks, which also measures them if asked."""

    kernel: Kernel
    centre: np.ndarray | None
    fill: TuckerTensor | float | None
    measure: bool

    def __call__(self, block: Block) -> dict[str, Any]:
        values = block.values
        xp = namespace(values)
        if self.centre is not None:
            values = values - like(self.centre[box(block)[1:]], values)
        if isinstance(self.fill, TuckerTensor):
            values = xp.where(xp.isnan(values), self.fill.take(box(block)).full(values), values)
        elif self.fill is not None:
            values = xp.where(xp.isnan(values), like(self.fill, values), values)
        # Whatever overflows shows in the energy, and the pass is then made again.
        with np.errstate(over="ignore", invalid="ignore"):
            energy = squared_norm(values) if self.measure else 0.0
            share = self.kernel(Block(values, block.origin)) if isfinite(energy) else None
        return {"energy": energy, "share": share}


class Source:
    """An array for passes along its first axis.

    The first pass also measures the array. If that reveals gaps, or values too large or small for
    float32, they are dealt with and the pass is repeated.

    Attributes
    ----------
    energy : float
        The squared norm of what the kernels saw; known after a pass.
    land : bool array or None
        The cells that were found missing, of size 1 along the axis that they are missing all along.
    tiled : bool
        Whether the array's chunks are such that blocks of whole samples would be costly.
    """

    def __init__(self, array: Array, opener: Opener, dtype: str | None = None) -> None:
        self.array, self.opener = array, opener
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.size = prod(self.shape)
        self.n_passes = 0
        self.land: np.ndarray | None = None
        self.prepare(None, None)
        self._open(dtype)

    def _open(self, dtype: str | None) -> None:
        self._whole = self._blocks = self.opener(self.array, dtype=dtype)
        self.dtype, self.memory = self._whole.dtype, self._whole.memory
        self.nbytes = self._whole.nbytes
        self.itemsize = np.dtype(self.dtype).itemsize
        chunk = getattr(self.array, "chunksize", self.shape)
        row_of_chunks = self.nbytes // self.shape[0] * chunk[0]
        self.tiled = chunk[1:] != self.shape[1:] and row_of_chunks > self.memory.task // 2
        if self.tiled:
            self._blocks = self.opener(self.array, dtype=dtype, tiles=True)

    def _keep(self) -> None:
        # Keeping a NumPy array would only make a contiguous copy of it.
        if not isinstance(self.array, np.ndarray) or self._blocks.device != "cpu":
            self._blocks.keep()

    def prepare(self, centre: np.ndarray | None, fill: TuckerTensor | float | None) -> None:
        """From now on subtract `centre` from each sample, then put `fill` in place of NaN."""
        self._centre, self._fill, self.energy = centre, fill, np.nan

    def centre(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Subtract the mean sample from now on; return it, and the cells that no sample has."""
        self._keep()
        found = survey(self._blocks)
        self.n_passes += 1
        self.prepare(found.mean, None if found.land is None else 0.0)
        return found.mean, found.land

    def sum(self, kernel: Kernel, *, whole: bool = False, rows: int = 1) -> Any:
        """Add up a kernel's results in one pass.

        Blocks may be cut along any axis, unless the kernel needs `whole` samples. `rows` is how
        many samples a block should hold for the kernel to run well.
        """
        wanted = min(rows * self.size // self.shape[0], self.size // 8) * self.itemsize
        block_bytes = max(BLOCK_BYTES, min(wanted, self.memory.task // 8))

        def run(prepare: Callable) -> Any:
            blocks = self._whole if whole else self._blocks
            return blocks.sum(prepare(kernel), block_bytes=block_bytes)

        return self._checked(run)

    def sum_raw(self, kernel: Kernel) -> Any:
        """Add up a kernel's results on the data as it is, gaps and all."""
        self.n_passes += 1
        return self._blocks.sum(kernel)

    def sum_in_stages(
        self,
        shrink: Callable[[Block], list[Placed]],
        summarise: Callable[[list[Array]], Any],
        shapes: Sequence[tuple[int, ...]],
    ) -> Any:
        """Add up a summary that needs whole samples, of a linear map that does not.

        `shrink` maps a block to its parts of arrays of `shapes`, samples first. For a tiled array
        these are put together on the driver, a band of samples at a time. That gives the same sum
        as rechunking would, and moves far less.
        """
        if not self.tiled:
            return self.sum(partial(_in_turn, shrink, summarise))
        row_bytes = sum(prod(shape[1:]) for shape in shapes) * self.itemsize
        band, height = self.memory.task // (2 * row_bytes), self.array.chunksize[0]
        if band * MAX_REREADS < height or 2 * sum(map(prod, shapes)) > self.size:
            return self.sum(partial(_in_turn, shrink, summarise), whole=True)
        band = band // height * height or band

        def run(prepare: Callable) -> Any:
            total = None
            for start in range(0, self.shape[0], band):
                blocks = self.opener(self.array[start : start + band], dtype=self.dtype, tiles=True)
                kernel = prepare(partial(_in_band, shrink, start, blocks.shape[0]))
                part = blocks.sum(partial(_shifted, kernel, start))
                part["share"] = summarise(part["share"]) if isfinite(part["energy"]) else None
                total = add(total, part)
            return total

        return self._checked(run)

    def _checked(self, run: Callable[[Callable], Any]) -> Any:
        """Make a pass; if it is the first, make sure that its numbers can be trusted."""
        self._keep()
        measure = not isfinite(self.energy)
        total = run(partial(_Prepared, centre=self._centre, fill=self._fill, measure=measure))
        self.n_passes += 1
        if not measure:
            return total["share"]
        energy = float(total["energy"])
        low, high = _SAFE_SQUARES[self.dtype]
        if low < energy / self.size < high or (energy == 0 and self.dtype == "float64"):
            self.energy = energy
            return total["share"]
        if isfinite(energy) or self._fill is not None or not self._find_land():
            if self.dtype == "float64":
                raise ValueError("X's values are too large or too small to square; rescale X.")
            self._open("float64")
        return self._checked(run)

    def _find_land(self) -> bool:
        """Look for an axis that every gap runs the length of, and fill the gaps with the mean."""
        refusal = None
        axes = [axis for axis, size in enumerate(self.shape) if size > 1] or [0]
        for axis in axes:
            if refusal and 16 * self.size // self.shape[axis] > self.memory.task:
                continue
            moved = namespace(self.array).moveaxis(self.array, axis, 0)
            self.n_passes += 1
            try:
                found = survey(self.opener(moved, dtype=self.dtype, tiles=True), axis)
            except ValueError as error:
                refusal = refusal or error
                continue
            if found.land is None:
                return False
            self.land = np.expand_dims(found.land, axis)
            self.prepare(None, float(found.mean[~found.land].mean()))
            return True
        assert refusal is not None
        raise refusal


def _in_turn(shrink: Callable, summarise: Callable, block: Block) -> Any:
    return summarise([part.values for part in shrink(block)])


def _shifted(kernel: Kernel, start: int, block: Block) -> Any:
    return kernel(Block(block.values, (block.origin[0] + start, *block.origin[1:])))


def _in_band(shrink: Callable, start: int, n_rows: int, block: Block) -> list[Placed]:
    return [
        Placed(part.values, (part.origin[0] - start, *part.origin[1:]), (n_rows, *part.shape[1:]))
        for part in shrink(block)
    ]


def placed(values: Array, block: Block, bases: Sequence[Any], shape: tuple[int, ...]) -> Placed:
    """Place a block that was projected on `bases` within the whole array's projection."""
    origin = tuple(o if basis is None else 0 for o, basis in zip(block.origin, bases, strict=True))
    return Placed(values, origin, projected_shape(shape, bases))


def projected_shape(shape: tuple[int, ...], bases: Sequence[Any]) -> tuple[int, ...]:
    """Return the shape of an array once it is projected on `bases`."""
    return tuple(n if b is None else b.shape[1] for n, b in zip(shape, bases, strict=True))
