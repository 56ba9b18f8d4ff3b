"""Locations on object stores, through obstore, and at other URLs, through fsspec.

A location holds only its URL. Each process reads credentials from its own environment, so that
none travel inside Dask graphs.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import parse_qsl, unquote, urlsplit

from tensorflow_free_tl.storage.locations import Location, partial_name, redact

_OBJECT_STORES = ("s3", "s3a", "gs", "az")
_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_")
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD")
# File systems each name these in their own way. Times of access must stay out of a stamp.
_CHANGE_FIELDS = re.compile("size|etag|mtime|modif|created|updated", re.IGNORECASE)
# Names of settings that give S3 credentials without asking the machine's metadata service.
_S3_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY", "AWS_CONTAINER_", "AWS_SKIP_SIGNATURE")


def locate_url(url: str) -> Location:
    """Return the files under a URL."""
    if url.partition("://")[0] not in _OBJECT_STORES:
        return FileSystem(url)
    if redact(url) != url:
        raise ValueError(
            f"Give the credentials for {redact(url)} in the environment, such as "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL."
        )
    return Bucket(url)


@dataclass(frozen=True)
class _Remote:
    url: str = field(repr=False)

    def __str__(self) -> str:
        return redact(self.url)

    @contextlib.contextmanager
    def _plain_errors(self, key: str = "") -> Iterator[None]:
        """Raise built-in errors without their causes, which may quote credentials."""
        name = f"{self}/{key}".rstrip("/")
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(f"{name} does not exist.") from None
        except ImportError as error:
            raise ValueError(
                f"{name} needs a package that is not installed ({error}). For object stores, "
                "install tensorflow_free_tl[s3]."
            ) from None
        except Exception as error:
            if "NoSuchBucket" in str(error):
                raise FileNotFoundError(f"The bucket of {name} does not exist.") from None
            reason = self._without_secrets(str(error).split("\n\nDebug source")[0])
            denied = re.search("Permission|Unauthenticated|403 Forbidden", repr(error))
            kind = ValueError if isinstance(error, ValueError) else OSError
            raise (PermissionError if denied else kind)(f"Cannot use {name}: {reason}") from None

    def _without_secrets(self, text: str) -> str:
        secrets = [
            value
            for name, value in os.environ.items()
            if name.startswith(_SETTINGS) and _SECRET_NAME.search(name)
        ]
        secrets += re.findall(r"://[^/@:]*:(.*)@", self.url)
        secrets += [value for _, value in parse_qsl(self.url.partition("?")[2])]
        text = text.replace(self.url, str(self))
        for secret in filter(None, secrets):
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text


@functools.lru_cache(maxsize=16)
def _connect(bucket: str, settings: tuple[tuple[str, str], ...], pid: int) -> Any:
    """Keep one connection pool for each bucket, environment and process."""
    from obstore.store import from_url

    environment = dict(settings)
    if (
        bucket.startswith("s3")
        and environment.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
        and not any(name.startswith(_S3_CREDENTIALS) for name in environment)
    ):
        raise PermissionError("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    endpoint = environment.get("AWS_ENDPOINT_URL", environment.get("AWS_ENDPOINT", ""))
    options: Any = {"allow_http": endpoint.startswith("http://"), "timeout": "300s"}
    return from_url(bucket, client_options=options)


class Bucket(_Remote):
    """A prefix on S3, Google Cloud Storage or Azure, where every upload is already atomic."""

    @property
    def client(self) -> Any:
        """The obstore store for the whole bucket."""
        url = urlsplit(self.url)
        settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
        return _connect(f"{url.scheme}://{url.netloc}", tuple(settings), os.getpid())

    def _path(self, key: str = "") -> str:
        return "/".join(filter(None, [*self.url.split("/")[3:], key]))

    def open(self, key: str) -> BinaryIO:
        with self._plain_errors(key):
            return io.BytesIO(self.client.get(self._path(key)).bytes())

    def write(self, key: str, *parts: Any) -> None:
        with self._plain_errors(key):
            self.client.put(self._path(key), b"".join(parts), use_multipart=False)

    def upload(self, key: str, source: Path) -> None:
        with self._plain_errors(key):
            self.client.put(self._path(key), source)

    def move(self, source: str, key: str) -> None:
        with self._plain_errors(key):
            self.client.rename(self._path(source), self._path(key))

    def names(self) -> list[str]:
        with self._plain_errors():
            found = self.client.list_with_delimiter(self._path())
        paths = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])]
        return [path.rpartition("/")[2] for path in paths if path != self._path()]

    def stamps(self, folder: str = "") -> dict[str, str]:
        with self._plain_errors():
            entries = self.client.list(self._path(folder)).collect()
        return {
            entry["path"].removeprefix(self._path()).lstrip("/"): self._stamp(entry)
            for entry in entries
        }

    def stamp(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), self._plain_errors():
            return self._stamp(self.client.head(self._path())) if self._path() else None
        return None

    def delete(self, keys: Iterable[str]) -> None:
        if paths := [self._path(key) for key in keys]:
            with contextlib.suppress(FileNotFoundError), self._plain_errors():
                self.client.delete(paths)

    @staticmethod
    def _stamp(entry: dict[str, Any]) -> str:
        return f"{entry['size']} {entry['e_tag'] or entry['last_modified']}"


class FileSystem(_Remote):
    """A folder on any file system that fsspec knows."""

    @contextlib.contextmanager
    def _at(self, key: str = "") -> Iterator[tuple[Any, str]]:
        with self._plain_errors(key):
            import fsspec

            system, root = fsspec.url_to_fs(self.url)
            system.invalidate_cache()
            yield system, f"{root}/{key}".rstrip("/")

    def open(self, key: str) -> BinaryIO:
        with self._at(key) as (system, path):
            return io.BytesIO(system.cat_file(path))

    def write(self, key: str, *parts: Any) -> None:
        with self._replacing(key) as (system, partial):
            system.pipe_file(partial, b"".join(parts))

    def upload(self, key: str, source: Path) -> None:
        with self._replacing(key) as (system, partial):
            system.put_file(str(source), partial)

    def move(self, source: str, key: str) -> None:
        with self._at() as (system, root):
            system.makedirs(f"{root}/{key}".rpartition("/")[0], exist_ok=True)
            system.mv(f"{root}/{source}", f"{root}/{key}")

    def names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._at() as (system, root):
            paths = [path.rstrip("/") for path in system.ls(root, detail=False)]
            return [path.rpartition("/")[2] for path in paths if path != root]
        return []

    def stamps(self, folder: str = "") -> dict[str, str]:
        with self._at() as (system, root):
            found = system.find(f"{root}/{folder}".rstrip("/"), detail=True)
        return {path.removeprefix(f"{root}/"): self._stamp(info) for path, info in found.items()}

    def stamp(self) -> str | None:
        with self._at() as (system, root):
            return self._stamp(system.info(root)) if system.isfile(root) else None

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with contextlib.suppress(FileNotFoundError), self._at(key) as (system, path):
                system.rm_file(path)
                for _ in range(key.count("/")):
                    path = path.rpartition("/")[0]
                    if system.isdir(path) and not system.ls(path):
                        system.rmdir(path)

    @staticmethod
    def _stamp(info: dict[str, Any]) -> str:
        return str(sorted(item for item in info.items() if _CHANGE_FIELDS.search(item[0])))

    @contextlib.contextmanager
    def _replacing(self, key: str) -> Iterator[tuple[Any, str]]:
        with self._at(key) as (system, path):
            folder = path.rpartition("/")[0]
            system.makedirs(folder, exist_ok=True)
            partial = f"{folder}/{partial_name()}"
            yield system, partial
            system.mv(partial, path)
