import pytest

from tests.verify.on_host import host_target


@pytest.fixture(scope="session")
def sound():
    """The host, running the kernels as they are."""
    return host_target("sm_80")
