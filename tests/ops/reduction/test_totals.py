"""cuda:totals at the edges of its tiles. The host runs a few kernels, and a GPU every variant of many."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.ir.formula import X, load
from tests import harness
from tests.cuda.host import H200, planning_engine
from tests.ops.reduction.test_reduction import expected

Desc = dnn.MemoryDesc


def check(engine, algorithm, dims, axes, dtype="f16", tag="abx", every_variant=False):
    x = np.random.default_rng(0).integers(-100, 100, dims).astype(float)
    want = expected(x, algorithm, axes)
    dst = Desc(want.shape, "s32" if algorithm.startswith("arg") else "f32")
    desc = dnn.ReductionDesc(engine, src=Desc(dims, dtype, tag), dst=dst, algorithm=algorithm, axes=axes)
    variants = [each for each in desc.alternatives() if each.query("impl_info") == "cuda:totals"]
    assert variants
    for each in variants if every_variant else variants[:1]:
        got = harness.run(each, engine, {"src": x})["dst"]
        harness.assert_rounds_to(got, want, dst.dtype, rtol=1e-5 if algorithm.startswith("norm") else 1e-7)


@pytest.mark.parametrize("length", [2047, 2049, 3001])
def test_rows_that_start_inside_a_vector_and_a_tensor_that_ends_inside_one(device, length):
    check(device, "argmax", (5, length), (1,))


@pytest.mark.parametrize("algorithm", ["sum", "min", "argmax", "norm_lp_sum"])
@pytest.mark.parametrize(
    ("dims", "axes", "dtype", "tag"),
    [
        ((1000, 49), (1,), "f16", "ab"),
        ((1001, 64), (1,), "bf16", "ab"),
        ((3, 300001), (1,), "f32", "ab"),
        ((20001, 24), (0,), "f16", "ab"),
        ((3001, 197), (0,), "f32", "ab"),
        ((9000, 19), (0,), "f16", "ab"),
        ((3, 1160, 49), (2,), "bf16", "acb"),
        ((70, 8, 5), (0, 2), "f16", "abc"),
        ((33, 5, 197), (0, 2), "f16", "abc"),
        ((9, 32, 50), (0, 2), "f32", "aBc16b"),
    ],
)
def test_every_variant(gpu, algorithm, dims, axes, dtype, tag):
    check(gpu, algorithm, dims, axes, dtype, tag, every_variant=True)


@pytest.mark.parametrize(("batch", "channels", "side"), [(1, 96, 56), (1, 1152, 7), (128, 1152, 7)])
def test_a_small_mean_over_pixels_is_one_launch(batch, channels, side):
    src = Desc((batch, channels, side, side), "f16", "nhwc")
    desc = dnn.ReductionDesc(planning_engine(H200), src=src, algorithm="mean", axes=(2, 3))
    (launch,) = desc.resolved.choice.plan.launches
    assert (launch.path, launch.config["width"]) == ("reduce/totals.cu", 8)


def check_prologue(engine, algorithm, axes, impl=None):
    rng = np.random.default_rng(0)
    descs = {"src": Desc((5, 6, 24), "f16"), "y": Desc((5, 6, 24), "f16"), "row": Desc((1, 6, 1), "f32")}
    values = {name: rng.integers(-20, 20, desc.dims).astype(float) for name, desc in descs.items()}
    term = X * load(descs["y"].as_tensor("y")) * load(descs["row"].as_tensor("row")) - 9000
    want = expected(values["src"] * values["y"] * values["row"] - 9000, algorithm, axes)
    dst = Desc(want.shape, "s32" if algorithm.startswith("arg") else "f32")
    desc = dnn.ReductionDesc(
        engine, src=descs["src"], dst=dst, algorithm=algorithm, prologue=term.expression, impl=impl
    )
    harness.assert_rounds_to(harness.run(desc, engine, values)["dst"], want, dst.dtype, rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["mean", "max", "argmax", "norm_lp_sum"])
@pytest.mark.parametrize("axes", [(0,), (1, 2)])
def test_a_prologue_is_reduced_in_place_of_each_element(engine, algorithm, axes):
    check_prologue(engine, algorithm, axes)


@pytest.mark.parametrize(
    ("algorithm", "axes", "impl"),
    [("mean", (0,), "cuda:totals"), ("argmax", (2,), "cuda:totals"), ("argmax", (1, 2), "cuda:direct")],
)
def test_the_kernels_compute_a_prologue(device, algorithm, axes, impl):
    check_prologue(device, algorithm, axes, impl)


@pytest.mark.parametrize(
    ("dtype", "dims", "error", "message"),
    [("s8", (4, 1), dnn.UnimplementedError, "src holds s8"), ("f32", (4, 3), dnn.InvalidArgumentError, "y has dims")],
)
def test_a_prologue_needs_floats_and_operands_that_broadcast(dtype, dims, error, message):
    prologue = (X * load(Desc(dims, "f32").as_tensor("y"))).expression
    with pytest.raises(error, match=message):
        dnn.ReductionDesc(dnn.Engine("cpu"), src=Desc((4, 6), dtype), axes=1, prologue=prologue)


@pytest.mark.parametrize(
    ("dims", "axis", "variant"),
    [((4096, 197), 0, "steps16to64"), ((262144, 197), 0, "steps32to256"), ((262144, 197), 1, "steps8to32")],
)
def test_the_default_follows_the_size_and_the_direction_of_rows(dims, axis, variant):
    desc = dnn.ReductionDesc(planning_engine(H200), src=Desc(dims, "f16"), algorithm="sum", axes=axis)
    assert desc.query("variant") == f"cuda:totals:{variant}"
