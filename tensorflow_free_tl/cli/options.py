"""Options that several commands share.

A command that computes takes ``compute: Compute = DEFAULT_COMPUTE``, stops after describing its
work if ``compute.dry_run``, and otherwise works inside ``with compute.connect():``.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tensorflow_free_tl.flows.settings import ComputeSettings
from tensorflow_free_tl.flows.stage_settings import DataSettings
from tensorflow_free_tl.storage.toml_files import validated

if TYPE_CHECKING:
    from distributed import Client


@Parameter(name="*", group="Where to run")
class Compute(ComputeSettings):
    """Where a command runs, and whether it only describes its work.

    Parameters
    ----------
    dry_run
        Describe the work without doing it.
    """

    dry_run: bool = False

    @contextmanager
    def connect(self) -> "Iterator[Client | None]":
        """Hold the cluster's client, or else run Dask's work on the threads of this process."""
        if self.wants_cluster or "distributed" in sys.modules:
            with super().connect() as client:
                yield client
            return
        import dask.threaded

        # Left to choose, Dask imports all of distributed only to find that there is no client.
        with dask.config.set(scheduler=dask.config.get("scheduler", None) or dask.threaded.get):
            yield None

    def given(self) -> dict[str, Any]:
        """Return the flags that were typed, which replace a job file's keys."""
        return self.model_dump(exclude_unset=True, exclude={"dry_run"})


DEFAULT_COMPUTE = Compute()

Output = Annotated[str, Parameter(name=["--output", "-o"])]
Overwrite = Annotated[bool, Parameter(help="Replace the output if it exists.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]


@Parameter(name="*", group="Data")
@dataclass(frozen=True)
class Data:
    """The variables and samples to use.

    Parameters
    ----------
    x
        Name of the inputs. By default the name that the model was fitted with, or x.
    y
        Name of the targets. By default the name that the model was fitted with, or y.
    sample_dim
        The dimension that counts samples; by default the first of the inputs.
    select
        Use only the samples with these coordinates: split=train, subject=S1,S2, frame=6..590 or
        time=2006-04..2009. Repeat it for several coordinates.
    """

    x: str | None = None
    y: str | None = None
    sample_dim: str | None = None
    select: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()

    def settings(self) -> DataSettings:
        """Return the flags as the settings that job files also give."""
        return validated(DataSettings, asdict(self))


ALL_DATA = Data()
