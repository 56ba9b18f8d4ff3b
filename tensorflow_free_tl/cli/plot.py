"""tftl plot"""

from pathlib import PurePosixPath
from typing import Any, Literal

from tensorflow_free_tl.cli.options import ALL_DATA, Data, Output, Overwrite
from tensorflow_free_tl.flows.stage_settings import DataSettings
from tensorflow_free_tl.storage.toml_files import suggestion

Kind = Literal[
    "weights",
    "components",
    "convergence",
    "search",
    "singular-values",
    "basis-images",
    "match",
    "predictions",
    "joint-errors",
    "skeletons",
    "cumulative-score",
]
FORMATS = ("png", "svg", "pdf")
_OF_MODELS = ("weights", "components", "convergence", "search", "singular-values", "basis-images")


def plot(
    kind: Kind,
    model: str,
    store: str | None = None,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    of: str | None = None,
    data: Data = ALL_DATA,
) -> None:
    """Draw a saved model's weights, convergence, search or errors.

    Parameters
    ----------
    kind
        What to draw. The kinds from match on need a store; match draws its first sample.
    model
        A saved model.
    store
        A Zarr store or a NetCDF file.
    output
        A path that ends in .png, .svg or .pdf.
    of
        For weights and components, the output to draw, as tftl inspect --outputs names it.
    """
    from tensorflow_free_tl.plots.drawing import rendered
    from tensorflow_free_tl.storage.locations import redact
    from tensorflow_free_tl.storage.outputs import check_target, write_file

    suffix = PurePosixPath(redact(output)).suffix.lower().lstrip(".")
    if suffix not in FORMATS:
        raise ValueError(f"The output {redact(output)} must end in .png, .svg or .pdf.")
    if of is not None and kind not in ("weights", "components"):
        raise ValueError(f"--of chooses an output for weights or components, and not for {kind}.")
    check_target(output, overwrite, "file")
    if kind in _OF_MODELS:
        figure = _of_model(kind, model, of)
    elif store is None:
        raise ValueError(f"The plot {kind} needs a store after the model.")
    else:
        figure = _of_samples(kind, model, store, data.settings())
    write_file(output, rendered(figure, suffix), overwrite=overwrite)
    print(f"Wrote {redact(output)}")


def _of_model(kind: str, path: str, of: str | None) -> Any:
    from tensorflow_free_tl import load, plots

    model, draw = load(path), getattr(plots, kind.replace("-", "_"))
    return draw(model) if of is None else draw(model, _output_index(model, of))


def _of_samples(kind: str, path: str, store: str, data: DataSettings) -> Any:
    from tensorflow_free_tl import plots
    from tensorflow_free_tl.flows.applying import load_model, open_inputs, predict
    from tensorflow_free_tl.storage.readers.humaneva import BONES

    model = load_model(path)
    if kind == "match":
        samples = open_inputs(model, store, data, y="unused")
        return plots.match(model, samples.x.isel({samples.dim: 0}).compute())
    samples = open_inputs(model, store, data)
    true, predicted = samples.targets.compute(), predict(model, samples).compute()
    if kind == "skeletons":
        return plots.skeletons(true, predicted, BONES)
    if kind == "cumulative-score":
        return plots.cumulative_scores({type(model).__name__: (true, predicted)})
    return getattr(plots, kind.replace("-", "_"))(true, predicted)


def _output_index(model: Any, name: str) -> tuple[int, ...]:
    import numpy as np

    from tensorflow_free_tl.flows.summaries import output_names

    if not hasattr(model, "coef_"):
        raise ValueError(f"A {type(model).__name__} has no weights of its own to draw.")
    names = output_names(model.rank_)
    if name not in names:
        raise ValueError(f"The model has no output {name!r}. {suggestion(name, names)}")
    return tuple(map(int, np.unravel_index(names.index(name), np.shape(model.rank_))))
