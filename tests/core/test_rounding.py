"""Results are rounded once, by the same arithmetic in every implementation."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.core.tuning_file import problem_key
from tests import oracle
from tests.cuda.host import host_engine
from tests.hazards.problems import FORWARD, convolution, on_every_implementation, pooling, reorder, softmax


def around_every_tie(source, target):
    """Each value half way between two of `target`, the first that overflows too, and its neighbours in `source`."""
    numpy = oracle.NUMPY[target]
    values = oracle.decode(np.arange(256**numpy.itemsize // 2).astype(f"u{numpy.itemsize}").view(numpy))
    values = values[np.isfinite(values)]
    ties = values + np.diff(values, append=2 * values[-1] - values[-2]) / 2
    if source in oracle.INTEGERS:
        ties = ties[(ties > 1) & (ties < 2**30)]
        near = [np.ceil(ties) - 1, np.floor(ties), np.floor(ties) + 1]
    else:
        ties = ties.astype(oracle.NUMPY[source])
        near = [np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)]
    near = oracle.decode(np.concatenate(near))
    return np.concatenate([near, -near])


@pytest.mark.parametrize("source", ["f64", "f32", "s32"])
@pytest.mark.parametrize("target", ["f8_e4m3", "f8_e5m2", "bf16", "f16"])
def test_a_reorder_rounds_once(engine, source, target):
    values = around_every_tie(source, target)
    on_every_implementation(reorder(values.shape, source, target), engine, {"src": values})


@pytest.mark.parametrize(("source", "target"), [("f32", "f8_e4m3"), ("f64", "f8_e5m2"), ("f64", "bf16")])
def test_the_kernels_round_once_on_the_host_too(source, target):
    values = around_every_tie(source, target)
    reorder(values.shape, source, target).check(host_engine(), inputs={"src": values})


@pytest.mark.parametrize(
    ("source", "target", "value", "want"),
    [("f32", "f8_e4m3", 1.0625 + 2**-20, 1.125), ("f64", "bf16", 1 + 2**-8 + 2**-40, 1 + 2**-7)],
)
def test_other_primitives_round_once(engine, source, target, value, want):
    dims = (1, 1, 4)
    dst = dnn.MemoryDesc(dims, target)
    for case, inputs in (
        (convolution(FORWARD, dims, 1, 1, dtype=source), {"src": np.full(dims, value), "weights": [[[1]]]}),
        (pooling(FORWARD, dims, "max", source, kernel=1), {"src": np.full(dims, value)}),
        (softmax(FORWARD, dims, 1, source).but(post_ops=[dnn.Eltwise("linear", 0, value)]), {"src": np.ones(dims)}),
    ):
        assert (case.but(dst=dst).run(engine, inputs)["dst"] == want).all()


def test_a_bias_gradient_is_rounded_once(engine):
    case = convolution("BackwardWeights", (1, 1, 3), 1, 1, dtype="f32").but(diff_bias=dnn.MemoryDesc((1,), "bf16"))
    inputs = {"src": 0, "diff_dst": [[[1, 2**-8, 2**-40]]]}
    desc = case.desc(engine, impl=case.desc(engine).implementations()[-1])  # the others sum in f32
    assert case.run(engine, inputs, desc)["diff_bias"] == 1 + 2**-7


SCALE = np.float32(14)
MULTIPLES = np.arange(256, dtype=np.float32).reshape(2, 16, 1, 8) * 7  # every other one is a tie once it is scaled
DIVIDED, INVERTED = np.rint(MULTIPLES / SCALE), np.rint(MULTIPLES * (1 / SCALE))


def on_each(case, engine, inputs):
    return [case.run(engine, inputs, case.desc(engine, impl=i))["dst"] for i in case.desc(engine).implementations()]


@pytest.mark.parametrize(("groups", "mask"), [(1, 0), (16, 0), (1, 2)])
def test_a_convolution_inverts_a_single_dst_scale_in_every_implementation(engine, groups, mask):
    assert (DIVIDED != INVERTED).any()
    dst = dnn.MemoryDesc(MULTIPLES.shape, "u8", "axb")
    case = convolution(FORWARD, dst.dims, 16, 1, groups=groups, scales={"dst": mask}).but(dst=dst)
    weights = np.eye(16).reshape(16, 16, 1, 1) if groups == 1 else 1
    for got in on_each(case, engine, {"src": MULTIPLES, "weights": weights, "dst_scale": SCALE}):
        np.testing.assert_array_equal(got, DIVIDED if mask else INVERTED)
    assert "; div dst_scale f32" in problem_key(case.desc(engine).resolved.problem)


def test_the_direct_kernel_inverts_it_on_the_host_too():
    case = convolution(FORWARD, MULTIPLES.shape, 16, 1, groups=16, scales={"dst": 0})
    case, engine = case.but(dst=dnn.MemoryDesc(MULTIPLES.shape, "u8")), host_engine()
    got = case.run(engine, {"src": MULTIPLES, "weights": 1, "dst_scale": SCALE}, case.desc(engine, impl="cuda:direct"))
    np.testing.assert_array_equal(got["dst"], INVERTED)


def test_a_reorder_divides_by_its_dst_scale_in_every_implementation(engine):
    case = reorder(MULTIPLES.shape, "f32", "u8").but(scales={"dst": 0})
    for got in on_each(case, engine, {"src": MULTIPLES, "dst_scale": SCALE}):
        np.testing.assert_array_equal(got, DIVIDED)


@pytest.mark.parametrize(("dtype", "tag"), [("f32", "axb"), ("bf16", "abx")])
def test_an_average_of_the_largest_values_does_not_overflow(engine, dtype, tag):
    dims, largest = (1, 8, 3, 3), oracle.limits(dtype)[1]
    values = np.broadcast_to(np.reshape([largest, -largest] * 4, (1, 8, 1, 1)), dims)
    case = pooling(FORWARD, dims, "avg_include_padding", dtype, tag, kernel=3)
    on_every_implementation(case, engine, {"src": values})  # which compares with the oracle

    case = pooling("Backward", (1, 8, 5), "avg_include_padding", dtype, tag, kernel=2, strides=1)
    for impl in case.desc(engine).implementations():
        got = case.run(engine, {"src": 0, "diff_dst": largest}, case.desc(engine, impl=impl))["diff_src"]
        assert (got == np.multiply([0.5, 1, 1, 1, 0.5], largest)).all()


@pytest.mark.parametrize("impl", ["cuda:whole_image", "cuda:vectors"])
def test_an_average_does_not_overflow_on_the_host_either(impl):
    case = pooling(FORWARD, (1, 1, 3, 3), "avg_include_padding", "f32", kernel=3)
    case.check(host_engine(), impl=impl, inputs={"src": np.full((1, 1, 3, 3), 2.0**127)})
