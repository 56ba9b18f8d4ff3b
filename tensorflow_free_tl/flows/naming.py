"""Names for outputs, as text that works for both folders and URLs, and digests of inputs."""

import hashlib
import json
import re
from typing import Any

from tensorflow_free_tl.storage.locations import is_url

_LONGEST_NAME = 80


def digest(*parts: Any) -> str:
    """Return a short digest of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def beside(path: str, ending: str) -> str:
    """Return the path with `ending` added to its last part, ahead of a URL's query."""
    head, mark, query = path.partition("?") if is_url(path) else (path, "", "")
    return f"{head.rstrip('/')}{ending}{mark}{query}"


def inside(folder: str, *parts: str) -> str:
    """Return the path of something within a folder."""
    return beside(folder, "/" + "/".join(parts))


def file_name(label: str) -> str:
    """Return a name that is safe in a path, and that no other label gets."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_+ ]*", label) and len(label) <= _LONGEST_NAME:
        return label.replace(" ", "-")
    readable = re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:_LONGEST_NAME]
    return f"{readable or 'x'}.{digest(label)[:8]}"
