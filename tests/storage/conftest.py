import logging
import os
import uuid

import numpy as np
import pytest
import xarray as xr


@pytest.fixture
def dataset(rng):
    """Forty samples; with chunk_bytes=480, x takes four chunks."""
    return xr.Dataset(
        {
            "x": (("sample", "row", "column"), rng.normal(size=(40, 4, 3)).astype(np.float32)),
            "y": ("sample", rng.integers(0, 3, 40), {"units": "mm"}),
        },
        {
            "sample": np.arange(40),
            "subject": ("sample", np.array(["é|<b>", "S2"] * 20, dtype=object)),
            "column": ["a", "b", "c"],
        },
        {"preprocessing": [{"kind": "hog", "cells": [6, 5]}]},
    )


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The URL of an empty bucket on an S3 server on loopback."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    name = uuid.uuid4().hex
    boto3.client("s3", endpoint_url=s3_endpoint).create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(params=["folder", "s3", "fsspec"])
def place(request, tmp_path):
    """An empty place of each kind, as text."""
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    return str(tmp_path) if request.param == "folder" else f"memory://{uuid.uuid4().hex}"
