"""`cuda:patches` against the CPU engine, at the edges of its patches, and its machine code."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.base.dtypes import DataType
from primdesc.ops.resampling.coordinates import Axis
from primdesc.ops.resampling.cuda.band import Band
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine
from tests.harness import run
from tests.ops.resampling.test_tiles import CUBIC, LINEAR, MD, SLICE, assert_equals_the_cpu, described, variants

IMPL = "cuda:patches"

# src, dst, the rule, and whether it is backward
CASES = {
    "nearest into a slice": (MD((2, 24, 9, 11), "f16", "nhwc"), SLICE, {}, False),
    "planes, in vectors": (MD((2, 3, 7, 12), "f16"), MD((2, 3, 14, 24), "f16"), LINEAR, True),
    "rows in blocks": (MD((1, 128, 17, 4), "f16", "nhwc"), MD((1, 128, 34, 8), "f16", "nhwc"), LINEAR, True),
    "an odd volume": (MD((2, 3, 3, 5, 4), "bf16", "ndhwc"), MD((2, 3, 4, 9, 7), "f32", "ndhwc"), LINEAR, False),
}
ON_THE_GPU_ONLY = {
    "cubic planes": (MD((2, 5, 21, 20), "f16"), MD((2, 5, 42, 40), "f16"), CUBIC, False),
    "uneven planes": (MD((2, 6, 31, 25), "f32"), MD((2, 6, 45, 34), "f32"), {}, False),
    "one axis": (MD((9, 16, 100), "f16", "nwc"), MD((9, 16, 150), "f16", "nwc"), LINEAR, False),
}


@pytest.mark.parametrize("name", CASES)
def test_results_equal_the_cpus(device, cpu, name):
    assert_equals_the_cpu(device, cpu, CASES[name], IMPL)


def test_misaligned_tensors_fall_back(device, cpu):
    assert_equals_the_cpu(device, cpu, CASES["rows in blocks"], IMPL, misalign=1)


def test_post_ops_read_their_operands_at_each_result(device, cpu):
    attr = dnn.Attr(post_ops=[dnn.Sum(2), dnn.Binary("sub", MD((1, 24, 1, 1), "f32")), dnn.Eltwise("relu")])
    assert_equals_the_cpu(device, cpu, CASES["nearest into a slice"], IMPL, attr=attr)


def test_nearest_keeps_the_bits_of_s64(device):
    src = 2**62 + np.arange(30).reshape(1, 2, 3, 5)
    desc = described(device, MD(src.shape, "s64"), MD((1, 2, 7, 10), "s64"), {}, False, impl=IMPL)
    want = src[:, :, [0, 0, 1, 1, 1, 2, 2]].repeat(2, -1)
    np.testing.assert_array_equal(run(desc, device, {"src": src})["dst"], want)


@pytest.mark.parametrize("name", ON_THE_GPU_ONLY)
def test_every_variant_equals_the_cpu(gpu, cpu, name):
    for variant in variants(described(gpu, *ON_THE_GPU_ONLY[name])):
        if variant.startswith(IMPL):
            assert_equals_the_cpu(gpu, cpu, ON_THE_GPU_ONLY[name], variant)


@pytest.mark.parametrize("size", [6, 50])
def test_doubling_has_two_taps_and_one_kernel_at_any_size(size):
    band = Band.of(Axis(size, 2 * size).taps(False), size, 2, DataType.f32)
    assert band.constant == "Band<true, 3, Taps<0x3, 0x2>, Taps<0x6, 0x2>>{}"


def test_mixed_layouts_are_left_to_the_tiles():
    engine, src = planning_engine(H200), MD((4, 64, 32, 32), "f16")
    for tag, impl in ("nchw", IMPL), ("nhwc", "cuda:tiles"):
        assert described(engine, src, MD((4, 64, 64, 64), "f16", tag), LINEAR, False).query("impl_info") == impl


def test_the_kernel_compiles_cleanly():
    src, dst = MD((2, 3, 7, 12), "f8_e4m3"), MD((2, 3, 14, 24), "f8_e4m3")
    assert_compiles_cleanly(described(planning_engine(H200), src, dst, LINEAR, False, impl=IMPL))
