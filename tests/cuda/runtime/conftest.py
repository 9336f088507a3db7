import pytest

import primdesc as dnn


@pytest.fixture
def fresh(gpu):
    """An engine on the same GPU that has loaded nothing."""
    return dnn.Engine.from_backend(type(gpu.backend)(gpu.index), "gpu", gpu.index)


@pytest.fixture
def fake_driver(monkeypatch):
    from tests.cuda.runtime.fake_driver import FakeDriver

    return FakeDriver(monkeypatch)
