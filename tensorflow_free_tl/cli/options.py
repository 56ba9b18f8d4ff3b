"""Options that several commands share.

A command that computes takes ``compute: Compute = DEFAULT_COMPUTE``, stops after describing its
work if ``compute.dry_run``, and otherwise works inside ``with compute.connect():``.
"""

from typing import Annotated

from cyclopts import Parameter

from tensorflow_free_tl.flows.settings import ComputeSettings


@Parameter(name="*", group="Where to run")
class Compute(ComputeSettings):
    """Where a command runs, and whether it only describes its work.

    Parameters
    ----------
    dry_run
        Describe the work without doing it.
    """

    dry_run: bool = False


DEFAULT_COMPUTE = Compute()

Output = Annotated[str, Parameter(name=["--output", "-o"])]
Overwrite = Annotated[bool, Parameter(help="Replace the output if it exists.")]
