import pytest

from tests.cuda.host import host_engine


@pytest.fixture(params=["host", "gpu"])
def device(request):
    """An engine that runs the kernels. The host has one SM, so its blocks take many tiles."""
    return host_engine() if request.param == "host" else request.getfixturevalue("gpu")


@pytest.fixture
def hopper(gpu):
    if gpu.info["architecture"] != "sm_90":
        pytest.skip("wgmma needs sm_90")
    return gpu
