"""`Engine`, and what importing does to a process."""

import primdesc as dnn
from tests.common import invalid, output_of


def test_kind_and_index(engine):
    again = dnn.Engine(str(engine.kind), index=0)
    assert (again.kind, again.index) == (engine.kind, 0)
    assert {again, engine} == {engine}


def test_the_default_is_the_gpu_where_one_is_usable():
    assert dnn.Engine.count("cpu") == 1
    assert dnn.Engine().kind == ("gpu" if dnn.Engine.count("gpu") else "cpu")


def test_an_index_out_of_range(engine):
    for index in (-1, dnn.Engine.count(engine.kind)):
        with invalid("index", index):
            dnn.Engine(engine.kind, index)


def test_an_unknown_kind():
    with invalid("tpu", "cpu", "gpu"):
        dnn.Engine("tpu")


def test_without_cupy_the_gpu_says_what_to_install():
    program = """
sys.modules["cupy"] = None
print(dnn.Engine.count("gpu"), dnn.Engine().kind)
try:
    dnn.Engine("gpu")
except dnn.DeviceError as error:
    print(error)
"""
    summary, message = output_of(program).split("\n", 1)
    assert summary == "0 cpu"
    assert "install" in message
    assert "cuda1" in message


def test_the_cpu_engine_imports_no_gpu_library_and_ml_dtypes_only_for_its_types():
    program = """
dnn.functional.conv(np.ones((1, 1, 4), np.float16), np.ones((1, 1, 2), np.float16))
print(transposes("cpu"), [name for name in ("cupy", "torch", "cuda.bindings", "ml_dtypes") if name in sys.modules])
"""
    assert output_of(program) == "True []\n"
