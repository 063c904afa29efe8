from contextlib import ExitStack, closing

import pytest

from proxy.config_checks import from_values
from proxy.store import open_store
from tests.servers import Cluster


@pytest.fixture(scope="session")
def cluster():
    with closing(Cluster()) as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def place(request, tmp_path):
    """The settings that name an empty store."""
    url = request.getfixturevalue("cluster").new_database() if request.param == "postgres" else None
    return {"data_dir": str(tmp_path / "data"), "store": url}


@pytest.fixture
def connect(place):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(open_store(from_values(place))))


@pytest.fixture
def store(connect):
    opened = connect()
    opened.open()
    return opened
