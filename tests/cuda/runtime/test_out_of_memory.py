"""Running out of memory raises `OutOfMemoryError`, and the engine goes on working.

No test uses memory up: each asks for an impossible size, or sets a limit.
"""

import contextlib
import itertools
import pickle
import sys

import numpy as np
import pytest
from cuda.bindings import nvrtc

import primdesc as dnn
from primdesc import functional
from primdesc.base.errors import allocating
from primdesc.cuda.jit import compiler
from tests import harness
from tests.common import CONV, execute, f32, keep_busy, output_of, ramp
from tests.cuda.host import A100, planning_engine

IMPOSSIBLE = 2**54  # elements
MIB = 2**20


@contextlib.contextmanager
def running_out(engine):
    with pytest.raises(dnn.OutOfMemoryError) as raised:
        yield raised
    CONV.check(engine)


def vast(engine, *dims, dtype=np.float32):
    """An array of the engine's library that takes no memory."""
    library = np if engine.kind == "cpu" else pytest.importorskip("cupy")
    return library.broadcast_to(harness.to_engine(np.ones(1, dtype), engine), dims)


@pytest.mark.parametrize(
    "call",
    [
        lambda engine: dnn.Memory(f32(IMPOSSIBLE), engine),
        lambda engine: dnn.Memory(dnn.MemoryDesc((2**63 - 1,), "u8"), engine),
        lambda engine: dnn.Memory.wrap(vast(engine, IMPOSSIBLE)).read(),
        lambda engine: dnn.reorder(vast(engine, IMPOSSIBLE), "a"),
        lambda engine: dnn.reorder(vast(engine, IMPOSSIBLE, dtype=np.int64), "a"),
        lambda engine: functional.softmax(vast(engine, IMPOSSIBLE // 8, 8)),
        lambda engine: functional.softmax(vast(engine, IMPOSSIBLE // 8, 8, dtype=np.int64)),
        lambda engine: functional.reorder(vast(engine, IMPOSSIBLE // 8, 8), "aB8b"),
        lambda engine: functional.conv(vast(engine, IMPOSSIBLE, 1, 1, dtype=np.complex64), vast(engine, 1, 1, 1)),
        lambda engine: functional.conv(vast(engine, 1, 1, 1), vast(engine, IMPOSSIBLE, 1, 1, dtype=np.int64)),
    ],
    ids=["Memory", "largest", "read", "reorder", "copy", "function", "its copy", "blocks", "complex", "weights"],
)
def test_an_impossible_size(engine, call):
    with running_out(engine):
        call(engine)


def test_pytorchs_allocator(engine, torch_device):
    import torch

    with running_out(engine) as raised:
        functional.softmax(torch.ones(1, device=torch_device).expand(IMPOSSIBLE // 8, 8))
    assert isinstance(raised.value, torch.OutOfMemoryError) == (engine.kind == "gpu")


def test_the_error_is_still_the_array_librarys_own():
    torch = pytest.importorskip("torch")
    with pytest.raises(torch.OutOfMemoryError, match="the reason") as raised, allocating():
        raise torch.OutOfMemoryError("the reason")
    assert isinstance(raised.value, dnn.OutOfMemoryError)
    assert type(pickle.loads(pickle.dumps(raised.value))) is dnn.OutOfMemoryError


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_hosts_scratchpad_and_temporaries():
    program = """
import resource
cpu, x = dnn.Engine("cpu"), np.ones((2048, 2048), np.float32)
stream, desc = dnn.Stream(cpu), dnn.Memory.wrap(x).desc
transpose = dnn.Primitive(dnn.ReorderDesc(cpu, src=desc, dst=dnn.Memory.wrap(x.T).desc))
softmax = dnn.Primitive(dnn.SoftmaxForwardDesc(cpu, src=desc)).bind(src=x, dst=x)
limits = resource.getrlimit(resource.RLIMIT_AS)
for call in (lambda: softmax(stream), lambda: transpose.execute(stream, src=x, dst=x.T)):
    with open("/proc/self/statm") as sizes:
        resource.setrlimit(resource.RLIMIT_AS, (int(sizes.read().split()[0]) * resource.getpagesize(), limits[1]))
    try:
        call()
    except dnn.OutOfMemoryError:
        resource.setrlimit(resource.RLIMIT_AS, limits)
        call()
        print("survived")
print(bool((x == 1 / 2048).all()))
"""
    assert output_of(program) == "survived\nsurvived\nTrue\n"


@pytest.fixture
def limit_pool(gpu):
    """A function that leaves CuPy's pool so many more bytes."""
    import cupy

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        yield lambda nbytes: pool.set_limit(size=pool.used_bytes() + nbytes)


@pytest.mark.parametrize("need", ["scratchpad", "in place", "staging"])
def test_a_full_pool_leaves_dst_as_it_was_and_the_call_can_be_made_again(gpu, cpu, limit_pool, need):
    values = np.float32(np.random.default_rng(0).integers(-2, 3, (4, 16, 32, 32)))
    x, planar, interleaved = harness.to_engine(values, gpu), f32(*values.shape), f32(*values.shape, tag="nhwc")
    if need == "scratchpad":
        dst = dnn.Memory(f32(16, 16, 1, 1), gpu)
        desc = dnn.ConvolutionBackwardWeightsDesc(gpu, src=planar, diff_weights=dst.desc, diff_dst=planar)
        arguments = {"src": x, "diff_dst": x, "diff_weights": dst}
        want = np.einsum("nohw,nihw->oi", values, values)[..., None, None]
    else:
        source = cpu if need == "staging" else gpu
        dst, want = dnn.Memory(interleaved, gpu, x), values
        desc = dnn.ReorderDesc(source, src=planar, dst=interleaved, dst_engine=gpu)
        arguments = {"src": values if need == "staging" else x, "dst": dst}
    before = dst.buffer.get()
    limit_pool(0)

    with pytest.raises(dnn.OutOfMemoryError):
        execute(desc, gpu, **arguments)

    np.testing.assert_array_equal(dst.buffer.get(), before)
    limit_pool(64 * MIB)
    execute(desc, gpu, **arguments)
    np.testing.assert_array_equal(dst.read(), want)


@pytest.mark.parametrize("calls", [1, 2], ids=["one call", "a repeated call"])
def test_arguments_that_were_dropped_in_flight_make_room(gpu, limit_pool, calls):
    stream, desc = dnn.Stream(gpu, own=True), f32(MIB // 1024, 256)
    softmax = dnn.Primitive(dnn.SoftmaxForwardDesc(gpu, src=desc))
    limit_pool(2 * MIB)
    result, src = dnn.Memory(desc, gpu), dnn.Memory(desc, gpu)
    keep_busy(stream.native)
    for _ in range(calls):
        softmax.execute(stream, src=src, dst=result)
    del src

    dnn.Memory(desc, gpu).buffer.data.memset(harness.NAN_BYTE, MIB)

    assert (result.read() == 1 / 256).all()


@pytest.mark.parametrize("failures", [1, 2])
def test_loading_a_kernel_is_tried_again_with_the_pool_emptied(fresh, monkeypatch, failures):
    import cupy

    def fail_at_first(**keywords):
        if next(attempts) < failures:
            raise cupy.cuda.driver.CUDADriverError(2)
        return real(**keywords)

    attempts, real = itertools.count(), cupy.RawModule
    monkeypatch.setattr(cupy, "RawModule", fail_at_first)
    desc = dnn.SoftmaxForwardDesc(fresh, src=f32(4))
    with pytest.raises(dnn.OutOfMemoryError) if failures == 2 else contextlib.nullcontext():
        dnn.Primitive(desc)
    x = dnn.Memory(f32(4), fresh)
    execute(desc, fresh, src=x, dst=x)
    assert x.read().tolist() == [0.25] * 4


def test_a_large_copy_does_without_pinned_memory(gpu, monkeypatch):
    import cupy

    def fail(nbytes):
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    monkeypatch.setattr("primdesc.cuda.runtime.pinned.MIN_BYTES", 1)
    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", fail)
    np.testing.assert_array_equal(dnn.reorder(ramp(4), "a", gpu).read(), ramp(4))


def test_the_compiler(monkeypatch):
    monkeypatch.setattr(nvrtc, "nvrtcCompileProgram", lambda *_: (nvrtc.nvrtcResult.NVRTC_ERROR_OUT_OF_MEMORY,))
    kernel = CONV.desc(planning_engine(A100)).resolved.choice.plan.launches[0].kernel
    with pytest.raises(dnn.OutOfMemoryError, match="NVRTC"):
        compiler.compile_kernel(kernel, "sm_80")
