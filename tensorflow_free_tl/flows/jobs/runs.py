"""One run of a job: its output folder, its cluster, and its stages as Prefect tasks."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.futures import as_completed
from prefect.states import Completed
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
        """Run independent stages side by side, and return their outcomes in the order given."""
        finished = [self.ledger.result(stage) for stage, _ in stages]
        if None in finished and self.client is None:
            self.client = self._stack.enter_context(self.job.compute.connect())
        # One task more than the cluster has threads, so that no worker waits for its next fit.
        width = sum(self.client.nthreads().values()) + 1 if self.client else 1
        runner: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=width)
        with runner:
            futures = [
                runner.submit(self._task(stage.name, self._body(stage, work, result)), {})
                for (stage, work), result in zip(stages, finished, strict=True)
            ]
            self._await(futures)
        outcomes = [
            Outcome(stage, future.result(), result is not None)
            for (stage, _), future, result in zip(stages, futures, finished, strict=True)
        ]
        self.outcomes += outcomes
        return outcomes

    def _await(self, futures: list[Any]) -> None:
        """Wait for every task, so that one failure does not cost the others' work."""
        try:
            for done, future in enumerate(as_completed(futures), start=1):
                if not future.state.is_completed():
                    error = future.result(raise_on_failure=False)
                    if is_bad_input(error):
                        raise error
                if len(futures) > 1:
                    progress.report("Fits", done, len(futures))
        except BaseException:
            self._stopping.set()
            raise

    def _body(self, stage: Stage, work: Work, finished: dict[str, Any] | None) -> Callable[[], Any]:
        def body() -> Any:
            if finished is not None:
                return Completed(name="Reused", data=finished)
            if self._stopping.is_set():
                raise InterruptedError("The run is stopping.")
            start = time.perf_counter()
            result = work()
            result.setdefault("seconds", time.perf_counter() - start)
            self.ledger.record(stage, result)
            logger.info("%s: %.1f s", stage.name, result["seconds"])
            return result

        return body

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


@contextmanager
def open_run(job: Job) -> Iterator[Run]:
    """Claim the job's output folder for one run. A second run aimed at it is refused."""
    check_output(job.output)
    with ExitStack() as stack:
        stack.enter_context(exclusive(locate(inside(job.output, LEDGER))))
        run = Run(job, stack)
        run.ledger.claim()
        yield run
