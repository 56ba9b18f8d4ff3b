"""Tables of plain values, and those values as text and as JSON."""

import json
import math
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """Rows that map column titles to plain values. A `detail` table is folded away at first."""

    title: str
    rows: list[Row]
    note: str = ""
    detail: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(title for row in self.rows for title in row))


def cell_text(value: Any) -> str:
    """Write a value of a table for people."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
    return "" if value is None else str(value)


def counted(count: int, noun: str) -> str:
    """Return "1 chunk" or "2 chunks"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def to_json(value: Any) -> str:
    """Return strict JSON."""
    return json.dumps(strict(value), indent=1, ensure_ascii=False, default=str)


def strict(value: Any) -> Any:
    """Replace numbers that JSON lacks, NaN and infinity, by None."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
