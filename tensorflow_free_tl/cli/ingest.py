"""tftl ingest"""

from typing import Annotated

from cyclopts import Parameter

from tensorflow_free_tl.cli.options import DEFAULT_COMPUTE, Compute, Overwrite
from tensorflow_free_tl.cli.printing import print_facts
from tensorflow_free_tl.flows import ingest as stage
from tensorflow_free_tl.flows.ingest import IngestOptions, IngestSettings, Kind
from tensorflow_free_tl.storage.toml_files import validated

NO_OPTIONS = IngestOptions()


def ingest(
    kind: Kind,
    source: str,
    store: str,
    /,
    *,
    overwrite: Overwrite = False,
    append: bool = False,
    options: Annotated[IngestOptions, Parameter(name="*", group="How to read")] = NO_OPTIONS,
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Turn images, tables, NetCDF or array files into a store.

    Parameters
    ----------
    kind
        What the source holds.
    source
        A file, a folder, or a quoted pattern such as 'sst/*.nc'.
    store
        Where to write the store.
    append
        Add the samples that the store does not hold yet; create it if there is none.
    """
    given = options.model_dump(exclude_unset=True)
    settings = validated(IngestSettings, {"kind": kind, "source": source, **given})

    from tensorflow_free_tl.flows.sources import open_source
    from tensorflow_free_tl.flows.summaries import describe_store
    from tensorflow_free_tl.storage.locations import redact

    extending = stage.appends(store, overwrite=overwrite, append=append)
    if compute.dry_run:
        dataset = stage.open_arrivals(settings, store)[0] if extending else open_source(settings)
        action = "would append to" if extending else "would write"
        print_facts({action: redact(store), **describe_store(dataset)})
        return
    with compute.connect():
        n_samples = stage.ingest(settings, store, overwrite=overwrite, append=append)
    print(f"{'Appended' if extending else 'Wrote'} {n_samples} samples to {redact(store)}")
