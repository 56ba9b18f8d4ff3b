"""TOML files and mappings checked against pydantic models, with messages that name the fix."""

from __future__ import annotations

import difflib
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import os

    from pydantic import BaseModel

Model = TypeVar("Model", bound="BaseModel")

MAX_TOML_BYTES = 2**20


def load_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a TOML file as a mapping, or raise ValueError quoting the line at fault."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if file.stat().st_size > MAX_TOML_BYTES:
        raise ValueError(f"{path} is larger than 1 MiB, the limit for a TOML file.")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text, which TOML requires; save it so.") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to read.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Lines read key = value, with text in "
            "straight quotes, a point in decimals, and forward slashes in paths."
        ) from None


def validated(model: type[Model], mapping: Mapping[str, Any]) -> Model:
    """Return `mapping` as an instance of `model`, or raise ValueError naming each fault."""
    from pydantic import ValidationError

    try:
        return model.model_validate(dict(mapping))
    except ValidationError as failure:
        errors = failure.errors()
    # A mistyped key also makes the right one look missing, so it is reported first.
    errors.sort(key=lambda error: error["type"] != "extra_forbidden")
    faults: dict[str, list[str]] = {}
    for error in errors:
        place, keys = _follow(model, error["loc"], error["type"] == "extra_forbidden")
        faults.setdefault(place, []).append(_describe(error, place, keys))
    raise ValueError(" ".join(_merge(messages) for messages in faults.values()))


def suggestion(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or lists them all."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(word).strip().lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(choices)}."


def _models_in(annotation: Any) -> Iterator[Any]:
    if hasattr(annotation, "model_fields"):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _holds_mapping(annotation: Any) -> bool:
    is_mapping = typing.get_origin(annotation) in (dict, Mapping)
    return is_mapping or any(map(_holds_mapping, typing.get_args(annotation)))


def _follow(model: Any, location: tuple[Any, ...], unknown: bool) -> tuple[str, list[str]]:
    """Return a fault's dotted key, without pydantic's names for types, and the keys beside it."""
    models, parts, keys, free = [model], [], [], False
    for position, part in enumerate(location, start=1):
        fields = {f.alias or name: f for m in models for name, f in m.model_fields.items()}
        keys = list(fields)
        if part in fields:
            annotation = fields[part].annotation
            models, free = list(_models_in(annotation)), _holds_mapping(annotation)
        elif isinstance(part, str) and not (unknown and position == len(location)):
            if not (free and re.fullmatch(r"[\w-]+", part)):
                continue
            free = False
        parts.append(f"[{part}]" if isinstance(part, int) else f".{part}")
    return "".join(parts).lstrip("."), keys


def _describe(error: Any, place: str, keys: list[str]) -> str:
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        return f"Unknown key {place!r}. {suggestion(error['loc'][-1], keys)}"
    if kind == "missing":
        return f"The key {place!r} is missing."
    if kind in ("value_error", "assertion_error"):
        reason = str(error["ctx"]["error"]).rstrip(".")
        text = f"{place}: {reason}" if place and place not in reason else reason
        return text if text.endswith("?") else f"{text}."
    if kind in ("literal_error", "enum", "union_tag_invalid"):
        context = error["ctx"]
        given = context.get("tag", given)
        choices = re.findall(r"'([^']*)'", context.get("expected", context.get("expected_tags")))
        if len(choices) > 1:
            return f"{place} cannot be {given!r}. {suggestion(given, choices)}"
    if kind in ("model_type", "dict_type"):
        return f"{place} should be a table, not {given!r}."
    rule = error["msg"].removeprefix("Input ").split(", unable to")[0]
    rule = rule if rule.startswith("should") else f"is not valid: {rule}"
    return f"{place} {rule}." if isinstance(given, dict) else f"{place} {rule}, not {given!r}."


def _merge(messages: list[str]) -> str:
    """Join the complaints of a union's members, such as int and "full", into one sentence."""
    found = [re.fullmatch(r"(.*? should be )(.*?)(, not .*)", text) for text in messages]
    if len(messages) == 1 or not all(found):
        return messages[0]
    wants = dict.fromkeys(match[2] for match in found if match)
    assert found[0] is not None
    return f"{found[0][1]}{' or '.join(wants)}{found[0][3]}"
