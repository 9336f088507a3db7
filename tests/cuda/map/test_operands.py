"""Maps with several operands and outputs, alone and many in one launch, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

import primdesc as dnn
from primdesc.cuda.map import plan_copies, plan_copy
from primdesc.ir.expression import IDENTITY, Expression, Node, step
from primdesc.ir.problem import CopyProblem
from tests.cuda.host import H200
from tests.harness import Tensor, run

MD = dnn.MemoryDesc


def launch_on(engine, plan, tensors):
    stream = dnn.Stream(engine)
    engine.backend.build(plan, {}).bind({name: t.memory.region.buffer for name, t in tensors.items()})(stream.queue)
    stream.wait()
    for name, tensor in tensors.items():
        tensor.check_writes(name)


def execute(engine, plan, descs, inputs, misalign=0):
    """Run a plan on tensors with these descriptors, and return the values of those that are not among `inputs`."""
    tensors = {
        name: Tensor(desc, engine, inputs.get(name), is_output=name not in inputs, misalign=misalign)
        for name, desc in descs.items()
    }
    launch_on(engine, plan, tensors)
    return {name: tensor.values() for name, tensor in tensors.items() if name not in inputs}


def one_sm(engine):
    """Return a device for which even a small tensor gives each thread several vectors."""
    return replace(engine.backend.device, sm_count=1)


def small_integers(descs, *names):
    random = np.random.default_rng(0)
    return {name: random.integers(0, 12, descs[name].dims) for name in names}


def affine(dims, tag, mask, x=None, y=None, a=None, product=None):
    """Return the descriptors and the problem of `y = x * a + b`, which also stores `x * a` if `product` is given."""
    small = MD([dim if mask >> axis & 1 else 1 for axis, dim in enumerate(dims)], "f32", tag)
    data = MD(dims, "f16", tag)
    descs = {"x": x or data, "y": y or data, "a": a or small, "b": small} | ({"product": product} if product else {})
    t = {name: desc.as_tensor(name) for name, desc in descs.items()}
    store = Expression((Node("store", (0,), t["product"]),), result=1) if product else IDENTITY
    expression = step("mul", t["a"].broadcast()) + store + step("add", t["b"].broadcast())
    return descs, CopyProblem(t["x"], t["y"], epilogue=expression)


def channels_of(dims, total):
    """Return a channels-last slice of a tensor that has `total` channels."""
    _, _, height, width = dims
    return MD(dims, "f16", strides=(height * width * total, 1, width * total, total))


IMAGES, ODD = (3, 24, 16, 18), (5, 21, 13, 15)
NCHW, NHWC = MD(IMAGES, "f16", "nchw"), MD(IMAGES, "f16", "nhwc")
# Each problem, and its kernel.
AFFINE = {
    "channels last": (affine(IMAGES, "nhwc", 2), "copy"),
    "images and channels": (affine((3, 64, 25, 20), "nhwc", 3), "copy"),
    "channel slices": (affine(IMAGES, "nhwc", 2, channels_of(IMAGES, 40), channels_of(IMAGES, 32)), "copy"),
    "21 channels": (affine(ODD, "nhwc", 2), "copy"),
    "3 channels": (affine((3, 3, 50, 41), "nhwc", 2), "copy"),
    "planes of 49": (affine((7, 67, 7, 7), "nchw", 3), "copy"),
    "rows": (affine((130, 136), "ab", 1), "copy"),
    "a second output": (affine(ODD, "nhwc", 15, product=MD(ODD, "u8", "nhwc")), "copy"),
    "a transposed operand": (affine(IMAGES, "nhwc", 2, a=NCHW, product=MD(IMAGES, "f32", "nchw")), "tiled"),
    "two transposed sources": (affine(IMAGES, "nchw", 2, x=NHWC, a=NHWC, product=NCHW), "tiled"),
    "odd sizes in two layouts": (affine(ODD, "nhwc", 2, a=MD(ODD, "f16", "nchw")), "tiled"),
    "padded blocks": (affine(ODD, "nChw8c", 2, product=MD(ODD, "f16", "nhwc")), "tiled"),
}


def check_affine(engine, descs, problem, misalign=0):
    inputs = small_integers(descs, "x", "a", "b")
    got = execute(engine, plan_copy(problem, one_sm(engine)), descs, inputs, misalign)
    np.testing.assert_array_equal(got["y"], inputs["x"] * inputs["a"] + inputs["b"])
    if "product" in got:
        np.testing.assert_array_equal(got["product"], inputs["x"] * inputs["a"])


@pytest.mark.parametrize("name", AFFINE)
def test_operands_that_broadcast_or_lie_otherwise(device, name):
    (descs, problem), kernel = AFFINE[name]
    assert plan_copy(problem, device.backend.device).launches[0].path == f"map/{kernel}.cu"
    check_affine(device, descs, problem)


@pytest.mark.parametrize("name", ["planes of 49", "a transposed operand"])
def test_a_source_may_be_the_output(device, name):
    (descs, problem), _ = AFFINE[name]
    inputs = small_integers(descs, "x", "a", "b")
    tensors = {key: Tensor(desc, device, inputs.get(key), is_output=key not in "ab") for key, desc in descs.items()}
    tensors["y"] = tensors["x"]
    launch_on(device, plan_copy(problem, one_sm(device)), tensors)
    np.testing.assert_array_equal(tensors["y"].values(), inputs["x"] * inputs["a"] + inputs["b"])


def test_misaligned_operands_take_the_fallback(device):
    check_affine(device, *AFFINE["channels last"][0], misalign=1)


@pytest.mark.parametrize(
    ("dims", "tag", "mask", "reach"),
    [
        ((128, 256, 56, 56), "nhwc", 2, "vector, true"),
        ((128, 144, 56, 56), "nhwc", 3, "vector, true"),
        ((128, 21, 65, 65), "nhwc", 2, "elements, true"),
        ((128, 2048, 7, 7), "nchw", 2, "ends, true"),
        ((128, 256, 56, 56), "nchw", 3, "uniform"),
    ],
)
def test_coefficients_are_loaded_once_for_several_vectors(dims, tag, mask, reach):
    (launch,) = plan_copy(affine(dims, tag, mask)[1], H200).launches
    assert (launch.config["width"], launch.config["loads_in_flight"]) == (8, 4)
    assert f"Reach::{reach}" in launch.params["operand3"].ctype


def work_on_weights(lengths, filters):
    """Return the descriptors and problems of a scaling of vectors with these lengths, and of reorders of filters."""
    descs, problems = {}, []

    def tensor(name, *arguments):
        descs[name] = MD(*arguments)
        return descs[name].as_tensor(name)

    for i, length in enumerate(lengths):
        x, a, y = (tensor(f"{name}{i}", (length,), "f32") for name in "xay")
        problems.append(CopyProblem(x, y, epilogue=step("mul", a) + step("linear", alpha=i, beta=1)))
    for i, dims in enumerate(filters):
        problems.append(CopyProblem(tensor(f"w{i}", dims, "f32", "oihw"), tensor(f"v{i}", dims, "f16", "ohwi")))
    return descs, problems


def test_many_maps_share_launches(device):
    lengths, filters = (1, 16, 2047, 130, 5000), [(16, 8, 3, 3), (40, 72, 3, 3), (8, 128, 5, 5)]
    descs, problems = work_on_weights(lengths, filters)
    plan = plan_copies(problems, device.backend.device)
    assert len(plan.launches) == 2
    inputs = small_integers(descs, *(name for name in descs if name[0] in "xaw"))
    got = execute(device, plan, descs, inputs)
    for i in range(len(lengths)):
        np.testing.assert_array_equal(got[f"y{i}"], inputs[f"x{i}"] * inputs[f"a{i}"] * i + 1)
    for i in range(len(filters)):
        np.testing.assert_array_equal(got[f"v{i}"], inputs[f"w{i}"])


def test_sources_of_a_concat_advance_in_rounds(gpu):
    srcs = [MD((4, channels, 100, 130), "f16", "nhwc") for channels in (16, 72, 32, 8, 48)]
    desc, random = dnn.ConcatDesc(gpu, srcs=srcs, impl="cuda:map"), np.random.default_rng(0)
    (launch,) = desc.resolved.choice.plan.launches
    assert launch.blocks > 2048
    inputs = {f"src_{i}": random.integers(0, 2000, src.dims) for i, src in enumerate(srcs)}
    np.testing.assert_array_equal(run(desc, gpu, inputs)["dst"], np.concatenate(list(inputs.values()), 1))


def test_groups_fit_a_kernels_params_and_share_binaries():
    def launches(lengths):
        return plan_copies(work_on_weights(lengths, ())[1], H200).launches

    assert launches(range(16, 25))[0].kernel == launches(range(1000, 1016))[0].kernel
    many = launches(range(16, 516))
    assert all(launch.offsets[1] <= 32764 for launch in many)
    assert sum(launch.blocks for launch in many) >= 500
    assert len(many) <= 3
