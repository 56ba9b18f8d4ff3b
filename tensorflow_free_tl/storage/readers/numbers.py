"""Numbers in a table's cells, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import numpy as np

from tensorflow_free_tl.storage.readers.tables import Table

MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "null"})
_SPACES = "[ '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_STARTS_AS_NUMBER = re.compile(r"[-+\N{MINUS SIGN}($€£]*\s?[.,]?\d")


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:(?:[{grouping}]|{_SPACES})\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_NOT_DIGITS = {
    ".": re.compile(f",|{_SPACES}"),
    ",": re.compile(rf"\.|{_SPACES}"),
}


def holds_numbers(cells: Sequence[str]) -> bool:
    """Tell numbers, even mistyped ones, from class names: most of the cells start as numbers."""
    filled = [cell for cell in cells if cell.casefold() not in MISSING]
    return 2 * sum(bool(_STARTS_AS_NUMBER.match(cell)) for cell in filled) >= len(filled)


def decimal_mark(table: Table, names: Sequence[str]) -> str | None:
    """Return the decimal mark that these columns show, or None if they could have either."""
    for name in names:
        for cell in table.columns[name]:
            point, comma = (_NUMBER[mark].fullmatch(cell) for mark in ".,")
            if bool(point) != bool(comma):
                return "." if point else ","
    return None


def read_numbers(table: Table, name: str, decimal: str | None) -> np.ndarray:
    """Return a column as float64, with NaN for missing values."""
    mark = decimal or "."
    is_number, not_digits = _NUMBER[mark].fullmatch, _NOT_DIGITS[mark]
    # Spreadsheets separate with semicolons where the point groups thousands.
    unclear = "" if decimal else ",." if table.delimiter == ";" else ","
    values = np.full(len(table.lines), np.nan)
    for row, cell in enumerate(table.columns[name]):
        if is_number(cell):
            if any(sign in cell for sign in unclear):
                raise ValueError(
                    f"{table.place(row)}: {name} is {cell!r}, which could have decimals or "
                    "thousands. Set decimal to '.' or ','."
                )
            plain = not_digits.sub("", cell).replace(",", ".").replace("\N{MINUS SIGN}", "-")
            values[row] = float(plain)
        elif cell.casefold() not in MISSING:
            raise ValueError(
                f"{table.place(row)}: {name} is {cell!r}, which is not a plain number with "
                f"{mark!r} as the decimal mark."
            )
    if np.isinf(values).any():
        raise ValueError(f"{table.place(int(np.isinf(values).argmax()))}: {name} is too large.")
    return values
