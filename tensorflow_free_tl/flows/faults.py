"""Tells bad input, which trying again cannot mend, from faults that may pass."""

BAD_INPUT = (
    ValueError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    MemoryError,
    ModuleNotFoundError,
)


def is_bad_input(error: BaseException) -> bool:
    """Return whether the user has to change something before the work can succeed."""
    return isinstance(error, BAD_INPUT)
