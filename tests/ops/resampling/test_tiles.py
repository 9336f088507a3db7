"""`cuda:tiles` against the CPU engine, at the edges of its tiles, and its machine code."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.core.dispatch import choices
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine
from tests.harness import assert_rounds_to, run

MD = dnn.MemoryDesc
LINEAR, CUBIC, AREA = ({"algorithm": "linear", "filter": name} for name in ("triangle", "cubic", "area"))
WIDE = LINEAR | {"antialias": True}
SLICE = MD((2, 40, 18, 22), "f16", "nhwc").submemory((2, 24, 18, 22), (0, 8, 0, 0))

# src, dst, the rule, and whether it is backward
CASES = {
    "nearest into a slice": (MD((2, 24, 9, 11), "f16", "nhwc"), SLICE, {}, False),
    "planes, with ragged lanes": (MD((2, 7, 21, 35), "f16"), MD((2, 7, 42, 70), "f16"), LINEAR, False),
    "channels last": (MD((1, 72, 13, 11), "f16", "nhwc"), MD((1, 72, 26, 22), "f16", "nhwc"), LINEAR, True),
    "a volume to planes": (MD((1, 16, 7, 5, 9), "bf16", "ndhwc"), MD((1, 16, 9, 14, 7), "f32"), CUBIC, False),
    "odd channels, split": (MD((3, 3, 70, 61), "f32", "nhwc"), MD((3, 3, 6, 4), "f32", "nhwc"), WIDE, False),
}
ON_THE_GPU_ONLY = {
    "odd planes": (MD((3, 21, 65, 33), "f16"), MD((3, 21, 129, 65), "f16"), LINEAR, False),
    "to channels last": (MD((2, 40, 31, 50), "f16"), MD((2, 40, 47, 75), "f16", "nhwc"), LINEAR, False),
    "one axis": (MD((9, 16, 3001), "f32"), MD((9, 16, 1000), "f32"), {}, True),
    "an enlarged volume": (MD((2, 8, 9, 10, 12), "f16"), MD((2, 8, 18, 20, 24), "f16"), LINEAR, True),
    "bytes": (MD((2, 32, 40, 40), "u8", "nhwc"), MD((2, 32, 17, 23), "u8", "nhwc"), {}, False),
    "blocks": (MD((2, 20, 30, 30), "f64", "nChw8c"), MD((2, 20, 45, 45), "f64", "nChw8c"), CUBIC, True),
}


def described(engine, src, dst, rule, backward, **options):
    if backward:
        return dnn.ResamplingBackwardDesc(engine, diff_src=src, diff_dst=dst, **rule, **options)
    return dnn.ResamplingForwardDesc(engine, src=src, dst=dst, **rule, **options)


def assert_equals_the_cpu(engine, cpu, case, impl="cuda:tiles", misalign=0, attr=None):
    """The input has a NaN, which must reach only the outputs in which it has a weight.

    The CPU's result is in f64. Rounded to the output's type, it would not show which sums lie next to a tie.
    """
    (src, dst, rule, backward), random = case, np.random.default_rng(0)
    read, written = ("diff_dst", "diff_src") if backward else ("src", "dst")
    tensors = (MD(src.dims, "f64"), dst) if backward else (src, MD(dst.dims, "f64"))
    reference = described(cpu, *tensors, rule, backward, attr=attr)
    names = [name for name in reference.arguments if attr or name == read]
    inputs = {name: random.integers(0, 9, reference.arg_desc(name).dims).astype(float) for name in names}
    if not reference.arg_desc(read).dtype.is_integer:
        inputs[read].flat[1] = np.nan
    got = run(described(engine, *case, attr=attr, impl=impl), engine, inputs, misalign=misalign)[written]
    assert_rounds_to(got, run(reference, cpu, inputs)[written], (src if backward else dst).dtype, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_results_equal_the_cpus(device, cpu, name):
    assert_equals_the_cpu(device, cpu, CASES[name])


def test_misaligned_tensors_are_staged_without_vectors(device, cpu):
    assert_equals_the_cpu(device, cpu, CASES["channels last"], misalign=1)


def test_a_broadcast_input_is_staged_once(device):
    pixel, src = np.arange(24).reshape(1, 24, 1, 1), MD((2, 24, 9, 11), "f16", strides=(0, 1, 0, 0))
    got = run(described(device, src, SLICE, {}, False, impl="cuda:tiles"), device, {"src": pixel})["dst"]
    np.testing.assert_array_equal(got, np.broadcast_to(pixel, got.shape))


@pytest.mark.parametrize("name", ["nearest into a slice", "planes, with ragged lanes"])
def test_post_ops_read_their_operands_at_each_result(device, cpu, name):
    channels = MD((1, CASES[name][1].dims[1], 1, 1), "f32")
    attr = dnn.Attr(post_ops=[dnn.Sum(2), dnn.Binary("sub", channels), dnn.Eltwise("relu")])
    assert_equals_the_cpu(device, cpu, CASES[name], attr=attr)


@pytest.mark.parametrize("name", CASES | ON_THE_GPU_ONLY)
def test_every_variant_equals_the_cpu(gpu, cpu, name):
    case = (CASES | ON_THE_GPU_ONLY)[name]
    for variant in variants(described(gpu, *case)):
        assert_equals_the_cpu(gpu, cpu, case, variant)
    assert_equals_the_cpu(gpu, cpu, case, misalign=1)


def variants(desc):
    return [choice.variant for choice in choices(desc.engine.backend, desc.resolved.problem)]


def test_wide_filters_that_overlap_make_two_passes_and_others_one():
    engine, src = planning_engine(H200), MD((16, 1024, 65, 65), "f16", "nhwc")
    for size, rule, launches in (6, WIDE, 2), (6, AREA, 1), (32, LINEAR, 1), (130, CUBIC, 1):
        desc = described(engine, src, src.like((16, 1024, size, size)), rule, False, impl="cuda:tiles")
        assert [launch.path for launch in desc.resolved.choice.plan.launches] == ["resampling/tiles.cu"] * launches
        assert len(set(variants(desc))) == len(variants(desc))


def test_the_kernel_compiles_cleanly():
    assert_compiles_cleanly(described(planning_engine(H200), *CASES["channels last"], impl="cuda:tiles"))
