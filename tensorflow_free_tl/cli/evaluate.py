"""tftl evaluate"""

from tensorflow_free_tl.cli.options import ALL_DATA, DEFAULT_COMPUTE, Compute, Data, Json


def evaluate(
    model: str,
    store: str,
    /,
    *,
    as_json: Json = False,
    data: Data = ALL_DATA,
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Score a saved model against known targets.

    Poses get the mean joint distance, head poses the pointing angle, ages the cumulative score
    and classes the accuracy.

    Parameters
    ----------
    model
        A saved model.
    store
        A Zarr store or a NetCDF file with inputs and targets, or a table of images and targets.
    """
    from sklearn.base import is_classifier

    from tensorflow_free_tl.cli.printing import print_facts
    from tensorflow_free_tl.flows import applying
    from tensorflow_free_tl.flows.scores import score_title, scores
    from tensorflow_free_tl.flows.tables import to_json

    fitted = applying.load_model(model, compute.device)
    with compute.connect():
        samples = applying.open_inputs(fitted, store, data.settings())
        predictions = applying.predict(fitted, samples)
        if compute.dry_run:
            print(applying.plan_prediction(samples, predictions))
            return
        y, predictions = samples.targets.compute(), predictions.compute()
    found = scores(y, predictions, classes=is_classifier(fitted))
    counts = {"samples": len(samples)}
    if missing := int(y.isnull().sum()):
        counts["missing_targets"] = missing
    if as_json:
        print(to_json(counts | {"units": y.attrs.get("units")} | found))
    else:
        titled = {score_title(name, y.attrs): value for name, value in found.items()}
        print_facts({name.replace("_", " "): count for name, count in counts.items()} | titled)
