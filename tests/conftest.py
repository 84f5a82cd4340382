"""Real services on loopback, started on first use and shared by the whole session."""

import os
import uuid

import pytest

from tests.s3_server import configure_s3_clients, serve_s3

# dask's sampling profiler and event loop monitor keep idle workers busy. Child processes inherit this.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_LOGGING__DISTRIBUTED"] = "error"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"


@pytest.fixture(scope="session", autouse=True)
def s3_port():
    """Point this process and every child at loopback with dummy keys, whether or not S3 is used."""
    with configure_s3_clients() as port:
        yield port


@pytest.fixture(scope="session")
def s3_bucket(s3_port):
    """The URL of a bucket on moto's S3 server."""
    with serve_s3(s3_port, "measureprop-tests"):
        yield "s3://measureprop-tests"


@pytest.fixture
def s3_url(s3_bucket):
    """An unused prefix on S3."""
    return f"{s3_bucket}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def client(s3_port):
    """A dask client of two one-thread worker processes. Tests that kill workers start their own."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            memory_limit="4GB",
            silence_logs=False,  # It would also raise the level of caplog's handler.
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
