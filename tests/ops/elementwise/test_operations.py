"""The operations of an expression on both engines: exact on integers, and as accurate as the output's type needs."""

import math
import operator

import numpy as np
import pytest

import primdesc as dnn
from primdesc.base.dtypes import DataType
from primdesc.core import dispatch
from primdesc.ir.expression import step
from primdesc.ir.formula import read
from primdesc.ops.elementwise.problem import map_problem
from tests.common import execute, f32, invalid


def computed(engine, formulas, x, y, dtype):
    """Return a row for each formula of (x, y). One kernel computes them all, and each row selects its own."""
    dims = len(formulas), x.size
    arrays = {"x": np.tile(x, (dims[0], 1)), "y": y[None], "row": np.arange(dims[0], dtype=np.uint8)[:, None]}
    arrays["dst"] = np.zeros(dims, dtype)
    memories = {
        name: dnn.reorder(each, dnn.MemoryDesc(each.shape, each.dtype), engine) for name, each in arrays.items()
    }
    tensors = {name: memory.desc.as_tensor(name) for name, memory in memories.items()}
    x, y, row = (read(tensors[name], tensors["x"]) for name in ("x", "y", "row"))
    result = formulas[0](x, y)
    for index, formula in enumerate(formulas[1:], start=1):
        result = formula(x, y).where(row.combine("eq", index), result)
    problem = map_problem(tensors["x"], tensors["dst"], result.expression)
    program, stream = engine.backend.build(dispatch.choose(engine.backend, problem, None).plan, {}), dnn.Stream(engine)
    program.bind({name: memory.region.buffer for name, memory in memories.items()})(stream.queue)
    stream.wait()
    return memories["dst"].read()


def unary(op, alpha=0, beta=0):
    return lambda x, y: x.apply(op, alpha, beta)


def binary(op):
    return lambda x, y: x.combine(op, y)


def pairs(values, dtype):
    return [each.ravel() for each in np.meshgrid(*[np.array(values, dtype)] * 2)]


def wrapped(number, bits=64):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def truncated(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


@pytest.mark.host
def test_s64_is_exact(engine):
    x, y = pairs([-(2**63), -(2**60) - 1, -7, -2, -1, 0, 1, 2, 3, 7, 200, 2**60 + 1, 2**63 - 1], np.int64)
    answers = {
        binary("floor_div"): lambda x, y: y and x // y,
        binary("remainder"): lambda x, y: y and x % y,
        binary("trunc_div"): lambda x, y: y and truncated(x, y),
        binary("fmod"): lambda x, y: y and x - truncated(x, y) * y,
        binary("power"): lambda x, y: pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0,
        unary("pow", 2, 3): lambda x, y: 2 * x**3,
        unary("pow", 1, 5): lambda x, y: x**5,
        unary("wrap", 8, 1): lambda x, y: wrapped(x, 8),
        unary("wrap", 32, 0): lambda x, y: x % 2**32,
        unary("sign"): lambda x, y: (x > 0) - (x < 0),
        unary("nonzero"): lambda x, y: x != 0,
    } | {unary(op): lambda x, y: x for op in ("floor", "ceil", "trunc", "round")}
    want = [
        [wrapped(answer(*pair)) for pair in zip(x.tolist(), y.tolist(), strict=True)] for answer in answers.values()
    ]
    assert computed(engine, list(answers), x, y, np.int64).tolist() == want


def test_narrow_integers_wrap_exactly_where_asked(engine):
    x, y = pairs([-(2**31), -3, 0, 2**31 - 3], np.int32)
    got = computed(engine, [lambda x, y: (x * y).apply("wrap", 32, 1)], x, y, np.int32)
    np.testing.assert_array_equal(got[0], x * y)


@pytest.mark.host
@np.errstate(all="ignore")
def test_floats_follow_numpy(engine):
    x, y = pairs([-np.inf, -6, -2.5, -1, -0.0, 0, 1e-9, 0.1, 1, 3, 1e20, np.inf, np.nan], np.float32)
    names = "floor", "ceil", "trunc", "sign", "sin", "cos", "reciprocal", "log1p", "expm1"
    answers = {unary(name): getattr(np, name)(x) for name in names}
    answers |= {unary("rsqrt"): 1 / np.sqrt(x), unary("nonzero"): x != 0, binary("trunc_div"): np.trunc(x / y)}
    answers |= {binary("floor_div"): x // y, binary("remainder"): x % y, binary("fmod"): np.fmod(x, y)}
    np.testing.assert_allclose(computed(engine, list(answers), x, y, np.float32), list(answers.values()), rtol=1e-6)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


SMOOTH = {
    ("div", 0, 0): lambda x: x / x[::-1],
    ("elu", 1, 0): lambda x: np.where(x > 0, x, np.expm1(x)),
    ("erf", 0, 0): np.vectorize(math.erf),
    ("gelu_erf", 0, 0): lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    ("gelu_tanh", 0, 0): lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    ("logistic", 0, 0): sigmoid,
    ("mish", 0, 0): lambda x: x * np.tanh(np.logaddexp(x, 0)),
    ("pow", 1, -3): lambda x: x**-3,
    ("pow", 1, 1.5): lambda x: np.power(x, 1.5),
    ("rsqrt", 0, 0): lambda x: 1 / np.sqrt(x),
    ("soft_relu", -2, 0): lambda x: np.logaddexp(-2 * x, 0) / -2,
    ("swish", 1, 0): lambda x: x * sigmoid(x),
} | {(name, 0, 0): getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "reciprocal", "sqrt", "tanh")}


@np.errstate(all="ignore")
def assert_accurate(engine, dtype, functions, stride=1):
    """Check that the error is under a fifth of a unit in the last place, beyond the half of rounding."""
    x = np.arange(0, 2**16, stride, np.uint16).view(dtype.numpy)
    formulas = [operator.truediv if each[0] == "div" else unary(*each) for each in functions]
    results = computed(engine, formulas, x, x[::-1].copy(), dtype.numpy).astype(np.float64)
    for function, got in zip(functions, results, strict=True):
        exact = SMOOTH[function](x.astype(np.float64))
        bits, least = (11, 2.0**-24) if dtype == "f16" else (8, 1e-35)  # tails below that are flushed
        unit = np.maximum(np.ldexp(1.0, np.frexp(exact)[1] - bits) * (exact != 0), least)
        off = [(exact + side * unit).astype(dtype.numpy).astype(np.float64) for side in (-0.2, 0.2)]
        right = ((off[0] <= got) & (got <= off[1])) | (np.isnan(got) & np.isnan(exact))
        assert right.all(), (function, x[~right][:5], got[~right][:5])


@pytest.mark.parametrize("dtype", [DataType.f16, DataType.bf16])
@pytest.mark.parametrize("function", SMOOTH, ids=str)
def test_every_16_bit_input(gpu, function, dtype):
    assert_accurate(gpu, dtype, [function])


@pytest.mark.host
def test_cheap_forms_are_accurate(device):
    assert_accurate(device, DataType.f16, list(SMOOTH), stride=32)
    assert_accurate(device, DataType.f16, [("gelu_erf", 0, 0)], stride=32)


OTHER = f32(4).as_tensor("other")


@pytest.mark.parametrize(
    ("expression", "dtype", "approximated"),
    [
        (step("tanh") + step("mul", OTHER) + step("relu"), "bf16", ["tanh"]),
        (step("tanh") + step("sub", OTHER), "f16", []),
        (step("exp") + step("log") + step("mul", OTHER), "f16", ["log"]),
        (step("exp") + step("add", OTHER) + step("abs"), "s8", []),
        (step("gelu_erf"), "f16", ["gelu_erf"]),
        (step("gelu_erf") + step("mul", OTHER), "f16", []),
        (step("gelu_erf") + step("div", OTHER), "u8", ["gelu_erf"]),
        (step("pow", None, 1, 1000), "f16", []),
        *((step("exp"), dtype, []) for dtype in ("f32", "u16", "bool")),
    ],
)
def test_a_cheap_form_is_used_only_where_nothing_magnifies_its_error(expression, dtype, approximated):
    assert [node.op for node in expression.rounded_to(DataType(dtype)).nodes if node.approximate] == approximated


@pytest.mark.host
def test_bool_is_true_for_all_but_zero(engine):
    x = dnn.reorder(np.array([0, -0.0, 1e-40, 0.25, 256, np.nan], np.float32), f32(6), engine)
    flags = dnn.Memory(dnn.MemoryDesc((6,), "bool"), engine)
    execute(dnn.ReorderDesc(engine, src=x.desc, dst=flags.desc), engine, src=x, dst=flags)
    assert flags.read().view(np.uint8).tolist() == [0, 0, 1, 1, 1, 1]
    attr = dnn.Attr(post_ops=[dnn.Binary("add", flags.desc)])
    desc = dnn.BinaryDesc(engine, src_0=x.desc, src_1=flags.desc, src_2=flags.desc, algorithm="select", attr=attr)
    execute(desc, engine, src_0=x, src_1=flags, src_2=flags, post_op_0=flags, dst=x)
    np.testing.assert_array_equal(x.read(), [0, 0, 1, 1.25, 257, np.nan])


def test_bool_is_moved_but_not_computed_with(cpu):
    flags = dnn.MemoryDesc((2, 3), bool)
    assert dnn.ConcatDesc(cpu, srcs=[flags, flags], axis=0).dst_desc.dtype == "bool"
    assert dnn.PadDesc(cpu, src=flags, padding=[(1, 1)], value=1).dst_desc.dtype == "bool"
    with invalid("src holds bool"):
        dnn.SoftmaxForwardDesc(cpu, src=flags, dst=f32(2, 3), axis=1)
    with invalid("indices holds bool"):
        dnn.GatherDesc(cpu, src=f32(2, 3), indices=flags)
