"""64-bit integers keep every bit. The oracle holds values as float64, so these tests compare with Python's ints."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.cli import main
from tests import harness, oracle
from tests.common import invalid
from tests.cuda.host import host_engine
from tests.hazards.problems import FORWARD, convolution, pooling, reorder, softmax

LOW, HIGH = -(2**63), 2**63 - 1
EDGES = [0, 1, -1, 127, 128, -129, 65536, 2**31, -(2**31) - 1, 2**53 + 1, -(2**53) - 1, HIGH - 1, HIGH, LOW + 1, LOW]


def results(case, engine, src):
    """The outputs of each implementation, by name and in their own types."""
    for impl in case.desc(engine).implementations():
        desc = case.desc(engine, impl=impl)
        memories = {name: dnn.Memory(tensor, engine) for name, tensor in desc.arguments.items()}
        memories["src"].write(src)
        dnn.Primitive(desc).execute(dnn.Stream(engine), **memories)
        yield {name: memory.read() for name, memory in memories.items()}


def assert_converts(engine, values, source, target, want):
    for outputs in results(reorder((len(values),), source, target), engine, np.array(values, oracle.NUMPY[source])):
        assert outputs["dst"].tolist() == want


def test_a_reorder_between_layouts_keeps_every_bit(engine):
    values = np.random.default_rng(0).integers(LOW, HIGH, (2, 5, 3, 7))
    for outputs in results(reorder(values.shape, "s64", "s64 aBx4b"), engine, values):
        np.testing.assert_array_equal(outputs["dst"], values, strict=True)


@pytest.mark.parametrize("other", ["s32", "u8"])
def test_other_integers_saturate_and_come_back(engine, other):
    low, high = map(int, oracle.limits(other))
    clipped = [min(max(value, low), high) for value in EDGES]
    assert_converts(engine, EDGES, "s64", other, clipped)
    assert_converts(engine, clipped, other, "s64", clipped)


@pytest.mark.parametrize("source", ["f32", "f64"])
def test_floats_saturate(engine, source):
    values = [2.5, -3.5, np.nan, 2.0**63 - 2**39, 2.0**63, np.inf, -(2.0**63), -1e30]
    assert_converts(engine, values, source, "s64", [2, -4, 0, 2**63 - 2**39, HIGH, HIGH, LOW, LOW])


@pytest.mark.parametrize(("target", "bits"), [("f64", 53), ("f32", 24), ("bf16", 8)])
def test_a_float_is_rounded_once(engine, target, bits):
    step = 2 ** (61 - bits)
    values = [2**60 + step // 2 + 1, 2**60 + step // 2, 2**60 + 3 * step // 2 - 1, 2**60 + 3 * step // 2, HIGH]
    want = [2**60 + step, 2**60, 2**60 + step, 2**60 + 2 * step, 2**63]
    assert_converts(engine, values + [-x for x in values], "s64", target, want + [-x for x in want])


def test_the_kernels_convert_on_the_host_too():
    for source, target, values, want in (
        ("s64", "s32", [2**53 + 1, -5], [2**31 - 1, -5]),
        ("s64", "bf16", [2**60 + 2**52 + 1, -(2**60) - 2**52], [2**60 + 2**53, -(2**60)]),
    ):
        outputs = next(results(reorder((2,), source, target), host_engine(), np.array(values)))
        assert outputs["dst"].tolist() == want


@pytest.mark.host
def test_max_pooling_tells_neighbours_apart_and_padding_never_wins(engine):
    src = np.array([[[LOW, 2**53, 2**53 + 1, HIGH, HIGH - 1]]])
    for outputs in results(pooling(FORWARD, src.shape, "max", "s64", kernel=2, padding=[(3, 0)]), engine, src):
        assert outputs["dst"].tolist() == [[[LOW, LOW, 2**53 + 1, HIGH]]]
        assert outputs["workspace"].tolist() == [[[0, 1, 1, 0]]]


def test_other_primitives_read_or_write_it(engine):
    dims = (2, 4, 6)
    convolution(FORWARD, dims, 4, dtype="f32").but(src=dnn.MemoryDesc(dims, "s64", "axb")).check(engine)
    convolution(FORWARD, dims, 4, dtype="f32").but(dst=dnn.MemoryDesc(dims, "s64", "axb")).check(engine)
    softmax(FORWARD, dims, 2, "s64").but(dst=dnn.MemoryDesc(dims, "f32")).check(engine)


@pytest.mark.parametrize(
    "case",
    [
        reorder((4,), "s64", "s64").but(zero_points={"dst": 0}),
        reorder((4,), "s32", "s64").but(post_ops=[dnn.Sum()]),
        pooling(FORWARD, (1, 1, 4), "max", "s64", kernel=2, post_ops=[dnn.Eltwise("relu")]),
        pooling(FORWARD, (1, 1, 4), "avg_include_padding", "s64", kernel=2),
        pooling("Backward", (1, 1, 4), "max", "s64", kernel=2),
    ],
)
def test_what_would_lose_bits_between_two_s64_tensors_is_refused(cpu, case):
    with pytest.raises(dnn.UnimplementedError, match=r"s64.*f64"):
        case.desc(cpu)


def test_the_functions_keep_int64_and_uint64(engine):
    for dtype, values in (np.int64, [2**53, 2**53 + 1, LOW, LOW + 1]), (np.uint64, [2**64 - 1, 1, 2**63, 2**63 + 1]):
        got, where = F.max_pool(harness.to_engine(np.array([[values]], dtype), engine), 2, return_indices=True)
        assert (got.dtype, got.tolist()) == (dtype, [[[max(values[:2]), values[3]]]])
        assert where.tolist() == [[[np.argmax(values[:2]), 3]]]
    assert F.reorder(harness.to_engine(np.array(EDGES), engine), "a").tolist() == EDGES
    assert F.max_pool(harness.to_engine(np.uint32([[[2**32 - 2, 2**32 - 1]]]), engine), 2).item() == 2**32 - 1


@pytest.mark.parametrize(
    ("dtype", "want"),
    [("s64", [3, 2**60 + 2**36 + 1, HIGH]), ("u8", [3, 255, 255]), ("f32", [3, 2**60 + 2**37, 2**64])],
)
def test_uint64_is_converted_from_its_exact_values(engine, dtype, want):
    values = harness.to_engine(np.array([3, 2**60 + 2**36 + 1, 2**64 - 1], np.uint64), engine)
    assert F.reorder(values, dtype=dtype).tolist() == want
    assert dnn.reorder(values, dnn.MemoryDesc((3,), dtype)).read().tolist() == want
    with invalid("uint64", "2^53"):
        dnn.reorder(values, "a")


def test_pytorchs_tensors_are_shared_and_kept():
    torch = pytest.importorskip("torch")
    signed = torch.tensor([[[2**53, 2**53 + 1]]])
    assert dnn.Memory.wrap(signed).desc.dtype == "s64"
    for x in signed, signed.to(torch.uint64):
        assert (F.max_pool(x, 2).dtype, F.max_pool(x, 2).item()) == (x.dtype, 2**53 + 1)
        assert F.max_pool(x, 2, out=torch.zeros(1, 1, 1, dtype=torch.int64)).item() == 2**53 + 1
        assert dnn.reorder(x, dnn.MemoryDesc(x.shape, "s64")).read().tolist() == signed.tolist()


@pytest.mark.parametrize("problem", ["--reorder --sdt s64 --ddt s32 2x8x4x4", "--pool --dt s64 --alg max ic2ih4kh2ph2"])
def test_the_benchmark_takes_it(problem):
    assert main(["bench", *problem.split(), "--engine", "cpu", "--check-only"]) == 0
