"""tftl features"""

from typing import Annotated

from cyclopts import Parameter

from tensorflow_free_tl.cli.options import DEFAULT_COMPUTE, Compute, Output, Overwrite
from tensorflow_free_tl.cli.printing import print_facts
from tensorflow_free_tl.flows.preprocessing import FeatureSettings, add_features, extract_features


def features(
    store: str,
    /,
    *,
    output: Output,
    settings: Annotated[FeatureSettings, Parameter(name="*", group="Feature")],
    overwrite: Overwrite = False,
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Compute feature tensors from a store of images.

    Parameters
    ----------
    store
        A store of images.
    output
        Where to write the features, with the store's targets and coordinates.
    """
    from tensorflow_free_tl.flows.summaries import describe_store
    from tensorflow_free_tl.storage.locations import redact
    from tensorflow_free_tl.storage.outputs import check_target
    from tensorflow_free_tl.storage.stores import open_store

    check_target(output, overwrite, "store")
    if compute.dry_run:
        described = describe_store(add_features(open_store(store), settings))
        print_facts({"would write": redact(output), **described})
        return
    with compute.connect():
        extract_features(store, settings, output, overwrite=overwrite)
    shape = "×".join(map(str, open_store(output)[settings.x].shape))
    print(f"Wrote {shape} {settings.kind} features to {redact(output)}")
