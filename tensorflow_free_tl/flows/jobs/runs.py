"""One run of a job: its output folder, its cluster, and its stages as Prefect tasks."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.futures import as_completed
from prefect.states import Cancelled, Completed
from prefect.task_runners import ThreadPoolTaskRunner

from tensorflow_free_tl import progress
from tensorflow_free_tl.flows.faults import is_bad_input
from tensorflow_free_tl.flows.jobs.files import Job
from tensorflow_free_tl.flows.jobs.ledger import LEDGER, Ledger, Stage, check_output
from tensorflow_free_tl.flows.naming import inside
from tensorflow_free_tl.storage.locations import locate
from tensorflow_free_tl.storage.locks import exclusive

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Work = Callable[[], dict[str, Any]]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What a stage gave, and whether an earlier run had already made it."""

    stage: Stage
    result: dict[str, Any]
    reused: bool


class Run:
    """Runs a job's stages, reusing finished ones and starting the cluster only if one is due.

    Tasks are threads of this process that hand work to Dask. Tasks that ran on the workers and
    waited there for Dask would deadlock.
    """

    def __init__(self, job: Job, stack: ExitStack) -> None:
        self.job = job
        self.ledger = Ledger(self.path(LEDGER))
        self.client: Client | None = None
        self.outcomes: list[Outcome] = []
        self._stack = stack
        self._stopping = threading.Event()

    def path(self, *parts: str) -> str:
        """Return a path within the job's output folder."""
        return inside(self.job.output, *parts)

    def step(self, name: str, work: Callable[[], Any]) -> Any:
        """Run work that is never reused as a task with this name, and return what it gives."""
        return self._task(name, work)()

    def stage(self, stage: Stage, work: Work) -> Outcome:
        """Run one stage, unless it is finished."""
        return self.stages([(stage, work)])[0]

    def stages(self, stages: Sequence[tuple[Stage, Work]]) -> list[Outcome]:
        """Run independent stages side by side, and return their outcomes in the order given.

        After bad input no more stages start. After any other failure the rest still run, so that
        the next run has only that one to do.
        """
        finished = [self.ledger.result(stage) for stage, _ in stages]
        if None in finished and self.client is None:
            self.client = self._stack.enter_context(self.job.compute.connect())
        tasks = [
            self._task(stage.name, partial(self._carry_out, stage, work, result))
            for (stage, work), result in zip(stages, finished, strict=True)
        ]
        states = self._states(tasks)
        errors = [state.result(raise_on_failure=False) for state in states if state.is_failed()]
        if errors:
            raise max(errors, key=is_bad_input)
        outcomes = [
            Outcome(stage, state.result(), result is not None)
            for (stage, _), state, result in zip(stages, states, finished, strict=True)
        ]
        self.outcomes += outcomes
        return outcomes

    def _states(self, tasks: list[Task[..., Any]]) -> list[Any]:
        if self.client is None or len(tasks) == 1:
            # In this thread, Ctrl-C and SIGTERM reach the work itself.
            return [task(return_state=True) for task in _counted(tasks, len(tasks))]
        # One task more than the cluster has threads, so that no worker waits for its next fit.
        width = sum(self.client.nthreads().values()) + 1
        runner: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=width)
        with runner:
            try:
                futures: list[Any] = [runner.submit(task, {}) for task in tasks]
                list(_counted(as_completed(futures), len(tasks)))
            except BaseException:
                # The runner waits for its threads, which are waiting for the cluster.
                self._stopping.set()
                self.client.close()
                raise
        return [future.state for future in futures]

    def _carry_out(self, stage: Stage, work: Work, finished: dict[str, Any] | None) -> Any:
        if finished is not None:
            return Completed(name="Reused", data=finished)
        if self._stopping.is_set():
            return Cancelled(message="The run is stopping.")
        start = time.perf_counter()
        try:
            result = work()
        except Exception as error:
            if is_bad_input(error):
                self._stopping.set()
            raise
        result.setdefault("seconds", time.perf_counter() - start)
        self.ledger.record(stage, result)
        logger.info("%s: %.1f s", stage.name, result["seconds"])
        return result

    def _task(self, name: str, work: Callable[[], Any]) -> Task[..., Any]:
        def call() -> Any:
            return work()

        def may_pass(task: Any, task_run: Any, state: Any) -> bool:
            retry = not is_bad_input(state.data) and not self._stopping.is_set()
            if retry and task_run.run_count <= self.job.retries:
                logger.warning("%s failed and will be tried again: %r", name, state.data)
            return retry

        return Task(
            call,
            name=name.split()[0],
            # Prefect would read braces in a plain name as a template.
            task_run_name=name.replace("{", "{{").replace("}", "}}"),
            retries=self.job.retries,
            retry_delay_seconds=self.job.retry_delay,
            retry_condition_fn=may_pass,
            # Prefect's cache keys hash paths and not data, and its results are pickles.
            cache_policy=NO_CACHE,
            persist_result=False,
        )


def _counted(items: Iterable[Item], total: int) -> Iterator[Item]:
    for done, item in enumerate(items, start=1):
        yield item
        if total > 1:
            progress.report("Fits", done, total)


@contextmanager
def open_run(job: Job) -> Iterator[Run]:
    """Claim the job's output folder for one run. A second run aimed at it is refused."""
    check_output(job.output)
    with ExitStack() as stack:
        stack.enter_context(exclusive(locate(inside(job.output, LEDGER))))
        run = Run(job, stack)
        run.ledger.claim()
        yield run
