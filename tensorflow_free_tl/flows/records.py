"""The record of how a store's inputs were made, which models carry with them.

It is ``attrs["preprocessing"]``: ``{"ingest": {...}, "features": [{...}, ...]}``, in JSON values.
"""

from collections.abc import Collection, Mapping
from typing import Any

RECORD = "preprocessing"
INGEST = "ingest"
FEATURES = "features"
PIXEL_KEYS = ("shape", "color", "pixels", "template")
"""What decides the pixels that an image is turned into."""
_DATA_KEYS = ("kind", "camera", "size", *PIXEL_KEYS, "background_digest")
_TOO_LONG_TO_SHOW = {"template": "another template", "background_digest": "another background"}


def differences(
    old: Mapping[str, Any], new: Mapping[str, Any], keys: Collection[str] = _DATA_KEYS
) -> str:
    """Describe how the old ingest differs from the new one, or return "" if it does not."""
    return "; ".join(
        _TOO_LONG_TO_SHOW.get(key) or f"{key} {old.get(key)}, not {new.get(key)}"
        for key in keys
        if old.get(key) != new.get(key)
    )
