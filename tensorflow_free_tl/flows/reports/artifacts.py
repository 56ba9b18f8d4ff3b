"""A report's tables as artifacts of the Prefect flow run."""

import re

from prefect.artifacts import create_table_artifact

from tensorflow_free_tl.flows.reports.pages import Report
from tensorflow_free_tl.flows.tables import strict

MAX_ARTIFACT_ROWS = 5000


def publish(report: Report) -> None:
    """Record each table under a key made from the job's name, so that runs can be compared."""
    for key, table in report.tables.items():
        columns = table.columns
        rows = [{title: row.get(title) for title in columns} for row in table.rows]
        create_table_artifact(
            strict(rows[:MAX_ARTIFACT_ROWS]),
            key=re.sub(r"[^a-z0-9]+", "-", f"{report.name} {key}".lower()).strip("-")[-200:],
            description=_plain(f"{table.title}. {table.note}".strip()),
        )


def _plain(text: str) -> str:
    """Escape text for a description, which Prefect renders as Markdown."""
    return re.sub(r"([\\`*_{}\[\]<>()#+!|~&])", r"\\\1", " ".join(text.split()))
