"""One model fitted on one split, here or on a worker."""

import threading
import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

from sklearn.exceptions import ConvergenceWarning

from tensorflow_free_tl.flows.applying import predict
from tensorflow_free_tl.flows.fitting import fit, groups_for, plan_fit
from tensorflow_free_tl.flows.jobs.files import Job
from tensorflow_free_tl.flows.jobs.ledger import Stage
from tensorflow_free_tl.flows.jobs.splits import Split, make_splits
from tensorflow_free_tl.flows.naming import file_name, inside
from tensorflow_free_tl.flows.selection import Selection
from tensorflow_free_tl.flows.stage_settings import ModelSettings
from tensorflow_free_tl.flows.summaries import output_rows, validation_errors
from tensorflow_free_tl.flows.tables import Row

if TYPE_CHECKING:
    from distributed import Client

# A fit in memory holds its samples as read, joined, and converted for the kernels.
_COPIES_OF_DATA = 3

# A fit over Dask blocks plans for all of the cluster's memory, and keeps every worker busy.
_whole_cluster = threading.Lock()


@dataclass(frozen=True)
class Trial:
    """One model on one split, and where it is saved."""

    model: str
    settings: ModelSettings
    split: Split
    output: str
    device: str

    @property
    def name(self) -> str:
        return f"fit {self.model} {self.split.name}".strip()

    def stage(self, samples: Selection) -> Stage:
        """Return the trial as a stage, which is due again if its samples or settings change."""
        positions = self.split.train.tolist(), self.split.test.tolist()
        return Stage.of(
            self.name, self.output, samples.origin, positions, self.settings.model_dump()
        )


def plan_trials(job: Job, samples: Selection) -> list[Trial]:
    """Return a trial for each model on each split, after checking what needs the data to check."""
    for name in job.report.by:
        # A mistyped name must be refused before the fits, not after them.
        samples.coordinate(name)
    if job.report.ranges and (job.classifies or samples.targets.ndim != 1):
        raise ValueError("report.ranges needs a regression with one target for each sample.")
    splits, trials = make_splits(samples, job.split), []
    for model, settings in job.all_models().items():
        groups_for(samples, settings)
        for split in splits:
            parts = [file_name(name) for name in (model, split.name) if name]
            output = inside(job.output, "models", "/".join(parts) + ".zarr")
            trials.append(Trial(model, settings, split, output, job.compute.device))
    return trials


def run_trial(trial: Trial, samples: Selection, client: "Client | None", alone: bool) -> Row:
    """Fit, save and test the model. A fit that one worker can hold goes there whole.

    Many small fits then use every core with no scheduling between their passes. A fit that is
    large, or is `alone` in its job, is spread over the cluster block by block.
    """
    train = samples.take(trial.split.train)
    test = samples.take(trial.split.test) if len(trial.split.test) else None
    try:
        if client is not None and not alone and _fits_one_worker(trial, train, client):
            work = partial(_on_worker, trial, train, test)
            return client.submit(work, key=f"fit-{uuid4().hex}").result()
        with _whole_cluster:
            return _fit_and_test(trial, train, test)
    except ValueError as error:
        raise ValueError(f"{trial.name}: {error}") from error


def _fits_one_worker(trial: Trial, train: Selection, client: "Client") -> bool:
    from tensorflow_free_tl.blocks.runners import ClusterRunner

    room = ClusterRunner(client, "cpu").task_bytes // 2
    room -= train.x.nbytes * (_COPIES_OF_DATA * len(train) + len(trial.split.test)) // len(train)
    if room <= 0:
        return False
    plan = plan_fit(train, trial.settings, trial.device)
    return plan.driver_bytes + plan.task_bytes <= room


def _on_worker(trial: Trial, train: Selection, test: Selection | None) -> Row:
    """Work in memory alone: a worker that handed work to Dask and waited could deadlock."""
    return _fit_and_test(trial, train.loaded(), test and test.loaded())


def _fit_and_test(trial: Trial, train: Selection, test: Selection | None) -> Row:
    start = time.perf_counter()
    with warnings.catch_warnings():
        # The report lists each output's convergence, which says more than a warning for each fit.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = fit(train, trial.settings, trial.output, overwrite=True, device=trial.device)
    predictions = None if test is None else predict(model, test).values
    return {
        "seconds": time.perf_counter() - start,
        "predictions": predictions,
        "outputs": output_rows(model),
        "validation": validation_errors(model),
        "n_clusters": getattr(model, "n_clusters_", None),
    }
