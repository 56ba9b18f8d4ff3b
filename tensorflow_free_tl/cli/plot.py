"""tftl plot"""

from pathlib import PurePosixPath
from typing import Literal

from tensorflow_free_tl.cli.options import ALL_DATA, Data, Output, Overwrite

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
    from tensorflow_free_tl.flows.reports import figures
    from tensorflow_free_tl.storage.locations import redact
    from tensorflow_free_tl.storage.outputs import check_target, write_file

    suffix = PurePosixPath(redact(output)).suffix.lower().lstrip(".")
    if suffix not in FORMATS:
        raise ValueError(f"The output {redact(output)} must end in .png, .svg or .pdf.")
    check_target(output, overwrite, "file")
    figure = figures.draw(kind, model, store, data.settings(), of)
    write_file(output, figures.rendered(figure, suffix), overwrite=overwrite)
    print(f"Wrote {redact(output)}")
