"""Chooses how a tensor is decomposed.

Only the shape and the settings count, never chunks or memory, so that one seed gives one result.
"""

from dataclasses import dataclass
from math import prod

from tensorflow_free_tl.algebra.tucker import Ranks
from tensorflow_free_tl.blocks.plan import Memory, Plan, size_text
from tensorflow_free_tl.solvers.decomposition.alternating import Alternate
from tensorflow_free_tl.solvers.decomposition.long_mode import CompressFirst
from tensorflow_free_tl.solvers.decomposition.short_modes import CompressOthers

SOLVERS = ("auto", "hosvd", "hooi", "randomized_hosvd", "randomized_hooi")

# In cells of the tensor.
_TINY, _SMALL, _ROOMY, _MODERATE, LARGE = 2**17, 2**20, 2**23, 2**26, 2**28
_SWEEPS = 49


@dataclass(frozen=True)
class Options:
    """The settings of `Tucker`, which documents them."""

    solver: str = "auto"
    n_oversamples: int = 10
    n_power_iter: int | None = None
    max_iter: int | None = None
    tol: float = 1e-4
    seed: int = 0

    @property
    def iterates(self) -> bool:
        """Whether HOOI follows the HOSVD."""
        return not self.solver.endswith("hosvd")

    def sweeps(self, shape: tuple[int, ...]) -> int:
        """Return how often at most the data is gone back to, after the first compression."""
        if not self.iterates:
            return 0
        if self.max_iter is None:
            return 0 if prod(shape) > LARGE else _SWEEPS
        return self.max_iter - 1


@dataclass(frozen=True)
class Route:
    """A way to compress, with the number of values it holds on the driver and in each task."""

    method: Alternate | CompressFirst | CompressOthers
    on_driver: int
    in_task: int

    @property
    def holds_everything(self) -> bool:
        """Whether the tensor goes to the driver as it is."""
        return isinstance(self.method, CompressOthers) and not any(self.method.widths)

    def solver(self, options: Options) -> str:
        """Return the name of the solver that this amounts to."""
        exact = self.method.exact or self.holds_everything
        return ("" if exact else "randomized_") + ("hooi" if options.iterates else "hosvd")

    def plan(self, shape: tuple[int, ...], data_bytes: int, options: Options, grows: bool) -> Plan:
        """Describe the route; `grows` says that it is the first try of a search for ranks."""
        first = isinstance(self.method, CompressFirst)
        what = "the long mode" if first else "all modes but one"
        powers = 0 if self.method.exact else options.n_power_iter
        passes = "2 or 3" if powers is None else str(2 + powers)
        if self.holds_everything:
            what, passes = "nothing", "1"
        elif isinstance(self.method, Alternate):
            what, passes = "two groups of modes by turns", f"3 to {2 + options.sweeps(shape)}"
        elif grows:
            passes += " for each doubling of the ranks"
        elif sweeps := options.sweeps(shape):
            passes += f", then {1 if first else 2} for each of up to {sweeps} refinements"
        route = f"{self.solver(options)}, compressing {what} before solving on the driver"
        return Plan(route, passes, data_bytes, self.driver_bytes, self.task_bytes)

    @property
    def driver_bytes(self) -> int:
        return 4 * 8 * self.on_driver

    @property
    def task_bytes(self) -> int:
        return 2 * 8 * self.in_task

    def check(self, memory: Memory) -> None:
        """Refuse a route that would not fit."""
        for needed, limit, where in (
            (self.driver_bytes, 3 * memory.driver, "on the driver"),
            (self.task_bytes, 3 * memory.task, "in each task"),
        ):
            if needed > limit:
                raise MemoryError(
                    f"Ranks {self.method.ranks} need about {size_text(needed)} {where}, which has "
                    f"{size_text(limit)}. Ask for lower ranks or a larger max_error, leave no long "
                    "mode alone, or use a randomized solver."
                )


def streaming_order(shape: tuple[int, ...], ranks: Ranks, options: Options) -> tuple[int, ...]:
    """Return the axes with the one to stream along first.

    That is the first axis, by which data is usually laid out, unless the longest is far longer
    or is left alone.
    """
    longest = 0 if _alternate(shape, ranks, options) else shape.index(max(shape))
    axis = longest if shape[longest] > 8 * shape[0] or ranks[longest] is None else 0
    return (axis, *(other for other in range(len(shape)) if other != axis))


def choose_route(shape: tuple[int, ...], ranks: Ranks, options: Options) -> Route:
    """Return the route that leaves least on the driver, for a tensor in streaming order."""
    if alternate := _alternate(shape, ranks, options):
        return alternate
    others = _compress_others(shape, ranks, options)
    if ranks[0] is None or (prod(shape) <= _TINY and _is_exact(options, True)):
        return others
    first = _compress_first(shape, ranks, options)
    if first.method.exact and prod(shape[1:]) > min(shape[0], 1024):
        return others
    is_matrix = sum(size > 1 for size in shape) < 3
    return first if is_matrix or first.on_driver <= others.on_driver else others


def _alternate(shape: tuple[int, ...], ranks: Ranks, options: Options) -> Route | None:
    """Return the alternating route, if passes are cheap and both groups shrink the tensor well."""
    if options.solver not in ("auto", "randomized_hooi") or options.sweeps(shape) < 3:
        return None
    if options.n_power_iter is not None or not _TINY < prod(shape) <= _MODERATE:
        return None

    def held(group: list[int]) -> int:
        return prod(ranks[m] or n if m in group else n for m, n in enumerate(shape))

    modes = [mode for mode, rank in enumerate(ranks) if mode and rank]
    splits = [sorted([modes[:cut], modes[cut:]], key=held) for cut in range(1, len(modes))]
    if not splits:
        return None
    smaller, larger = min(splits, key=lambda split: held(split[1]))
    if 4 * held(larger) > prod(shape):
        return None
    method = Alternate(ranks, (smaller, larger), options.n_oversamples, options.seed)
    return Route(method, held(larger), held(larger))


def _widths(shape: tuple[int, ...], ranks: Ranks, extra: int) -> Ranks:
    pairs = zip(shape, ranks, strict=True)
    return tuple(rank + extra if rank and rank + extra < size else None for size, rank in pairs)


def _is_exact(options: Options, by_default: bool) -> bool:
    return by_default if options.solver == "auto" else not options.solver.startswith("randomized")


def _compress_first(shape: tuple[int, ...], ranks: Ranks, options: Options) -> Route:
    cells, rank = prod(shape[1:]), ranks[0] or shape[0]
    width = min(rank + options.n_oversamples, shape[0], cells)
    exact = _is_exact(options, cells <= min(shape[0], max(128, 4 * width), 1024))
    width = rank if exact else width
    widths = (width, *_widths(shape, ranks, options.n_oversamples)[1:])
    method = CompressFirst(ranks, widths, exact, options.n_power_iter, options.seed)
    in_task = cells * (cells if exact else width)
    return Route(method, width * shape[0] + in_task, in_task)


def _compress_others(shape: tuple[int, ...], ranks: Ranks, options: Options) -> Route:
    def held(widths: Ranks) -> int:
        return prod(width or size for width, size in zip(widths, shape, strict=True))

    extra = 0 if options.solver == "hosvd" else options.n_oversamples
    widths = (None, *_widths(shape, ranks, extra)[1:])
    # Where the core alone is large, oversampling would multiply it.
    is_tight = held(widths) > _ROOMY and (ranks[0] is None or _is_exact(options, False))
    if is_tight:
        widths = (None, *_widths(shape, ranks, 0)[1:])
    longest = max((size for size, width in zip(shape, widths, strict=True) if width), default=0)
    exact = _is_exact(options, longest <= 256 and (is_tight or prod(shape) <= _SMALL))
    if prod(shape) <= _TINY and _is_exact(options, True):
        widths = (None,) * len(shape)
    sizes = [n * (n if exact else 2 * w) for n, w in zip(shape, widths, strict=True) if w]
    method = CompressOthers(ranks, widths, exact, options.n_power_iter, options.seed)
    return Route(method, held(widths) + sum(sizes), sum(sizes))
