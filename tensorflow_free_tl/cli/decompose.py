"""tftl decompose"""

from typing import Annotated

from cyclopts import Parameter

from tensorflow_free_tl.cli.options import (
    ALL_DATA,
    DEFAULT_COMPUTE,
    Compute,
    Data,
    Output,
    Overwrite,
)
from tensorflow_free_tl.flows.stage_settings import DecomposeSettings


def decompose(
    store: str,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    data: Data = ALL_DATA,
    settings: Annotated[DecomposeSettings | None, Parameter(name="*", group="Model")] = None,
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Compute a Tucker decomposition, and save it.

    Give --rank or --max-error. If the work is stopped, the same command resumes it.

    Parameters
    ----------
    store
        A Zarr store or a NetCDF file.
    output
        Where to save the decomposition.
    """
    from tensorflow_free_tl.cli.printing import print_facts
    from tensorflow_free_tl.flows import fitting
    from tensorflow_free_tl.flows.building import build_tucker
    from tensorflow_free_tl.flows.summaries import describe_model
    from tensorflow_free_tl.storage.outputs import check_target

    if settings is None:
        raise ValueError("Give either --rank or --max-error.")
    unfitted = build_tucker(settings, compute.device)
    check_target(output, overwrite, "model")
    samples = fitting.open_selection(store, data.settings(), need_y=False)
    with compute.connect():
        if compute.dry_run:
            print(unfitted.plan(samples.x))
            return
        model = fitting.decompose(
            samples, settings, output, overwrite=overwrite, device=compute.device
        )
    print_facts(describe_model(model))
