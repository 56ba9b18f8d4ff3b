"""The root document of a store or model, which alone says what the output consists of."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from tensorflow_free_tl.storage.locations import Location, read_bytes

FORMAT_VERSION = 1
ROOT = "zarr.json"
MARKER = "tftl"


@dataclass(frozen=True)
class Manifest:
    """A Zarr group's attributes and its arrays' metadata, with our marker set apart."""

    kind: str
    details: dict[str, Any]
    attrs: dict[str, Any]
    arrays: dict[str, dict[str, Any]]

    def document(self) -> dict[str, Any]:
        """Return the group's Zarr metadata, with that of its arrays consolidated into it."""
        marker = {"kind": self.kind, "format_version": FORMAT_VERSION, **self.details}
        inline = {"kind": "inline", "must_understand": False, "metadata": self.arrays}
        return {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {**self.attrs, MARKER: marker},
            "consolidated_metadata": inline,
        }


def check_version(version: object, name: object) -> None:
    """Refuse anything written in a format that this release does not know."""
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade tensorflow_free_tl to use it."
        )


def read_manifest(location: Location) -> Manifest | None:
    """Return the manifest at `location`, or None if we wrote no store or model there."""
    content = read_bytes(location, ROOT)
    if content is None:
        return None
    try:
        document = json.loads(content)
        attrs = dict(document.get("attributes") or {})
        if not isinstance(details := attrs.pop(MARKER, None), dict):
            return None
        kind, version = details.pop("kind"), details.pop("format_version")
        arrays = (document.get("consolidated_metadata") or {}).get("metadata")
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise ValueError(f"{location}/{ROOT} is damaged: {error}.") from None
    check_version(version, location)
    return Manifest(kind, details, attrs, _listed_arrays(location) if arrays is None else arrays)


def _listed_arrays(location: Location) -> dict[str, dict[str, Any]]:
    """Find the arrays of a group whose consolidated metadata another program has removed."""
    documents = {name: read_bytes(location, f"{name}/{ROOT}") for name in location.names()}
    return {name: json.loads(content) for name, content in documents.items() if content}
