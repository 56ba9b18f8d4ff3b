"""The tftl command. Each subcommand lives in its own file and is imported only when it runs."""

import atexit
import gc
import sys
from collections.abc import Sequence

from tensorflow_free_tl import __version__
from tensorflow_free_tl.flows.faults import is_bad_input

SUMMARY = "Tensor regression, decomposition and classification for data larger than memory."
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


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 0, 2 for bad input, or 1 for a failure."""
    command, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    # These two are answered without the parser, whose import takes most of a third of a second.
    if command in ("--help", "-h", "--version"):
        print(__version__ if command == "--version" else _overview())
        return 0
    if argv is None:
        _spare_the_collector()
    from tensorflow_free_tl.cli.parsing import run_command

    try:
        run_command(command, words, COMMANDS)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if not is_bad_input(error) and not isinstance(error, OSError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT if is_bad_input(error) else FAILED
    return 0


def _spare_the_collector() -> None:
    """Keep Python from searching the libraries for garbage as they load, and again at exit.

    Young objects are collected as often as ever. This is for a process that is only the command.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)
    atexit.register(gc.freeze)


def _overview() -> str:
    listing = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    return (
        f"Usage: tftl COMMAND [OPTIONS]\n\n{SUMMARY}\n\nCommands:\n{listing}\n\n"
        "tftl COMMAND --help lists a command's options, and tftl --version prints the version."
    )
