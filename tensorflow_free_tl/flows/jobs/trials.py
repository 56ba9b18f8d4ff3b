"""One model fitted on one split, here or on a worker."""

import threading
import time
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from sklearn.exceptions import ConvergenceWarning

from tensorflow_free_tl.flows.applying import predict
from tensorflow_free_tl.flows.fitting import fit, open_selection, plan_fit
from tensorflow_free_tl.flows.jobs.ledger import Stage
from tensorflow_free_tl.flows.jobs.splits import Split
from tensorflow_free_tl.flows.selection import Selection
from tensorflow_free_tl.flows.stage_settings import DataSettings, ModelSettings
from tensorflow_free_tl.flows.summaries import output_rows, validation_errors

if TYPE_CHECKING:
    from distributed import Client

# A fit in memory holds its samples as read, joined, and converted for the kernels.
_COPIES_OF_DATA = 3

# A fit over Dask blocks plans for all of the cluster's memory, and keeps every worker busy.
_whole_cluster = threading.Lock()


@dataclass(frozen=True)
class Trial:
    """Everything that one fit needs, as paths and settings that can travel to a worker."""

    model: str
    settings: ModelSettings
    split: Split
    store: str
    data: DataSettings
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


def run_trial(trial: Trial, samples: Selection, client: "Client | None", alone: bool) -> dict:
    """Fit, save and test the model. A fit that one worker can hold goes there whole.

    Many small fits then use every core with no scheduling between their passes. A fit that is
    large, or is `alone` in its job, is spread over the cluster block by block.
    """
    try:
        if client is not None and not alone and _fits_one_worker(trial, samples, client):
            key = f"{trial.name}-{uuid4().hex}"
            return client.submit(_on_worker, trial, key=key).result()
        with _whole_cluster:
            return _fit_and_test(trial, samples, in_memory=False)
    except ValueError as error:
        raise ValueError(f"{trial.name}: {error}") from error


def _fits_one_worker(trial: Trial, samples: Selection, client: "Client") -> bool:
    from tensorflow_free_tl.blocks.runners import ClusterRunner

    plan = plan_fit(samples.take(trial.split.train), trial.settings, trial.device)
    needed = _COPIES_OF_DATA * plan.data_bytes + plan.driver_bytes + plan.task_bytes
    return needed <= ClusterRunner(client, "cpu").task_bytes // 2


def _on_worker(trial: Trial) -> dict[str, Any]:
    return _fit_and_test(trial, open_selection(trial.store, trial.data), in_memory=True)


def _fit_and_test(trial: Trial, samples: Selection, *, in_memory: bool) -> dict[str, Any]:
    def part(positions: Any) -> Selection:
        return samples.take(positions).loaded() if in_memory else samples.take(positions)

    start = time.perf_counter()
    with warnings.catch_warnings():
        # The report lists each output's convergence, which says more than a warning for each fit.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = fit(
            part(trial.split.train),
            trial.settings,
            trial.output,
            overwrite=True,
            device=trial.device,
        )
    predictions = None
    if len(trial.split.test):
        predictions = predict(model, part(trial.split.test)).transpose(*samples.targets.dims).values
    return {
        "seconds": time.perf_counter() - start,
        "predictions": predictions,
        "outputs": output_rows(model),
        "validation": validation_errors(model),
        "n_clusters": getattr(model, "n_clusters_", None),
    }
