"""moto's S3 server on loopback, for the tests and the fault-injection benchmark."""

import contextlib
import logging
import os
import socket
from unittest import mock


@contextlib.contextmanager
def configure_s3_clients():
    """Point this process and every child at a free loopback port with dummy keys, and yield the port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_S3"))
    }
    environment |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1,localhost",
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        yield port


@contextlib.contextmanager
def serve_s3(port, bucket):
    """Run a server with one `bucket`, and yield a file system that is connected to it."""
    import s3fs
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        (s3 := s3fs.S3FileSystem()).mkdir(bucket)
        yield s3
    finally:
        server.stop()
