"""Tucker decomposition at given ranks: compress the data, solve on the driver, and go back."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorflow_free_tl import progress
from tensorflow_free_tl.algebra.arrays import like, namespace
from tensorflow_free_tl.algebra.modes import squared_norm
from tensorflow_free_tl.algebra.tucker import Ranks, TuckerTensor
from tensorflow_free_tl.blocks.block import Block
from tensorflow_free_tl.blocks.threads import serial_blas
from tensorflow_free_tl.solvers.decomposition.alternating import Alternate
from tensorflow_free_tl.solvers.decomposition.dense import hooi, hosvd, sweep
from tensorflow_free_tl.solvers.decomposition.routes import Options, Route, choose_route
from tensorflow_free_tl.solvers.decomposition.source import Source, box

# Below this many rounding errors of the energy, a difference of norms has under four good digits.
_CANCELLATION = 1000
# BLAS threads cost more than they give on matrices smaller than this.
_WORTH_THREADS = 2**22


@dataclass(frozen=True)
class Decomposition:
    """An ordered Tucker tensor, its squared error, and the data's squared norm."""

    model: TuckerTensor
    lost: float
    energy: float
    solver: str
    n_iter: int = 1
    converged: bool = True

    @property
    def relative_error(self) -> float:
        """The norm of the residual over that of the data; 0 if both are zero."""
        return float(np.sqrt(self.lost / self.energy)) if self.energy else 0.0


def decompose(source: Source, ranks: Ranks, options: Options) -> Decomposition:
    """Decompose at ranks that the shape allows. Land counts with the values it was filled with."""
    route = choose_route(source.shape, ranks, options)
    route.check(source.memory)
    with serial_blas() if route.on_driver < _WORTH_THREADS else nullcontext():
        result = _iterate(source, route, options)
        if isinstance(route.method, Alternate):
            return replace(result, model=result.model.ordered())
        return result


def _iterate(source: Source, route: Route, options: Options) -> Decomposition:
    held = route.method.start(source)
    best = _solve(source, route, options, held, None)
    if not options.iterates or (route.holds_everything and source.land is None):
        return best
    sweeps, n_iter = options.sweeps(source.shape), 1
    floor = (4 * np.finfo(source.dtype).eps) ** 2 * best.energy
    converged = best.lost <= floor
    while not converged and n_iter <= sweeps:
        if source.land is not None:
            # Filled with the model's own values, land has no say in where the model goes next.
            source.prepare(None, best.model)
        # The fall in energy at which the relative error falls by tol, or by 10 tol of itself.
        worthwhile = 2 * options.tol * min(best.energy * best.relative_error, 10 * best.lost)
        worthwhile /= 2 if isinstance(route.method, Alternate) else 1
        moved = route.method.refine(source, best.model, held, worthwhile * (source.land is None))
        n_iter += 1
        if moved is None:
            converged = True
            break
        held, new = moved, _solve(source, route, options, moved, best.model)
        converged = best.lost - new.lost <= worthwhile or new.lost <= floor
        best = new if new.lost < best.lost else best
        progress.report("HOOI", n_iter, sweeps + 1)
    progress.report("HOOI", n_iter, n_iter)
    return replace(best, n_iter=n_iter, converged=bool(converged))


def _solve(
    source: Source, route: Route, options: Options, held: TuckerTensor, last: TuckerTensor | None
) -> Decomposition:
    """Decompose the compressed tensor, which gives a decomposition of the data and its error."""
    ranks = route.method.ranks
    if isinstance(route.method, Alternate):
        # The next pass moves the other group, so more than one sweep would be wasted.
        free = [basis is None for basis in held.factors]
        ranks = tuple(rank if is_free else None for rank, is_free in zip(ranks, free, strict=True))
        if last is None:
            small = hosvd(held.core, ranks)
        else:
            small = sweep(
                held.core,
                ranks,
                [f if r else None for f, r in zip(last.factors, ranks, strict=True)],
            )
        model = small.within(held.factors)
    else:
        model = _converged(held, ranks, last, source.energy, options).ordered().within(held.factors)
    lost = source.energy - squared_norm(model.core)
    if lost < _CANCELLATION * np.finfo(source.dtype).eps * source.energy:
        lost = float(source.sum(partial(_residual, model)))
    return Decomposition(model, lost, source.energy, route.solver(options))


def _converged(
    held: TuckerTensor, ranks: Ranks, last: TuckerTensor | None, energy: float, options: Options
) -> TuckerTensor:
    if last is None:
        small = hosvd(held.core, ranks)
        if not options.iterates:
            return small
        start = small.factors
    else:
        pairs = zip(held.factors, last.factors, strict=True)
        start = [old if basis is None or old is None else basis.T @ old for basis, old in pairs]
    return hooi(held.core, ranks, start, energy, options.tol)


def _residual(model: TuckerTensor, block: Block) -> float:
    return squared_norm(block.values - model.take(box(block)).full(block.values))


def measured(source: Source, result: Decomposition) -> Decomposition:
    """Return the result with its error taken over the cells that have data."""
    if source.land is None:
        return result
    lost, energy = source.sum_raw(partial(_at_sea, result.model))
    return replace(result, lost=float(lost), energy=float(energy))


def _at_sea(model: TuckerTensor, block: Block) -> tuple[float, float]:
    values = block.values
    xp = namespace(values)
    land, zero = xp.isnan(values), like(0, values)
    residual = values - model.take(box(block)).full(values)
    return squared_norm(xp.where(land, zero, residual)), squared_norm(xp.where(land, zero, values))
