"""Binary and sum against NumPy, on small integers, so that the results are exact."""

import pickle

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.common import execute, f32, invalid
from tests.oracle.attributes import BINARY

DIMS = (2, 11, 5)


def inputs_of(desc):
    random = np.random.default_rng(0)
    sources = {name: tensor for name, tensor in desc.arguments.items() if name != "dst"}
    return {name: random.integers(0 if t.dtype == "u8" else -3, 4, t.dims) * 1.0 for name, t in sources.items()}


@pytest.mark.parametrize("algorithm", [*BINARY, "pow"])
@pytest.mark.parametrize(
    "dims", [(DIMS, (1, 11, 1)), ((2, 1, 5), DIMS), ((2, 1, 5), (1, 11, 5)), ((0, 1, 5), (1, 2, 1))]
)
def test_either_source_broadcasts(engine, algorithm, dims):
    sources = {"src_0": f32(*dims[0], tag="aBc8b"), "src_1": dnn.MemoryDesc(dims[1], "s8", "cab")}
    desc = dnn.BinaryDesc(engine, **sources, algorithm=algorithm)
    inputs = inputs_of(desc)
    with np.errstate(all="ignore"):
        want = BINARY.get(algorithm, np.power)(inputs["src_0"], inputs["src_1"])
    harness.assert_rounds_to(harness.run(desc, engine, inputs)["dst"], want, "f32", rtol=1e-6)


@pytest.mark.host
def test_select_with_scales_and_post_ops_where_every_source_broadcasts(engine):
    sources = {"src_0": f32(2, 1, 5), "src_1": f32(1, 11, 5, tag="aBc4b"), "src_2": dnn.MemoryDesc((2, 11, 1), "u8")}
    attr = dnn.Attr(scales={"src_0": 0, "src_1": 0}, post_ops=[dnn.Sum(2), dnn.Binary("sub", f32(1, 1, 5))])
    desc = dnn.BinaryDesc(engine, **sources, dst=f32(*DIMS, tag="aBc8b"), algorithm="select", attr=attr)
    x = inputs_of(desc) | {"dst": np.ones(DIMS), "src_0_scale": 0.5, "src_1_scale": 4}
    x["src_1"][0, 0, 0] = np.nan  # which must not reach a result that is not selected from it
    want = np.where(x["src_2"], 0.5 * x["src_0"], 4 * x["src_1"]) + 2 - x["post_op_1"]
    np.testing.assert_array_equal(harness.run(desc, engine, x)["dst"], want)


@pytest.mark.host
def test_a_power_of_one_exponent_in_place(engine):
    desc = dnn.BinaryDesc(engine, src_0=f32(203), src_1=f32(1), algorithm="pow")
    assert desc.query("impl_info") in ("cpu:numpy", "cuda:copy")
    got = harness.run(desc, engine, {"src_0": np.arange(203.0), "src_1": 2}, in_place="src_0")["dst"]
    np.testing.assert_allclose(got, np.arange(203) ** 2, rtol=1e-6)


@pytest.mark.host
def test_products_beyond_f64_are_exact(engine):
    x, y = (harness.to_engine(np.array(each, np.int32), engine) for each in ([2**31 - 1, -7], [2**31 - 3, 3]))
    dst, s32 = harness.to_engine(np.array([1, 2**62 + 1]), engine), dnn.MemoryDesc((2,), "s32")
    tensors = {"src_0": s32, "src_1": s32, "dst": dnn.MemoryDesc((2,), "s64")}
    desc = dnn.BinaryDesc(engine, **tensors, algorithm="mul", attr=dnn.Attr(post_ops=[dnn.Sum(-1)]))
    execute(desc, engine, src_0=x, src_1=y, dst=dst)
    assert dst.tolist() == [(2**31 - 1) * (2**31 - 3) - 1, -(2**62) - 22]


def test_a_wide_second_source_widens_the_arithmetic(engine):
    desc = dnn.BinaryDesc(engine, src_0=f32(1), src_1=dnn.MemoryDesc((1,), "s32"), algorithm="sub")
    assert harness.run(desc, engine, {"src_0": 2**30, "src_1": 2**30 + 1})["dst"] == -1


@pytest.mark.host
@pytest.mark.parametrize("count", [3, 9])  # the tiled kernel takes up to 8
def test_sum_in_place(engine, count):
    srcs = [dnn.MemoryDesc(DIMS, *[("f32", "aBc8b"), ("bf16", "acb"), ("s8", "abc")][i % 3]) for i in range(count)]
    scales = [1, -0.5, 2] * (count // 3)
    desc = dnn.SumDesc(engine, srcs=srcs, scales=scales)
    inputs = inputs_of(desc)
    want = sum(scale * values for scale, values in zip(scales, inputs.values(), strict=True))
    np.testing.assert_array_equal(harness.run(desc, engine, inputs, in_place="src_0")["dst"], want)


def test_a_sum_is_pickled_with_its_scales(cpu):
    desc = dnn.SumDesc(cpu, srcs=[f32(3), f32(3)], scales=[1, 2])
    assert pickle.loads(pickle.dumps(desc)) == desc != desc.replace(scales=None)


def test_a_source_that_broadcasts_is_not_written_in_place(cpu):
    x, desc = np.ones((2, 3), np.float32), dnn.BinaryDesc(cpu, src_0=f32(1, 3), src_1=f32(2, 3), algorithm="add")
    with invalid("dst overlaps src_0"):
        execute(desc, cpu, src_0=x[:1], src_1=x.copy(), dst=x)


def test_refusals(cpu):
    for other in f32(3), f32(2, 2):
        with invalid(f"src_1 has dims {other.dims}"):
            dnn.BinaryDesc(cpu, src_0=f32(2, 3), src_1=other, algorithm="add")
    with invalid("src_2 has type f32"):
        dnn.BinaryDesc(cpu, src_0=f32(3), src_1=f32(3), src_2=f32(3), algorithm="select")
    with invalid("src_1 has dims (1,)"):
        dnn.SumDesc(cpu, srcs=[f32(3), f32(1)])
    with invalid("scales is [1]"):
        dnn.SumDesc(cpu, srcs=[f32(3), f32(3)], scales=[1])
    with invalid("srcs is []"):
        dnn.SumDesc(cpu, srcs=[])
    s64 = dnn.MemoryDesc((3,), "s64")
    with pytest.raises(dnn.UnimplementedError, match="loses bits"):
        dnn.BinaryDesc(cpu, src_0=s64, src_1=s64, algorithm="div")
