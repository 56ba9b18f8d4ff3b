"""Results on stdout."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensorflow_free_tl.flows.tables import Table, cell_text

if TYPE_CHECKING:
    from tensorflow_free_tl.flows.reports.pages import Report


def print_facts(facts: Mapping[str, Any]) -> None:
    """Print names and their values, one to a line."""
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:<{width}}  {_printable(value)}")


def print_table(table: Table) -> None:
    """Print a table in plain columns, never wrapped, so that logs and pipes keep it whole."""
    titles = table.columns
    lines = [titles, *([_printable(row.get(title)) for title in titles] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"{table.title}. {table.note}".strip())
    for first, *rest in lines:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([first.ljust(widths[0]), *cells]))


def print_report(report: "Report") -> None:
    """Print a run's main table, what it reused, and where the whole report is."""
    if report.note:
        print(report.note, end="\n\n")
    if table := report.tables.get("scores") or report.tables.get("validation"):
        print_table(table)
        print()
    stages = report.tables["stages"].rows
    reused = sum(stage["reused"] for stage in stages)
    print(f"Stages: {len(stages) - reused} run, {reused} reused")
    print(f"Report: {report.settings['output'].rstrip('/')}/report.html")


def _printable(value: Any) -> str:
    """Keep a label's control characters from acting on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in cell_text(value))
