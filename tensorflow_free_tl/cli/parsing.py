"""Parses one command's words and calls it. Mistakes in them are raised as ValueError."""

from collections.abc import Collection

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from tensorflow_free_tl.cli.messages import messages_on_stderr
from tensorflow_free_tl.storage.toml_files import suggestion


def run_command(command: str, words: list[str], commands: Collection[str]) -> None:
    """Run the function `command` of the module `command` in this package."""
    if command not in commands:
        raise ValueError(f"Unknown command {command!r}. {suggestion(command, commands)}")
    app = App(
        name="tftl",
        version_flags=(),
        default_parameter=Parameter(negative=(), name_transform=_flag_name),
        result_action="return_value",
        exit_on_error=False,
        print_error=False,
        suppress_keyboard_interrupt=False,
    )
    app.command(f"{__package__}.{command}:{command}", name=command)
    try:
        with messages_on_stderr():
            app([command, *words])
    except CycloptsError as error:
        error.verbose = False
        cause = error.__cause__
        message = _faults(cause) if isinstance(cause, ValidationError) else str(error)
        raise ValueError(message) from None


def _flag_name(name: str) -> str:
    """Keep the letter case, so that the flag for C is --C."""
    return name.replace("_", "-")


def _faults(error: ValidationError) -> str:
    faults: dict[str, list[str]] = {}
    for fault in error.errors():
        flag = f"--{_flag_name(str(fault['loc'][0]))} {fault['input']}: " if fault["loc"] else ""
        rule = fault["msg"].removeprefix("Value error, ").split(", unable to")[0]
        faults.setdefault(flag, []).append(rule.replace("Input should be", "it should be"))
    return " ".join(f"{flag}{' or '.join(rules)}." for flag, rules in faults.items())
