"""The engines that tests run on, and the environment that they run in.

A test that takes `engine` runs on the CPU and on the GPU. With `@pytest.mark.host` it also runs the general CUDA
kernels, compiled for the host.
"""

import gc
import os
import shutil
import tempfile

import pytest

from tests import builds

pytest.register_assert_rewrite("tests.harness", "tests.cases")


def pytest_configure(config):
    config.addinivalue_line("markers", "host: also run the general CUDA kernels on the host, as the engine 'host'")
    os.environ.setdefault("PRIMDESC_WATCHDOG", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU
    if config.getoption("numprocesses", None):  # the workers fill the cores already, and idle BLAS threads spin
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    builds.folder()  # before xdist starts its workers, which then share it
    if "PRIMDESC_CACHE_DIR" not in os.environ:  # xdist's workers inherit the folder, and share its kernels
        folder = os.environ["PRIMDESC_CACHE_DIR"] = tempfile.mkdtemp(prefix="primdesc-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking PyTorch and all the tests' parameters, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        host = ["host"] if metafunc.definition.get_closest_marker("host") else []
        metafunc.parametrize("engine", ["cpu", "gpu", *host], indirect=True)


@pytest.fixture
def engine(request):
    if request.param == "host":
        from tests.cuda.host import host_engine

        return host_engine()
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def cpu():
    import primdesc as dnn

    return dnn.Engine("cpu")


@pytest.fixture(scope="session")
def gpu():
    import primdesc as dnn

    if dnn.Engine.count("gpu") == 0 and os.environ.get("PRIMDESC_REQUIRE_GPU") != "1":
        pytest.skip("no usable GPU")
    return dnn.Engine("gpu")  # where one is required and missing, this fails with the reason


@pytest.fixture
def torch_device(engine):
    """PyTorch's name for the engine's device, on which its f32 convolutions are exact."""
    torch = pytest.importorskip("torch")
    if engine.kind == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    yield "cuda" if engine.kind == "gpu" else "cpu"
    torch.backends.cudnn.allow_tf32 = allowed


@pytest.fixture
def small_floors(monkeypatch):
    """The benchmark measures its rates on little data."""
    monkeypatch.setattr("primdesc.bench.floor._COPY_BYTES", {"cpu": 1 << 20, "gpu": 1 << 20})
    monkeypatch.setattr("primdesc.bench.floor._CPU_MATMUL_SIZE", 64)


@pytest.fixture(params=["host", "gpu"])
def device(request):
    """An engine that runs the kernels. The host has one SM, so its blocks take many tiles."""
    from tests.cuda.host import host_engine

    return host_engine() if request.param == "host" else request.getfixturevalue("gpu")


@pytest.fixture
def hopper(gpu):
    if gpu.info["architecture"] != "sm_90":
        pytest.skip("wgmma needs sm_90")
    return gpu
