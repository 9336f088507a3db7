"""Each short example runs on both engines, and prints what it should."""

import importlib
import pickle
import re

import pytest

import primdesc as dnn


@pytest.fixture
def output_of(engine, capsys):
    def run(name):
        importlib.import_module(f"examples.{name}").main(engine)
        return capsys.readouterr().out

    return run


def test_filter_images(output_of):
    assert output_of("filter_images") == f"{34**2 - 30**2} pixels lie on an edge, and the strongest is 400\n"


def test_complex_convolution(output_of):
    assert output_of("complex_convolution") == "8 coil images, which match the products: True\n"


def test_jax_arrays(engine, output_of):
    if pytest.importorskip("jax").default_backend() == "cpu" and engine.kind == "gpu":
        pytest.skip("this JAX has no CUDA")
    assert output_of("jax_arrays") == "a JAX array: True, equal to JAX's result: True\n"


def test_train_descriptors(output_of):
    first, last = map(float, re.search(r"from (\S+) to (\S+)", output_of("train_descriptors")).groups())
    assert last < first / 4


def test_train_converted(torch_device, output_of):
    out = output_of("train_converted")
    first, last = map(float, re.search(r"from (\S+) to (\S+)", out).groups())
    assert last < first / 2
    assert "of 3 layers" in out


def test_train_distributed(torch_device, output_of):
    assert output_of("train_distributed").endswith("2 processes have the gradients of one: True\n")


def test_dask_filter_bank(output_of):
    pytest.importorskip("distributed")
    assert output_of("dask_filter_bank") == "6 chunks give (1, 4, 40, 36, 30), equal to one piece: True\n"


def test_a_pickled_default_engine_chooses_again_where_it_is_loaded(cpu, monkeypatch):
    automatic, chosen = (pickle.dumps(engine) for engine in (dnn.Engine(), cpu))
    asked = []
    monkeypatch.setattr("primdesc.engine.discovery.count", lambda: asked.append(1) or 0)
    assert (pickle.loads(chosen), asked) == (cpu, [])
    assert (pickle.loads(automatic), asked) == (cpu, [1])


def test_cuda_graph(output_of):
    # Each step adds a variance of 1/4 along each axis, so the peak is near 1000 / (2 * pi * 50).
    assert output_of("cuda_graph") == "after 200 steps the total heat is 1000, and the hottest point has 3.18\n"


def test_log_and_replay(output_of):
    out = output_of("log_and_replay")
    assert out.count("primdesc_verbose,v1,primitive,exec,") == 5
    assert "The log's 5 calls" in out
    assert "Of 3: 3 checked and right" in out
