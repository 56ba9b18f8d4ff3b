"""Job files: what a flow is to do, checked in full before any of it starts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tensorflow_free_tl.flows.ingest import IngestSettings
from tensorflow_free_tl.flows.jobs.splits import SplitSettings
from tensorflow_free_tl.flows.preprocessing import FeatureSettings
from tensorflow_free_tl.flows.settings import ComputeSettings, Settings
from tensorflow_free_tl.flows.stage_settings import (
    DataSettings,
    DecomposeSettings,
    ModelSettings,
)
from tensorflow_free_tl.flows.values import Names, Numbers
from tensorflow_free_tl.storage.locations import is_url, redact
from tensorflow_free_tl.storage.toml_files import load_toml, validated

BASELINE = "tuned vector"
MEAN = "mean"
MOST_COMMON = "most common class"

# Models head the columns of a report's tables, beside these.
_RESERVED = {BASELINE, MEAN, MOST_COMMON, "group", "fold", "range", "output", "samples"}

# The table that each flow needs, and then those that only it may have.
_TABLES = {"fit": ("models", "split", "report"), "decompose": ("decompose",), "score": ("score",)}
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class JobData(DataSettings):
    """The data of a job: an existing store, unless the job ingests one."""

    store: str | None = None


class ScoreSettings(Settings):
    """The saved model that a scoring job applies, and the kind of file that it writes."""

    model: str
    format: Literal["csv", "nc", "zarr"] = "csv"


class ReportSettings(Settings):
    """Extras for the report.

    Parameters
    ----------
    by
        Coordinates whose groups are scored apart and then averaged; by default `split.each`.
    ranges
        The edges of target ranges to give the error in.
    """

    by: Names = ()
    ranges: Numbers = None

    @model_validator(mode="after")
    def _ranges_increase(self) -> Self:
        if self.ranges and (len(self.ranges) < 2 or list(self.ranges) != sorted(set(self.ranges))):
            raise ValueError("ranges needs two or more increasing edges")
        return self


class Job(Settings):
    """One job file, with its paths made absolute. docs/job-files.md describes each key."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    note: str = ""
    flow: Literal["fit", "decompose", "score"] = "fit"
    output: str
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    retry_delay: Annotated[float, Field(ge=0, le=86_400)] = 10.0
    compute: ComputeSettings = ComputeSettings()
    ingest: IngestSettings | None = None
    features: Annotated[
        tuple[FeatureSettings, ...],
        BeforeValidator(lambda steps: [steps] if isinstance(steps, dict) else steps),
    ] = ()
    data: JobData = JobData()
    split: SplitSettings = SplitSettings()
    models: dict[str, ModelSettings] = {}  # noqa: RUF012
    report: ReportSettings = ReportSettings()
    decompose: DecomposeSettings | None = None
    score: ScoreSettings | None = None

    @model_validator(mode="after")
    def _tables_suit_the_flow(self) -> Self:
        for flow, tables in _TABLES.items():
            if flow != self.flow and (stray := self.model_fields_set.intersection(tables)):
                raise ValueError(f'[{min(stray)}] belongs in a job with flow = "{flow}"')
        if not getattr(self, needed := _TABLES[self.flow][0]):
            table = "models.NAME" if self.flow == "fit" else needed
            raise ValueError(f"A {self.flow} job needs a [{table}] table")
        if (self.ingest is None) == (self.data.store is None):
            raise ValueError("Give either an [ingest] table or a store under [data]")
        if len({settings.model == "subspace" for settings in self.models.values()}) > 1:
            raise ValueError("One job cannot hold both classifiers and regressors")
        names = [name.casefold() for name in self.models]
        if len(set(names)) < len(names):
            raise ValueError("Models need names that differ by more than letter case")
        if taken := _RESERVED.intersection(names):
            raise ValueError(f"Reports use the name {min(taken)!r}; give the model another")
        return self

    @property
    def classifies(self) -> bool:
        """Whether the job's models are classifiers."""
        return any(settings.model == "subspace" for settings in self.models.values())

    @property
    def baseline(self) -> str | None:
        """The name of the tuned vector model that regressors are compared with."""
        if self.classifies:
            return None
        return next((n for n, m in self.models.items() if m.is_tuned_vector_model), BASELINE)

    def all_models(self) -> dict[str, ModelSettings]:
        """Return the job's models, and the tuned vector model too if it is not among them."""
        if self.baseline != BASELINE:
            return self.models
        return {**self.models, BASELINE: next(iter(self.models.values())).vector_baseline()}

    def public_settings(self) -> dict[str, Any]:
        """Return what the job file sets, as JSON values, with no credentials in its URLs."""
        return _redacted(self.model_dump(mode="json", exclude_unset=True))


def read_job(path: str | os.PathLike[str], compute: dict[str, Any] | None = None) -> Job:
    """Return the job in a TOML file, or raise ValueError naming each key that is at fault.

    `compute` replaces keys of the job's [compute] table.
    """
    file = Path(path).expanduser().resolve()
    mapping = {"name": file.stem, **load_toml(path)}
    try:
        _resolve_paths(mapping, file.parent)
        job = validated(Job, mapping)
        if compute:
            merged = validated(
                ComputeSettings, job.compute.model_dump(exclude_unset=True) | compute
            )
            job = job.model_copy(update={"compute": merged})
        _check_parameters(job)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return job


def ingest_paths(table: Mapping[str, Any]) -> list[str]:
    """Return the keys of an [ingest] table that name files or folders."""
    keys = ["source", "table", "background"]
    keys += ["y"] if str(table.get("y")).lower().endswith(".npy") else []
    return [key for key in keys if table.get(key) is not None]


def _check_parameters(job: Job) -> None:
    from tensorflow_free_tl.cluster.profiles import find_profile
    from tensorflow_free_tl.flows.building import build_model, build_reduction, build_tucker

    for name, settings in job.models.items():
        try:
            build_model(settings)
            build_reduction(settings)
        except ValueError as error:
            raise ValueError(f"models.{name}: {error}") from None
    if job.decompose is not None:
        build_tucker(job.decompose)
    if job.compute.wants_cluster:
        find_profile(job.compute.cluster, job.compute.workers, job.compute.memory_limit)


def _resolve_paths(mapping: dict[str, Any], folder: Path) -> None:
    places = [(mapping, "output"), (mapping.get("data"), "store"), (mapping.get("score"), "model")]
    if isinstance(ingest := mapping.get("ingest"), dict):
        places += [(ingest, key) for key in ingest_paths(ingest)]
    for table, key in places:
        if isinstance(table, dict) and key in table:
            table[key] = _resolved(table[key], folder)
    compute = mapping.get("compute")
    if isinstance(compute, dict) and isinstance(compute.get("cluster"), str):
        cluster = _expanded(compute["cluster"])
        is_file = cluster.endswith((".toml", ".json"))
        compute["cluster"] = _resolved(cluster, folder) if is_file else cluster


def _resolved(value: Any, folder: Path) -> Any:
    if not isinstance(value, str):
        return value
    text = _expanded(value)
    if not text.strip():
        raise ValueError("A path is empty.")
    if is_url(text) or text.startswith("file://"):
        return text
    return os.path.normpath(folder / Path(text).expanduser())


def _expanded(text: str) -> str:
    for name in _VARIABLE.findall(text):
        if not os.environ.get(name):
            raise ValueError(f"Set the environment variable {name}, which {redact(text)!r} uses.")
    return _VARIABLE.sub(lambda match: os.environ[match[1]], text)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) and re.match(r"[\w+:]+://", value) else value
