"""`Engine`, and what importing and forking do to a process."""

import subprocess
import sys
from pathlib import Path

import pytest

import primdesc as dnn
from tests.api.common import invalid

CPU_PROGRAM = """
import os, signal, sys
import numpy as np
import primdesc as dnn

def transposes(kind):
    memory = dnn.reorder(np.arange(4, dtype=np.float32).reshape(2, 2), "ba", engine=dnn.Engine(kind))
    return memory.buffer.tolist() == [0, 2, 1, 3]
"""


def output_of(program):
    root = Path(dnn.__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", CPU_PROGRAM + program], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stderr
    return done.stdout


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


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_keeps_the_cpu_and_is_told_to_spawn_for_the_gpu(engine):
    program = f"""
assert transposes("{engine.kind}")
if os.fork() == 0:
    signal.alarm(60)
    print(transposes("cpu"), flush=True)
    try:
        transposes("{engine.kind}")
    except dnn.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    worked, message = output_of(program).split("\n", 1)
    assert worked == "True"
    assert ("spawn" in message) == (engine.kind == "gpu")
