import pytest

from measureprop.runs.checkpoint import CheckpointStore
from tests.cluster.processes import ProcessCluster
from tests.runs import helpers
from tests.runs.conftest import job, temporary  # noqa: F401


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    cluster = ProcessCluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(_shared_cluster):
    """Two workers without injected faults. Workers that a test kills are replaced for the next test."""
    _shared_cluster.scale_workers(2)
    yield _shared_cluster
    _shared_cluster.client.run(helpers.remove_injections)


@pytest.fixture
def early_checkpoints(monkeypatch):
    """Save a checkpoint after each of the first four iterations, where the tests inject faults."""
    monkeypatch.setattr(CheckpointStore, "is_due", lambda self, engine: self.n_saved < 4)
