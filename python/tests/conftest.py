import signal
import uuid
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from cluster import PATIENCE, Cluster, start

import milonga


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """The one that tests share, and do no harm."""
    with TemporaryDirectory() as directory, start(Path(directory)) as cluster:
        yield cluster


@pytest.fixture
def own_cluster() -> Iterator[Cluster]:
    """One to harm. Its second spare is for a node that a slow machine has evicted."""
    with TemporaryDirectory() as directory, start(Path(directory), "--spares", "2") as cluster:
        yield cluster


@pytest.fixture
def client(cluster: Cluster) -> Iterator[milonga.Client]:
    with milonga.connect(cluster.file, timeout=PATIENCE, retry_for=PATIENCE) as client:
        yield client


@pytest.fixture
def name() -> str:
    """For the test's streams and objects."""
    return uuid.uuid4().hex


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("MILONGA_CLUSTER", raising=False)
    monkeypatch.delenv("MILONGA_TLS", raising=False)
    # A shell has its background jobs ignore it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
