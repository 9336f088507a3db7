"""Checks every element of a problem that is too large for any reference.

The data repeats along one axis, so the results do too. The same problem with three periods, on the CPU engine,
gives the first period, every middle one, and the last. No period's size is a power of two, so an offset that wraps
lands on other values.
"""

import contextlib
import functools
import math
import os
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle

SWEEP = """
// Fills `large` from the three periods of `small`, or with `first_wrong`, compares their bits.
extern "C" __global__ void sweep(T* large, const T* small, long long rows, long long periods, long long length,
                                 long long sign, long long slack, unsigned long long* first_wrong) {
  for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
    const long long period = row % periods;
    const T* like = small + (row / periods * 3 + (period > 0) + (period == periods - 1)) * length;
    for (long long i = threadIdx.x; i < length; i += blockDim.x) {
      if (!first_wrong) {
        large[row * length + i] = like[i];
        continue;
      }
      const long long got = large[row * length + i], want = like[i];
      const bool is_right = (got | want) == sign || (want - slack <= got && got <= want + slack);
      if (!is_right) atomicMin(first_wrong, static_cast<unsigned long long>(row * length + i));
    }
  }
}
"""
WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned"}
NONE_WRONG = 2**63


@contextlib.contextmanager
def room_on_the_gpu(nbytes):
    """Test processes take turns, as the GPU cannot hold the tensors of all."""
    import cupy

    fcntl = pytest.importorskip("fcntl")
    Path(os.environ["PRIMDESC_CACHE_DIR"]).mkdir(parents=True, exist_ok=True)
    with Path(os.environ["PRIMDESC_CACHE_DIR"], "large-tensors.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if cupy.cuda.runtime.memGetInfo()[0] < nbytes + 2**30:
            pytest.skip(f"needs {nbytes / 2**30 + 1:.0f} GiB of free GPU memory")
        try:
            yield
        finally:
            cupy.get_default_memory_pool().free_all_blocks()


def check(make, axis, engine, impl, past=2**31):
    """`make(periods)` is a `Case`. Run it with so many that its largest tensor has over `past` elements."""
    cpu = dnn.Engine("cpu")
    small = make(3).desc(cpu)
    periods = math.ceil(1.01 * past * 3 / max(math.prod(tensor.dims) for tensor in small.arguments.values())) + 1
    primitive = dnn.Primitive(make(periods).desc(engine, impl=impl))
    inputs, outputs = _reference(make, axis, 3)
    if "diff_weights" in outputs:  # a sum, to which each further period adds the same
        further = _reference(make, axis, 4)[1]
        outputs = {name: sums + (periods - 3) * (further[name] - sums) for name, sums in outputs.items()}
        assert max(np.abs(sums).max() for sums in outputs.values()) < 2**23, "f32 would not hold the sums exactly"
    models = {name: dnn.reorder(values, small.arg_desc(name), cpu) for name, values in (inputs | outputs).items()}
    for model in models.values():
        _sweep_kernel(model.desc.dtype.itemsize)  # compiled before others have to wait

    large = primitive.desc
    with room_on_the_gpu(sum(large.arg_desc(name).nbytes for name in models) + large.query("memory_consumption")):
        wrong = _first_wrong(primitive, models, list(outputs), axis, slack=int(make(3).tolerance > 0))
    assert not wrong, f"{large.query('variant')} is first wrong at these offsets: {wrong}"


def _reference(make, axis, periods):
    """The inputs and the outputs, in logical order."""
    cpu, one, case = dnn.Engine("cpu"), make(1), make(periods)
    inputs = one.inputs(one.desc(cpu), bound=1)
    if "src_zero_point" in inputs:
        inputs["src_zero_point"] = np.ones(1)  # a random one could be 0
    if case.name == "SoftmaxBackward":  # exact, where real probabilities would lose digits in a difference
        inputs["dst"] = np.sign(inputs["diff_dst"][..., ::-1])
    inputs = {
        name: np.concatenate([values] * periods, axis) if name.endswith(("src", "dst")) else values
        for name, values in inputs.items()
    }
    outputs = case.run(cpu, inputs)
    if case.name == "PoolingBackward":
        forward = case.keywords["hint"].run(cpu, {"src": inputs.pop("src")})
        inputs |= {name: values for name, values in forward.items() if name == "workspace"}
    return inputs, outputs


def _first_wrong(primitive, models, outputs, axis, slack):
    engine = primitive.desc.engine
    memories = {name: dnn.Memory(primitive.desc.arg_desc(name), engine) for name in models}
    for name, memory in memories.items():
        if name in outputs:
            memory.buffer.data.memset(harness.NAN_BYTE, memory.desc.nbytes)
        elif memory.desc == models[name].desc:
            memory.write(models[name])
        else:
            _sweep(memory, models[name], axis)
    stream = dnn.Stream(engine)
    primitive.execute(stream, **memories)
    stream.wait()
    wrong = {}
    for name in outputs:
        if memories[name].desc == models[name].desc:
            np.testing.assert_array_equal(memories[name].read(), models[name].read(), name)
        elif (offset := _sweep(memories[name], models[name], axis, slack)) != NONE_WRONG:
            wrong[name] = offset
    return wrong


def _sweep(large, small, axis, slack=None):
    """Fill, or compare to within `slack` units in the last place, and return the offset of the first difference."""
    import cupy

    dtype, period = small.desc.dtype, small.desc.dims[axis] // 3
    length, periods = period * small.desc.strides[axis], large.desc.dims[axis] // period
    rows = large.desc.nbytes // dtype.itemsize // length
    sign = 2 ** (8 * dtype.itemsize - 1) if str(dtype) in oracle.FLOATS else 0
    first_wrong = None if slack is None else cupy.asarray(np.array([NONE_WRONG], np.uint64))
    arguments = large.buffer, cupy.asarray(small.buffer), rows, periods, length, sign, slack or 0, first_wrong
    _sweep_kernel(dtype.itemsize)((min(rows, 2**16),), (256,), arguments)
    return None if slack is None else first_wrong.get().item()


@functools.cache
def _sweep_kernel(itemsize):
    import cupy

    kernel = cupy.RawKernel(f"using T = {WORDS[itemsize]};{SWEEP}", "sweep")
    kernel.compile()
    return kernel
