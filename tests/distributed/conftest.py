import pytest

from tests.distributed.ranks import Ranks


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    """Three processes for all the tests: `ranks(count, function, *args)`."""
    found = Ranks(tmp_path_factory.mktemp("ranks"), 3)
    yield found
    found.close()
