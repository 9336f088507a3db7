"""Small problems and shorthands that the API tests share."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.cases import Case


def f32(*dims, tag=None):
    return dnn.MemoryDesc(dims, "f32", tag)


def invalid(*words):
    """Expect an `InvalidArgumentError` whose message holds all of `words`."""
    pattern = "".join(f"(?=.*{re.escape(str(word))})" for word in words)
    return pytest.raises(dnn.InvalidArgumentError, match=f"(?s){pattern}")


def execute(desc, engine, **arguments):
    stream = dnn.Stream(engine)
    dnn.Primitive(desc).execute(stream, **arguments)
    stream.wait()


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyCudaArrayInterface:
    def __init__(self, array):
        self.owner, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def copy(engine, src, dst):
    """Reorder one array into another, which is row-major."""
    desc = dnn.ReorderDesc(engine, src=dnn.Memory.wrap(src).desc, dst=f32(*dst.shape))
    execute(desc, engine, src=src, dst=dst)


CPU_PROGRAM = """
import os, signal, sys
import numpy as np
import primdesc as dnn

def transposes(kind):
    memory = dnn.reorder(np.arange(4, dtype=np.float32).reshape(2, 2), "ba", engine=dnn.Engine(kind))
    return memory.buffer.tolist() == [0, 2, 1, 3]
"""


def output_of(program):
    """Return what it prints in a new process, after `CPU_PROGRAM`."""
    root = Path(dnn.__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", CPU_PROGRAM + program], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stderr
    return done.stdout


def memories(case, desc, engine, seed=0):
    """Return a `Memory` for each argument of a forward problem, and the dst that they should give."""
    inputs = case.inputs(desc, seed)
    names = dict.fromkeys([*inputs, *harness.output_names(desc)])
    tensors = {name: harness.Tensor(desc.arg_desc(name), engine, inputs.get(name)).memory for name in names}
    return tensors, case.expected(inputs)["dst"]


def ramp(*dims):
    return np.arange(np.prod(dims), dtype=np.float32).reshape(dims)


def keep_busy(cupy_stream):
    """Queue about a tenth of a second of work, so that what is queued next has not run when the call returns."""
    import cupy

    source = """extern "C" __global__ void spin(long long cycles) {
        const long long start = clock64();
        while (clock64() - start < cycles) {}
    }"""
    with cupy_stream:
        cupy.RawKernel(source, "spin")((1,), (1,), (np.int64(200_000_000),))


SRC, WEIGHTS, BIAS, DST, POOLED = f32(2, 4, 7, 6), f32(6, 4, 3, 3), f32(6), f32(2, 6, 5, 4), f32(2, 4, 3, 3)
UPSAMPLED = f32(2, 6, 9, 8)
CONV = Case("ConvolutionForward", src=SRC, weights=WEIGHTS)
DECONV = Case("DeconvolutionForward", src=SRC, weights=WEIGHTS)
SOFTMAX = Case("SoftmaxForward", src=SRC, axis=1)
POOL = Case("PoolingForward", src=SRC, algorithm="pooling_max", kernel=2)
REORDER = Case("Reorder", src=SRC, dst=f32(2, 4, 7, 6, tag="nhwc"))
PROBLEMS = [
    CONV.but(bias=BIAS),
    Case("ConvolutionBackwardData", diff_src=SRC, weights=WEIGHTS, diff_dst=DST),
    Case("ConvolutionBackwardWeights", src=SRC, diff_weights=WEIGHTS, diff_bias=BIAS, diff_dst=DST),
    DECONV,
    Case("DeconvolutionBackwardData", diff_src=SRC, weights=WEIGHTS, diff_dst=UPSAMPLED),
    Case("DeconvolutionBackwardWeights", src=SRC, diff_weights=WEIGHTS, diff_dst=UPSAMPLED),
    SOFTMAX,
    Case("SoftmaxBackward", diff_src=SRC, diff_dst=SRC, dst=SRC, axis=1),
    POOL,
    Case("PoolingBackward", diff_src=SRC, diff_dst=POOLED, hint=POOL),
    REORDER,
]
each_problem = pytest.mark.parametrize("case", PROBLEMS, ids=lambda case: case.name)
