"""`cuda:toeplitz`: depthwise convolution on tensor cores."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.implementation import Unsupported
from primdesc.ops.convolution.cuda import toeplitz
from tests import oracle
from tests.cases import Case
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.plans import check_variants
from tests.ops.convolution.cuda.problems import backward_data, backward_weights, operand, residual_relu

IMPL = "cuda:toeplitz"


@pytest.fixture(params=["gpu", "host"])
def device(request):
    """The host has enough SMs for backward weights to be split."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return planning_engine(DeviceInfo(sm=80, sm_count=2, shared_bytes=A100.shared_bytes))


def depthwise(src, kernel, dtype="f16", tag="axb", dst=None, bias=None, post_ops=None, **geometry):
    """A forward case. `dst` is its (type, tag), `bias` its type, and `post_ops` a function of dst's descriptor."""
    kernel = (kernel,) * (len(src) - 2) if isinstance(kernel, int) else kernel
    geometry.setdefault("padding", "same")
    sizes = oracle.Window.over(src[2:], kernel, **geometry).output
    dst = dnn.MemoryDesc((*src[:2], *sizes), *(dst or (dtype, tag)))
    tensors = {"src": dnn.MemoryDesc(src, dtype, tag), "weights": dnn.MemoryDesc((src[1], 1, *kernel), dtype, "any")}
    tensors |= {"bias": dnn.MemoryDesc(src[1:2], bias)} if bias else {}
    attributes = {"post_ops": post_ops(dst)} if post_ops else {}
    return Case("ConvolutionForward", **tensors, dst=dst, groups=src[1], **geometry, **attributes)


SHAPES = {
    "several_tiles": depthwise((2, 24, 30, 41), 7),
    "small_images": depthwise((19, 16, 7, 7), 7, "bf16"),
    "pairs": depthwise((3, 11, 17, 14), 7, tag="abx", mode="convolution"),
    "elements": depthwise((3, 11, 9, 13), 5, tag="abx"),
    "filter_wider_than_image": depthwise((5, 8, 6, 14), (15, 27)),
    "tall_filter": depthwise((1, 8, 20, 9), (13, 3), padding=[(0, 4), (5, 0)]),
    "dilated": depthwise((2, 16, 11, 23), 5, tag="aBx8b", dilation=(2, 3), padding=[(3, 4), (7, 1)]),
    "signals": depthwise((9, 8, 150), 31),
    "volume": depthwise((1, 8, 6, 9, 10), (3, 5, 5)),
}
DIRECTIONS = {"forward": lambda case: case, "backward_data": backward_data, "backward_weights": backward_weights}
KERNELS = ["forward", "backward_weights"]


@pytest.mark.parametrize("direction", KERNELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_results(device, shape, direction):
    DIRECTIONS[direction](SHAPES[shape]).check(device, impl=IMPL)


@pytest.mark.parametrize("shape", ["pairs", "tall_filter", "dilated"])
def test_backward_data(device, shape):
    backward_data(SHAPES[shape]).check(device, impl=IMPL)


@pytest.mark.parametrize("direction", KERNELS)
@pytest.mark.parametrize("tag", ["axb", "abx"])
def test_every_variant(gpu, direction, tag):
    check_variants(DIRECTIONS[direction](depthwise((9, 40, 23, 28), 7, tag=tag, bias="f32")), gpu, IMPL)


def test_blocks_of_backward_weights_take_many_tiles(gpu):
    backward_weights(depthwise((70, 200, 28, 28), 5), ("f32", "abx")).check(gpu, impl=IMPL)


def test_a_split_sums_a_tap_again_after_an_infinity(gpu):
    case = backward_weights(depthwise((8, 8, 28, 28), 7))
    inputs = case.inputs(case.desc(gpu))
    inputs["src"] = np.array(inputs["src"])
    inputs["src"][5, 3, -1, -1] = np.inf
    result = case.check(gpu, impl=f"{IMPL}:7rows-8channels-8warps", inputs=inputs)["diff_weights"]
    assert np.count_nonzero(~np.isfinite(result)) == 16


@pytest.mark.parametrize("axes", ["nhwc", "nchw"])
def test_tensors_past_31_bits(gpu, axes):
    import cupy

    if cupy.cuda.Device(gpu.index).mem_info[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    # Only the last image is not zero, so an offset that wrapped would read zeros, or write to an earlier image.
    x = cupy.zeros((8300, 64, 64, 64), "float16")
    x[-1] = 1
    y, diff_w = cupy.full_like(x, cupy.nan), cupy.full((64, 1, 5, 5), cupy.nan, "float32")
    given, result = dnn.Memory.wrap(x, axes), dnn.Memory.wrap(y, axes)

    def run(kind, **tensors):
        descs = {name: memory.desc for name, memory in tensors.items()}
        dnn.Primitive(kind(gpu, padding=2, groups=64, impl=IMPL, **descs)).execute(dnn.Stream(gpu), **tensors)

    run(dnn.ConvolutionForwardDesc, src=given, weights=dnn.Memory.wrap(cupy.ones(diff_w.shape, "float16")), dst=result)
    run(dnn.ConvolutionBackwardWeightsDesc, src=given, diff_dst=given, diff_weights=dnn.Memory.wrap(diff_w))
    overlaps = 64 - cupy.abs(cupy.arange(-2, 3))
    assert not y[:-1].view("uint64").any()
    assert y[-1].sum(dtype="float64") == 64 * overlaps.sum() ** 2
    assert (diff_w == cupy.outer(overlaps, overlaps)).all()


EPILOGUES = {
    "by_channel": {"bias": "f32", "post_ops": lambda dst: [dnn.Prelu(2)], "dst": ("bf16", "axb")},
    "residual": {"bias": "f16", "post_ops": residual_relu},
    "residual_in_pairs": {"tag": "abx", "bias": "f32", "post_ops": residual_relu},
    "by_pixel": {"post_ops": lambda dst: [dnn.Binary("mul", operand(dst, (0, 2, 3), "s8"))], "dst": ("f32", "abx")},
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_the_expression_is_fused(device, name):
    depthwise((2, 24, 9, 10), 7, **EPILOGUES[name]).check(device, impl=IMPL)


def test_sums_are_not_rounded_before_a_residual(device):
    case = depthwise((1, 8, 9, 9), 7, post_ops=lambda dst: [dnn.Sum(-64.0)])
    case.check(device, impl=IMPL, bound=60)


@pytest.mark.parametrize(("border", "direction"), [("reflect", "forward"), ("circular", "backward_weights")])
def test_borders(device, border, direction):
    DIRECTIONS[direction](depthwise((2, 8, 10, 12), 7, padding_mode=border)).check(device, impl=IMPL)


@pytest.mark.parametrize(("images", "dtype"), [(1, "f64"), (40, "f32")])  # one split, and several
def test_bias_gradient(device, images, dtype):
    backward_weights(depthwise((images, 16, 7, 7), 7, bias=dtype, mode="convolution")).check(device, impl=IMPL)


def test_deconvolution(device):
    src, dst = dnn.MemoryDesc((2, 16, 9, 10), "f16", "axb"), dnn.MemoryDesc((2, 16, 13, 14), "f16", "axb")
    weights, bias = dnn.MemoryDesc((16, 1, 7, 7), "f16"), dnn.MemoryDesc((16,), "f32")
    geometry = {"groups": 16, "padding": 1}
    Case("DeconvolutionForward", src=src, weights=weights, bias=bias, dst=dst, **geometry).check(device, impl=IMPL)
    update = Case("DeconvolutionBackwardWeights", src=src, diff_weights=weights, diff_bias=bias, diff_dst=dst)
    update.but(**geometry).check(device, impl=IMPL)


@pytest.mark.parametrize("direction", KERNELS)
def test_misaligned_tensors(device, direction):
    DIRECTIONS[direction](SHAPES["small_images"]).check(device, impl=IMPL, misalign=1)


def test_a_split_wgrad_of_misaligned_tensors_stays_on_tensor_cores(device):
    case = backward_weights(depthwise((40, 16, 7, 7), 7, bias="f32"))
    desc = case.desc(device, impl=IMPL)
    fallback = desc.resolved.choice.plan.fallback
    assert fallback.temporaries
    assert all(
        name in fallback.temporaries or n <= desc.arg_desc(name).dtype.itemsize for name, n in fallback.alignments
    )
    case.check(device, impl=IMPL, misalign=1)


@pytest.mark.parametrize("direction", KERNELS)
@pytest.mark.parametrize("shape", ["several_tiles", "small_images"])
def test_values_that_are_not_finite_reach_only_their_windows(device, shape, direction):
    case = DIRECTIONS[direction](SHAPES[shape])
    inputs = case.inputs(case.desc(device, impl=IMPL))
    inputs["src"] = src = np.array(inputs["src"])
    src[0, 1, -1, -1], src[1, 9, 2, 0] = np.nan, np.inf
    (result,) = case.check(device, impl=IMPL, inputs=inputs).values()
    assert 0 < np.count_nonzero(~np.isfinite(result)) < 2 * 49


REFUSED = {
    "strides are": depthwise((1, 8, 9, 9), 7, strides=2),
    "both f16 or both bf16": depthwise((1, 8, 9, 9), 7, "f32"),
    "takes only zeros": backward_data(depthwise((1, 8, 9, 9), 7, padding_mode="reflect")),
    "partly filled blocks": depthwise((1, 12, 9, 9), 7, tag="aBx8b"),
    "the kernel takes up to": depthwise((1, 8, 900), 200),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(reason):
    problem = REFUSED[reason].desc(planning_engine(H200), impl="cuda:direct").resolved.problem
    with pytest.raises(Unsupported, match=reason):
        next(toeplitz.plans(problem, H200))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("kernel", "tag"), [(7, "axb"), (31, "abx")])
def test_large_kernels_come_here(kernel, tag, direction):
    case = DIRECTIONS[direction](depthwise((64, 128, 56, 56), kernel, tag=tag))
    assert case.desc(planning_engine(H200)).query("impl_info") == IMPL


@pytest.mark.parametrize("target", [H200, DeviceInfo(sm=86, sm_count=84, shared_bytes=101376)], ids=lambda d: d.arch)
@pytest.mark.parametrize("direction", KERNELS)
@pytest.mark.parametrize(("kernel", "tag"), [(7, "axb"), (13, "abx")])
def test_compiles_cleanly(target, direction, kernel, tag):
    case = DIRECTIONS[direction](depthwise((64, 96, 56, 56), kernel, tag=tag, bias="f32"))
    assert_compiles_cleanly(case.desc(planning_engine(target), impl=IMPL))
