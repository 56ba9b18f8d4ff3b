import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["MPLBACKEND"] = "Agg"

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_dir():
    if "TFTL_DATA" not in os.environ:
        pytest.skip("set TFTL_DATA to the folder of real data sets")
    return Path(os.environ["TFTL_DATA"])


@pytest.fixture(scope="session")
def two_workers():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        yield cluster


@pytest.fixture
def client(two_workers):
    """The active client, on two worker processes that all tests share."""
    from distributed import Client

    with Client(two_workers) as client:
        yield client
