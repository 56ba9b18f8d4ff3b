"""tftl demo"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tensorflow_free_tl.cli.options import DEFAULT_COMPUTE, Compute
from tensorflow_free_tl.cli.run import run


def demo(
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("demo-output"),
    compute: Compute = DEFAULT_COMPUTE,
) -> None:
    """Run the whole pose pipeline on a synthetic figure.

    Draws frames of a moving figure, computes their HoG, fits global and local models on a local
    Dask cluster, and writes a report. Nothing is downloaded.

    Parameters
    ----------
    output
        A folder for the frames, the job file and the results.
    """
    from tensorflow_free_tl.flows.demo import prepare_demo

    run(str(prepare_demo(output.resolve())), compute=compute)
