"""tftl fit"""

from typing import Annotated, Any

from cyclopts import Parameter

from tensorflow_free_tl.cli.options import (
    ALL_DATA,
    DEFAULT_COMPUTE,
    Compute,
    Data,
    Output,
    Overwrite,
)
from tensorflow_free_tl.cli.printing import print_facts
from tensorflow_free_tl.flows.stage_settings import ModelSettings
from tensorflow_free_tl.flows.tables import cell_text

SEARCH_EVERYTHING = ModelSettings()


def fit(
    store: str,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    data: Data = ALL_DATA,
    settings: Annotated[ModelSettings, Parameter(name="*", group="Model")] = SEARCH_EVERYTHING,
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Fit a regressor or a classifier, and save it.

    A rank or strength that is not given is chosen for each output by cross-validation. If the fit
    is stopped, the same command resumes it.

    Parameters
    ----------
    store
        A Zarr store or a NetCDF file.
    output
        Where to save the model.
    """
    from tensorflow_free_tl.flows import fitting
    from tensorflow_free_tl.flows.building import build_model
    from tensorflow_free_tl.flows.summaries import describe_model
    from tensorflow_free_tl.storage.outputs import check_target

    build_model(settings)
    check_target(output, overwrite, "model")
    samples = fitting.open_selection(store, data.settings())
    with compute.connect():
        if compute.dry_run:
            print(fitting.plan_fit(samples, settings, compute.device))
            return
        model = fitting.fit(samples, settings, output, overwrite=overwrite, device=compute.device)
        errors = fitting.compared_errors(model, samples, settings, compute.device)
    print_facts(describe_model(model) | _validation_facts(errors, model.metadata_["units"]))


def _validation_facts(errors: dict[str, Any], units: str | None) -> dict[str, str]:
    titles = {
        "model": f"validation {errors.get('metric')}",
        "vector": "  tuned vector model",
        "mean": "  predicting the mean",
    }
    return {
        title: f"{cell_text(errors[key])} {units or ''}".strip()
        for key, title in titles.items()
        if key in errors
    }
