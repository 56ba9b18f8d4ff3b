"""Types of settings that read a flag's text and a job file's value alike."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from tensorflow_free_tl.storage.settings import items_of

MAX_SIDE = 8192


def _as_list(value: Any) -> Any:
    """Accept 4, "1,2,full" and [1, 2, "full"] alike."""
    if value is None:
        return None
    return [
        part.strip() if isinstance(part, str) else part
        for item in items_of(value)
        for part in (item.split(",") if isinstance(item, str) else [item])
    ]


def _as_conditions(value: Any) -> Any:
    """Accept a table of values by name, or the flags' form ["split=train", "subject=S1,S2"]."""
    if isinstance(value, Mapping):
        return {name: [str(item) for item in items_of(wanted)] for name, wanted in value.items()}
    conditions: dict[str, list[str]] = {}
    for text in items_of(value):
        name, _, wanted = str(text).partition("=")
        if not name or not wanted:
            raise ValueError(f"write NAME=VALUE, such as split=train, and not {text!r}")
        conditions.setdefault(name.strip(), []).extend(_as_list(wanted))
    return conditions


def _as_named_ranks(value: Any) -> Any:
    """Accept {lat = 5, lon = 8} as the flag's "lat=5,lon=8"."""
    if isinstance(value, Mapping):
        return [f"{name}={rank}" for name, rank in value.items()]
    return None if value is None else [str(item) for item in _as_list(value)]


def _as_pair(value: Any) -> Any:
    """Accept 32, "40x30", "40,30" and [40, 30] alike."""
    if value is None:
        return None
    parts = [part.strip() for item in items_of(value) for part in re.split("[xX×,]", str(item))]
    if len(parts) not in (1, 2) or not all(p.isdecimal() and 0 < int(p) <= MAX_SIDE for p in parts):
        raise ValueError(f"give rows and columns from 1 to {MAX_SIDE}, such as 40x30")
    return parts * 2 if len(parts) == 1 else parts


Conditions = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_as_conditions)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Numbers = Annotated[tuple[float, ...] | None, BeforeValidator(_as_list)]
Counts = Annotated[tuple[int, ...] | None, BeforeValidator(_as_list)]
Ranks = Annotated[tuple[int | Literal["full"], ...] | None, BeforeValidator(_as_list)]
NamedRanks = Annotated[tuple[str, ...] | None, BeforeValidator(_as_named_ranks)]
Pair = Annotated[tuple[int, ...] | None, BeforeValidator(_as_pair)]
