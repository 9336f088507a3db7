import pytest

from tests.verify.on_host import host_target


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    """The host, running the kernels as they are."""
    return host_target("sm_80", tmp_path_factory.mktemp("binaries"))
