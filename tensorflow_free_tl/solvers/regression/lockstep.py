"""Lets independent fits share passes over the data.

A fit is a generator: it yields the kernels that it needs summed, and is sent their sums. The
kernels of all waiting fits go through the data together.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tensorflow_free_tl import progress
from tensorflow_free_tl.blocks.threads import thread_map

Result = TypeVar("Result")
Steps: TypeAlias = Generator[list[Any], Any, Result]


@dataclass(frozen=True)
class Work:
    """A fit that has not started, and the bytes that its sums take."""

    steps: Steps[Any]
    n_bytes: int


def together(fits: Sequence[Steps[Result]]) -> Steps[list[Result]]:
    """Run fits side by side, as one."""
    return _side_by_side([Work(steps, 0) for steps in fits], 0, map, None)


def run_all(
    work: Sequence[Work], budget: int, one_pass: Callable[[list], list], title: str | None
) -> list:
    """Finish all the work, as much of it at a time as fits in `budget` bytes."""
    steps = _side_by_side(work, budget, thread_map, title)
    done, value = _advance((steps, None))
    while not done:
        done, value = _advance((steps, one_pass(value)))
    return value


def _advance(fit: tuple[Steps[Any], Any]) -> tuple[bool, Any]:
    steps, sums = fit
    try:
        return False, steps.send(sums)
    except StopIteration as stop:
        return True, stop.value


def _side_by_side(
    work: Sequence[Work], budget: int, mapper: Callable, title: str | None
) -> Steps[list]:
    results: dict[int, Any] = {}
    queue = deque(range(len(work)))
    running: dict[int, Any] = {}
    while queue or running:
        while queue and (
            not running or sum(work[i].n_bytes for i in (*running, queue[0])) <= budget
        ):
            running[queue.popleft()] = None
        asked: dict[int, Any] = {}
        outcomes = mapper(_advance, [(work[i].steps, sums) for i, sums in running.items()])
        for (done, value), index in zip(outcomes, running, strict=True):
            (results if done else asked)[index] = value
            if done and title:
                progress.report(title, len(results), len(work))
        running = {}
        if asked:
            sums = iter((yield [kernel for kernels in asked.values() for kernel in kernels]))
            running = {index: [next(sums) for _ in kernels] for index, kernels in asked.items()}
            del sums
    return [results[index] for index in range(len(work))]
