import os
import traceback

import cloudpickle
import fsspec
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem
from obstore.store import from_url
from zarr.storage import ObjectStore

from tensorflow_free_tl.storage.locations import locate, redact
from tensorflow_free_tl.storage.stores import open_store, write_store


def zarr_store(url):
    return ObjectStore(from_url(url, client_options={"allow_http": True}))


def test_plain_xarray_and_we_read_each_others_stores_on_s3(dataset, bucket):
    write_store(dataset, f"{bucket}/ours")
    write_store(dataset * 2, f"{bucket}/ours", overwrite=True)
    xr.testing.assert_equal(xr.open_zarr(zarr_store(f"{bucket}/ours")).compute(), dataset * 2)
    numbers = dataset.drop_vars(["subject", "column"])
    numbers.to_zarr(zarr_store(f"{bucket}/theirs"), consolidated=False)
    xr.testing.assert_equal(open_store(f"{bucket}/theirs").compute(), numbers)
    for name in ("ours", "theirs"):
        assert b"dummy-secret" not in cloudpickle.dumps(open_store(f"{bucket}/{name}"))


def test_workers_write_and_check_chunks_on_s3_with_their_own_credentials(dataset, bucket, client):
    settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    client.run(lambda: os.environ.update(settings))
    write_store(dataset.chunk(sample=7), f"{bucket}/a", chunk_bytes=480)
    xr.testing.assert_identical(open_store(f"{bucket}/a").compute(), dataset)
    locate(f"{bucket}/a").delete(["x/c/1/0/0"])
    with pytest.raises(ValueError, match=f"Chunk x/c/1/0/0 of {bucket}/a is missing"):
        open_store(f"{bucket}/a").compute()


def test_a_missing_bucket_or_missing_credentials_are_named(dataset, bucket, monkeypatch):
    with pytest.raises(FileNotFoundError, match="s3://no-such-bucket"):
        write_store(dataset, "s3://no-such-bucket/a")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(PermissionError, match="set AWS_ACCESS_KEY_ID"):
        open_store(f"{bucket}/a")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://id:se/cr@et@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("https://host/a.zarr?signature=secret", "https://host/a.zarr"),
        ("https://token@host:8080/a", "https://host:8080/a"),
        ("s3://bucket/run@3/a.zarr", "s3://bucket/run@3/a.zarr"),
        ("what?/a@b.zarr", "what?/a@b.zarr"),
    ],
)
def test_redact(url, expected):
    assert redact(url) == expected


class Refusing(MemoryFileSystem):
    protocol = "refusing"

    def cat_file(self, path, **options):
        raise OSError(f"login failed for {path}")


@pytest.mark.parametrize("scheme", ["s3", "refusing"])
def test_errors_never_quote_a_password(bucket, scheme):
    fsspec.register_implementation("refusing", Refusing, clobber=True)
    password = "hunter" + "2"
    with pytest.raises((ValueError, OSError)) as caught:
        open_store(f"{scheme}://me:{password}@host/a.zarr")
    assert password not in "".join(traceback.format_exception(caught.value))
    assert "host/a.zarr" in str(caught.value)


def test_names_that_urls_escape_survive_renaming(dataset, place):
    renamed = dataset.rename(x="é 50%+[a]#?")
    write_store(renamed, f"{place}/my données+1.zarr")
    xr.testing.assert_identical(open_store(f"{place}/my données+1.zarr").compute(), renamed)
