"""Small keyed records that survive a killed process, for checkpoints."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import logging
from typing import Any

import numpy as np

from tensorflow_free_tl.storage.chunks import checksum
from tensorflow_free_tl.storage.locations import Folder, PathLike, locate, read_bytes, unfinished
from tensorflow_free_tl.storage.manifests import FORMAT_VERSION, check_version
from tensorflow_free_tl.storage.states import Flattener, Leaf, rebuild

logger = logging.getLogger(__name__)

_SUFFIX = ".tftl-entry"


class Journal:
    """States under string keys, one checksummed file each, in a folder or under a URL.

    Parameters
    ----------
    path : str or Path
        Where the entries go. Nothing is made there until the first `put`.
    """

    def __init__(self, path: PathLike) -> None:
        self._location = locate(path)

    def put(self, key: str, state: Any) -> None:
        """Replace the state under `key`, in one step; `write_state` lists what it may hold."""
        flattener = Flattener()
        tree = flattener.flatten(state)
        body, arrays = io.BytesIO(), {}
        for name, leaf in flattener.leaves.items():
            text = leaf.values.dtype.kind == "O"
            np.save(body, leaf.values.astype(str) if text else leaf.values, allow_pickle=False)
            arrays[name] = leaf.attrs
        header = {"format_version": FORMAT_VERSION, "state": tree, "arrays": arrays}
        content = json.dumps(header).encode() + b"\n" + body.getbuffer()
        if isinstance(self._location, Folder):
            self._location.root.mkdir(parents=True, exist_ok=True)
        self._location.write(_file_name(key), content, checksum(content))

    def get(self, key: str) -> Any:
        """Return the state under `key`, or None if there is none or it is damaged."""
        content = read_bytes(self._location, _file_name(key))
        if content is None:
            return None
        if len(content) <= 4 or checksum(content[:-4]) != content[-4:]:
            logger.warning("Ignoring a damaged checkpoint in %s.", self._location)
            return None
        body = io.BytesIO(content)
        header = json.loads(body.readline())
        check_version(header["format_version"], self._location)
        leaves = {}
        for name, attrs in header["arrays"].items():
            values = np.load(body, allow_pickle=False)
            text = values.dtype.kind == "U"
            leaves[name] = Leaf(values.astype(object) if text else values, (), attrs)
        return rebuild(header["state"], leaves)

    def clear(self) -> None:
        """Delete every entry, and the folder too unless it holds other files."""
        entries = [name for name in self._location.names() if name.endswith(_SUFFIX)]
        self._location.delete([*entries, *unfinished(self._location)])
        if isinstance(self._location, Folder):
            with contextlib.suppress(OSError):
                self._location.root.rmdir()


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32] + _SUFFIX
