"""The stencil kernels, exactly against the oracle: a few cases compiled for the host, and more on a GPU."""

import numpy as np
import pytest

import primdesc as dnn
from tests.cuda.host import A100, host_engine, planning_engine
from tests.cuda.plans import check_variants
from tests.ops.convolution.cuda.problems import EPILOGUES, residual_relu
from tests.ops.convolution.cuda.stencils import (
    BORDERS,
    DATA,
    DIRECTIONS,
    FORWARD,
    STENCIL,
    WEIGHTS,
    grouped,
    random_case,
)

IMAGE = ("u16", "f32", "f32")


CASES = {
    "depthwise": grouped(FORWARD, (3, 40, 30, 17), 3, padding=1, bias="f32", post_ops=residual_relu),
    "phases": grouped(DATA, (2, 24, 15, 20), (3, 5), types="bf16", strides=2, padding=(1, 2)),
    "weights": grouped(WEIGHTS, (5, 24, 19, 18), 3, types="f32", strides=2, padding=1, bias="f32", mode="convolution"),
    "dilated": grouped(FORWARD, (2, 16, 33, 29), 3, dilation=(12, 5), padding=(12, 5), tags="aBx8b"),
    "planes": grouped(FORWARD, (2, 5, 21, 48), (4, 3), tags="abx", padding=2, post_ops=residual_relu),
    "odd_planes": grouped(WEIGHTS, (9, 6, 7, 7), 3, tags="abx", padding=1, padding_mode="circular"),
    "whole_planes": grouped(DATA, (5, 24, 13, 14), 5, tags="abx", strides=2, padding=2),
    "whole_planes_weights": grouped(WEIGHTS, (9, 40, 7, 7), 3, tags="abx", padding=1, bias="f32"),
    "tensor_cores": grouped(WEIGHTS, (24, 24, 15, 13), 3, types="bf16", padding=1, bias="f32"),
    "bank": grouped(
        FORWARD, (1, 1, 6, 11, 32), (5, 9, 9), (1, 12), IMAGE, "abx", padding=(2, 4, 4), padding_mode="symmetric"
    ),
    "long_pass": grouped(FORWARD, (1, 1, 3, 90, 16), (1, 201, 1), types=IMAGE, tags="abx", padding=(0, 100, 0)),
    "large_kernel_weights": grouped(WEIGHTS, (1, 8, 12, 12), 31, types="f32", padding=15),
    "rim": grouped(DATA, (1, 4, 13, 14), 5, (1, 2), "f32", padding=2, padding_mode="reflect", post_ops=residual_relu),
    "int8": grouped(FORWARD, (2, 48, 9, 10), 3, types=("u8", "s8", "s8"), padding=1, scales={"weights": 1}),
    "small_groups": grouped(FORWARD, (2, 16, 9, 9), 3, (4, 8), "f32", family="Deconvolution", strides=2, bias="f32"),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_stencil(device, name):
    CASES[name].check(device, impl=STENCIL)


@pytest.mark.parametrize(
    ("name", "start"), [("tensor_cores", "mma"), ("whole_planes", "planes"), ("whole_planes_weights", "planes")]
)
def test_cases_reach_the_path_that_they_are_named_for(name, start):
    assert CASES[name].desc(host_engine(), impl=STENCIL).query("variant").startswith(f"{STENCIL}:{start}")


@pytest.mark.parametrize("name", CASES)
def test_every_variant(gpu, name):
    check_variants(CASES[name], gpu, STENCIL)


@pytest.mark.parametrize("name", ["depthwise", "weights"])
def test_tensors_at_odd_addresses(device, name):
    CASES[name].check(device, impl=STENCIL, misalign=1)


def test_partial_sums_of_many_blocks_are_added():
    case = grouped(WEIGHTS, (2, 4, 60, 50), 3, (1, 2), "f32", padding=1, bias="f32", mode="convolution")
    assert "second pass" in case.desc(planning_engine(A100), impl=STENCIL).explain()
    case.check(planning_engine(A100), impl=STENCIL)


@pytest.mark.parametrize("name", ["depthwise", "phases", "weights", "tensor_cores", "whole_planes_weights"])
def test_nan_reaches_only_the_windows_that_hold_it(device, name):
    case, data = CASES[name], "diff_dst" if name == "phases" else "src"
    inputs = case.inputs(case.desc(device, impl=STENCIL))
    inputs[data] = np.array(inputs[data])
    inputs[data][1, 3, -1, -1] = np.nan
    outputs = case.check(device, impl=STENCIL, inputs=inputs)
    assert 0 < sum(np.isnan(values).sum() for values in outputs.values()) <= 15


@pytest.mark.parametrize("name", sorted(EPILOGUES))
@pytest.mark.parametrize("tag", ["axb", "abx"])
def test_the_expression_is_fused(gpu, name, tag):
    keywords = dict(EPILOGUES[name])
    dtype = keywords.pop("dtype", "f16")
    dst_type, dst_tag = keywords.pop("dst", (dtype, tag))
    types, tags = (dtype, dtype, dst_type), (tag, "abx", dst_tag)
    grouped(FORWARD, (3, 24, 13, 24), 3, types=types, tags=tags, padding=1, **keywords).check(gpu, impl=STENCIL)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_borders(gpu, border, direction):
    case = grouped(direction, (2, 3, 21, 40), (5, 7), tags="abx", padding=[(2, 3), (4, 1)], padding_mode=border)
    case.check(gpu, impl=STENCIL)


def check_random(engine, seed):
    case = random_case(seed)
    if not case.desc(engine, impl=STENCIL, allow_empty=True):
        with pytest.raises(
            dnn.UnimplementedError,
            match=r"border repeats all|no patch fits|blocks on a spatial axis|belongs on tensor cores",
        ):
            case.desc(engine, impl=STENCIL)
        return
    case.check(engine, impl=STENCIL)


@pytest.mark.parametrize("seed", range(6))
def test_random_problems_on_the_host(seed):
    check_random(host_engine(), seed)


@pytest.mark.parametrize("seed", range(45))
def test_random_problems(gpu, seed):
    check_random(gpu, seed)


@pytest.mark.parametrize("axes", ["nhwc", "nchw"])
def test_every_direction_reaches_past_2_to_the_31(gpu, axes):
    import cupy

    if cupy.cuda.Device(gpu.index).mem_info[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    # Only the last image is not zero, so an offset that wrapped would read zeros, or write to an earlier image.
    sizes = {"n": 2100, "c": 64, "h": 128, "w": 128}
    x = cupy.zeros([sizes[axis] for axis in axes], "float16")
    x[-1] = 1
    y, diff_w = cupy.full_like(x, cupy.nan), cupy.full((64, 1, 1, 3), cupy.nan, "float32")
    given, result = dnn.Memory.wrap(x, axes), dnn.Memory.wrap(y, axes)
    weights = dnn.Memory.wrap(cupy.ones(diff_w.shape, "float16"))

    def run(kind, **tensors):
        descs = {name: memory.desc for name, memory in tensors.items()}
        desc = kind(gpu, padding=(0, 1), groups=64, impl=STENCIL, **descs)
        dnn.Primitive(desc).execute(dnn.Stream(gpu), **tensors)

    def check_result():
        assert not y[:-1].view("uint64").any()
        last = cupy.moveaxis(y, axes.index("w"), 1)[-1]
        assert (last[1:-1] == 3).all()
        assert (last[::127] == 2).all()
        y.fill(cupy.nan)

    run(dnn.ConvolutionForwardDesc, src=given, weights=weights, dst=result)
    check_result()
    run(dnn.ConvolutionBackwardDataDesc, diff_dst=given, weights=weights, diff_src=result)
    check_result()
    run(dnn.ConvolutionBackwardWeightsDesc, src=given, diff_dst=given, diff_weights=dnn.Memory.wrap(diff_w))
    assert (diff_w == 128 * cupy.asarray([127, 128, 127])).all()
