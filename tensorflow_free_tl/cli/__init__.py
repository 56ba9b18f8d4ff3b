"""The tftl command. Each subcommand lives in its own file and is imported only when it runs."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from tensorflow_free_tl import __version__

COMMANDS = {
    "ingest": "Turn images, tables, NetCDF or array files into a store.",
    "features": "Compute feature tensors from a store of images.",
    "fit": "Fit a regressor or a classifier, and save it.",
    "decompose": "Compute a Tucker decomposition, and save it.",
    "predict": "Apply a saved model to a store or to raw images.",
    "evaluate": "Score a saved model against known targets.",
    "inspect": "Describe a store or a saved model.",
    "plot": "Draw a saved model's weights, convergence, search or errors.",
    "run": "Run a job file as a Prefect flow.",
    "serve": "Run a job file on a schedule.",
    "demo": "Run the whole pose pipeline on a synthetic figure.",
}
BAD_INPUT = 2
FAILED = 1
INTERRUPTED = 130


def build_app() -> App:
    """Return the command line, with every subcommand registered but none imported."""
    app = App(
        name="tftl",
        help="Tensor regression, decomposition and classification for data larger than memory.",
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        exit_on_error=False,
        print_error=False,
        suppress_keyboard_interrupt=False,
    )
    for position, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"{__name__}.{name}:{name}", name=name, help=summary, sort_key=position)
    return app


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 0, 2 for bad input, or 1 for a failure."""
    from tensorflow_free_tl.cli.messages import messages_on_stderr
    from tensorflow_free_tl.flows.faults import is_bad_input

    try:
        with messages_on_stderr():
            build_app()(argv)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        bad_input = isinstance(error, CycloptsError) or is_bad_input(error)
        if not bad_input and not isinstance(error, OSError):
            raise
        if isinstance(error, CycloptsError):
            error.verbose = False
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT if bad_input else FAILED
    return 0
