"""tftl predict"""

from tensorflow_free_tl.cli.options import (
    ALL_DATA,
    DEFAULT_COMPUTE,
    Compute,
    Data,
    Output,
    Overwrite,
)


def predict(
    model: str,
    store: str,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    data: Data = ALL_DATA,
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Apply a saved model to a store or to raw images.

    Parameters
    ----------
    model
        A saved model.
    store
        A Zarr store, a NetCDF file or images. They are preprocessed as the model's own were.
    output
        A path that ends in .zarr, .nc or .csv.
    """
    from tensorflow_free_tl.flows import applying
    from tensorflow_free_tl.storage.export import check_export, export
    from tensorflow_free_tl.storage.locations import redact

    check_export(output, overwrite)
    fitted = applying.load_model(model, compute.device)
    with compute.connect():
        samples = applying.open_inputs(fitted, store, data.settings(), y="unused")
        predictions = applying.predict(fitted, samples)
        if compute.dry_run:
            print(applying.plan_prediction(samples, predictions))
            return
        export(predictions, output, overwrite=overwrite)
    print(f"Wrote predictions for {len(samples)} samples to {redact(output)}")
