"""Label tables as people and spreadsheets save them: rows of text under a header."""

import csv
import io
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

TABLE_SUFFIXES = frozenset({".csv", ".tsv"})
MAX_TABLE_BYTES = 2**30
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 100


@dataclass(frozen=True)
class Table:
    """Stripped cells under lower-case column names, and the line that each row starts on."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]
    delimiter: str

    def place(self, row: int) -> str:
        """Name a row for a message."""
        return f"{self.path}, line {self.lines[row]}"

    def find(self, name: str) -> str:
        """Return the key of the column that a user names."""
        if column_key(name) not in self.columns:
            raise ValueError(f"{self.path} has no column {name!r}; it has {list(self.columns)}.")
        return column_key(name)


def column_key(name: str) -> str:
    """Return a column's name without the differences that typing makes."""
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


def read_table(path: Path, keys: Collection[str]) -> Table:
    """Read a delimited table whose header is the first row with a column named in `keys`."""
    if not path.is_file():
        raise FileNotFoundError(f"The table {path} does not exist.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise MemoryError(f"{path} is over 1 GiB. Split it, and append the parts.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    start, delimiter = _find_header(path, text, keys)
    body = "\n".join(text.split("\n")[start:])
    (_, header), *rows = _rows(path, body, delimiter, start)
    names = [column_key(cell) for cell in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]!r}.")
    # Tables that were joined end to end repeat their header.
    rows = [(line, cells) for line, cells in rows if cells != header and not _is_remark(cells)]
    if not rows:
        raise ValueError(f"{path} has a header but no rows.")
    width = max(position for position, name in enumerate(names) if name) + 1
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {width}. "
                f"Give every row a cell for each column, and quote cells that hold {delimiter!r}."
            )
    columns = {name: [cells[i] for _, cells in rows] for i, name in enumerate(names) if name}
    return Table(path, columns, [line for line, _ in rows], delimiter)


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith("# ")


def _find_header(path: Path, text: str, keys: Collection[str]) -> tuple[int, str]:
    lines = [line[: 2**16] for line in islice(io.StringIO(text), _HEADER_WITHIN_LINES)]
    # A title can hold a key word too, so the plainest kinds of header are tried last.
    for delimiters, fewest_names in ((_DELIMITERS, 2), (" ", 2), (_DELIMITERS, 1)):
        for number, line in enumerate(lines):
            for delimiter in delimiters:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                names = [column_key(cell) for cell in cells if cell.strip()]
                if len(names) >= fewest_names and not set(names).isdisjoint(keys):
                    return number, delimiter
    raise ValueError(f"{path} has no header row with a column named one of {', '.join(keys)}.")


def _rows(path: Path, text: str, delimiter: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip("\0").strip().replace("\N{NO-BREAK SPACE}", " ") for cell in row]
            if any(cells):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line} has a stray or unclosed quote: {error}.") from None
