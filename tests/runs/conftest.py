import tempfile

import pytest

from tests.runs import helpers


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return helpers.SampleJob.create_in(tmp_path_factory.mktemp("job"))


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    """An empty default temporary directory. Injected faults are removed after the test."""
    directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield directory
    helpers.remove_injections()
