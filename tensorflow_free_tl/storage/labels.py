"""Labels that are not plain text or numbers, such as periods and intervals, as JSON text."""

from __future__ import annotations

import datetime
import json
from typing import Any

import numpy as np


def dump_label(label: Any) -> str:
    """Return one element of an array of objects as JSON."""
    if isinstance(label, dict | list | tuple):
        raise ValueError(f"An array that holds {label!r} cannot be saved.")
    return json.dumps(label, default=_tagged)


def load_label(text: str) -> Any:
    """Return the element that `dump_label` wrote."""
    return json.loads(text, object_hook=_untagged)


def _tagged(label: Any) -> Any:
    import pandas as pd

    if label is pd.NA or label is pd.NaT:
        return None
    if isinstance(label, np.number | np.bool_):
        return label.item()
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, datetime.date):
        return {"time" if isinstance(label, datetime.datetime) else "date": label.isoformat()}
    if isinstance(label, pd.Period):
        return {"period": [str(label), label.freqstr]}
    if isinstance(label, pd.Interval):
        return {"interval": [label.left, label.right, label.closed]}
    raise ValueError(f"An array that holds {label!r} cannot be saved.")


def _untagged(entry: dict[str, Any]) -> Any:
    import pandas as pd

    builders: dict[str, Any] = {
        "bytes": bytes.fromhex,
        "date": datetime.date.fromisoformat,
        "time": pd.Timestamp,
        "period": lambda parts: pd.Period(*parts),
        "interval": lambda parts: pd.Interval(*parts),
    }
    ((kind, content),) = entry.items()
    return builders[kind](content)
