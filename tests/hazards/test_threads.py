"""Threads that share primitives, and children that are forked from them."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import primdesc as dnn
from benchmarks import concurrency
from tests import harness
from tests.common import REORDER, f32, invalid, memories, output_of, ramp

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


def test_eight_threads_on_eight_streams_give_the_serial_results(engine):
    (verdicts,) = concurrency.thread_rounds(concurrency.problems(engine, side=6), rounds=1, bursts=3)
    assert verdicts == [True] * (8 * 3 * 5)


def test_eight_threads_do_not_share_the_scratchpad_of_a_reorder_in_place(engine):
    case = REORDER.but(src=f32(2, 16, 24, 24), dst=f32(2, 16, 24, 24, tag="nhwc"))
    primitive, start = dnn.Primitive(case.desc(engine)), threading.Barrier(8)
    jobs = [[memories(case, primitive.desc, engine, 4 * thread + i) for i in range(4)] for thread in range(8)]

    def work(job):
        start.wait()
        stream = dnn.Stream(engine, own=True)
        for arguments, _ in job:
            arguments["dst"] = dnn.Memory(primitive.desc.dst_desc, engine, arguments["src"].buffer)
            primitive.execute(stream, **arguments)
        stream.wait()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, jobs))
    for job in jobs:
        for arguments, want in job:
            np.testing.assert_array_equal(arguments["dst"].read(), want)


@pytest.mark.parametrize("way", ["execute", "bind", "function"])
def test_a_new_thread_can_launch_as_its_first_use_of_the_engine(engine, way):
    src, dst = (harness.to_engine(np.zeros((2, 4), np.float32), engine) for _ in range(2))
    primitive = dnn.Primitive(dnn.SoftmaxForwardDesc(engine, src=f32(2, 4)))
    calls = {
        "execute": lambda stream: primitive.execute(stream, src=src, dst=dst),
        "bind": primitive.bind(src=src, dst=dst),
        "function": lambda _: dnn.functional.softmax(src, out=dst),
    }
    for stream in (dnn.Stream(engine), dnn.Stream(engine, own=True)):
        dnn.Memory.wrap(dst).write(np.zeros((2, 4), np.float32))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(calls[way], stream).result()
        assert (dnn.Memory.wrap(dst).read() == 0.25).all()


def test_a_read_in_one_thread_does_not_spoil_the_capture_of_another(engine):
    stream, copy = dnn.Stream(engine, own=True), dnn.Primitive(dnn.ReorderDesc(engine, src=f32(4), dst=f32(4)))
    src, dst = harness.memory(ramp(4), engine), dnn.Memory(f32(4), engine)
    with ThreadPoolExecutor(1) as pool, stream.capture() as graph:
        reading = pool.submit(src.read)
        wait([reading], timeout=0.1)
        copy.execute(stream, src=src, dst=dst)
    graph.launch()
    assert reading.result().tolist() == dst.read().tolist() == [0, 1, 2, 3]


def test_a_capture_that_waits_for_such_a_read_does_not_hang(gpu, monkeypatch):
    monkeypatch.setattr("primdesc.cuda.runtime.backend.CAPTURE_PATIENCE_SECONDS", 0.01)
    memory = dnn.Memory(f32(4), gpu)
    with ThreadPoolExecutor(1) as pool, invalid("another thread", "stream="), dnn.Stream(gpu, own=True).capture():
        pool.submit(memory.read).result()


@needs_fork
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


@needs_fork
def test_a_child_can_tune_though_another_thread_was_tuning_at_the_fork():
    program = """
import threading
from primdesc.core import tuning, tuning_file

def hang(*_):
    inside.set()
    threading.Event().wait()

desc, inside = dnn.SoftmaxForwardDesc(dnn.Engine("cpu"), src=dnn.MemoryDesc((2,), "f32")), threading.Event()
tuning_file.check_usable = tuning_file.store = lambda *_: None
tuning.candidates, tuning.compiling, compiling = lambda desc: [desc, desc], hang, tuning.compiling
threading.Thread(target=dnn.tune, args=[desc], daemon=True).start()
inside.wait()
if os.fork() == 0:
    signal.alarm(20)
    tuning.compiling = compiling
    print(dnn.tune(desc) == desc, flush=True)
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert output_of(program) == "True\n"


@needs_fork
def test_importing_starts_no_cuda_so_a_child_can(gpu):
    program = """
if os.fork() == 0:
    print(transposes("gpu"), flush=True)
    os._exit(0)
os.wait()
"""
    assert output_of(program) == "True\n"
