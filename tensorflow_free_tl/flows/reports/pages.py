"""A run's report: one HTML page that needs no other file, and the same figures as JSON."""

import base64
import platform
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from tensorflow_free_tl.flows.jobs.ledger import code_version
from tensorflow_free_tl.flows.naming import inside
from tensorflow_free_tl.flows.tables import Row, Table, cell_text, to_json
from tensorflow_free_tl.storage.outputs import write_file

MAX_PAGE_ROWS = 1000
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "xarray", "dask", "zarr", "prefect")


@dataclass(frozen=True)
class Picture:
    """A plot as PNG bytes."""

    caption: str
    png: bytes

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Report:
    """What a run found, and what is needed to repeat it."""

    name: str
    note: str
    settings: dict[str, Any]
    data: Row
    tables: dict[str, Table]
    pictures: list[Picture] = field(default_factory=list)


def write_report(report: Report, folder: str) -> None:
    """Write report.json and report.html into a folder, each whole or not at all."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    record = {
        "name": report.name,
        "note": report.note,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "data": report.data,
        "settings": report.settings,
        "versions": _versions(),
        "tables": {key: table.rows for key, table in report.tables.items()},
    }
    write_file(inside(folder, "report.json"), to_json(record).encode(), overwrite=True)
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {"cell": cell_text, "json": to_json}
    page = pages.get_template("report.html").render(
        report=report, record=record, max_rows=MAX_PAGE_ROWS
    )
    write_file(inside(folder, "report.html"), page.encode(), overwrite=True)


def _versions() -> dict[str, str]:
    ours = {"tensorflow_free_tl": code_version(), "python": platform.python_version()}
    return ours | {name: metadata.version(name) for name in _LIBRARIES}
