import pytest


@pytest.fixture
def hopper(gpu):
    if gpu.info["architecture"] != "sm_90":
        pytest.skip("wgmma needs sm_90")
    return gpu
