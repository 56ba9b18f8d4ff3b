"""tftl inspect"""

from tensorflow_free_tl.cli.options import Json


def inspect(path: str, /, *, outputs: bool = False, as_json: Json = False) -> None:
    """Describe a store or a saved model.

    Parameters
    ----------
    path
        A Zarr store, a NetCDF file or a saved model.
    outputs
        Also list the rank, strength and convergence of each output of a regressor.
    """
    import tensorflow_free_tl as tftl
    from tensorflow_free_tl.cli.printing import print_facts, print_table
    from tensorflow_free_tl.flows import summaries
    from tensorflow_free_tl.flows.tables import Table, to_json
    from tensorflow_free_tl.storage.outputs import kind_of

    rows = []
    if kind_of(path) == "model":
        model = tftl.load(path)
        facts = summaries.describe_model(model) | summaries.describe_origin(model)
        rows = summaries.output_rows(model) if outputs else []
    else:
        facts = summaries.describe_store(tftl.open_store(path))
    if outputs and not rows:
        raise ValueError("--outputs needs a saved regressor.")
    if as_json:
        print(to_json(facts | ({"outputs": rows} if rows else {})))
        return
    print_facts(facts)
    if rows:
        print()
        print_table(Table("Outputs", rows))
