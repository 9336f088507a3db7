"""`Attr` and the post-ops as values, and which primitives take which."""

import json
import pickle

import pydantic
import pytest

import primdesc as dnn
from tests.common import CONV, DECONV, POOL, REORDER, SOFTMAX, SRC, each_problem, f32, invalid

INT8 = {
    "src": dnn.MemoryDesc((2, 4, 7, 6), "u8"),
    "weights": dnn.MemoryDesc((6, 4, 3, 3), "s8"),
    "dst": dnn.MemoryDesc((2, 6, 5, 4), "s8"),
}


def full_attr():
    post_ops = [dnn.Sum(0.5, 1, "s8"), dnn.Eltwise("clip", 0, float("inf")), dnn.Binary("add", SRC), dnn.Prelu(2)]
    return dnn.Attr(scales={"weights": 1, "src": 0}, zero_points={"src": 0}, post_ops=post_ops, fpmath="tf32")


def test_defaults():
    attr = dnn.Attr()
    assert (dict(attr.scales), dict(attr.zero_points), tuple(attr.post_ops)) == ({}, {}, ())
    assert (attr.fpmath, attr.scratchpad) == ("strict", "library")
    assert dnn.Sum() == dnn.Sum(scale=1, zero_point=0, dtype=None)


def test_an_attr_is_a_value():
    assert {full_attr(), full_attr(), pickle.loads(pickle.dumps(full_attr()))} == {full_attr()}
    assert full_attr() != dnn.Attr()
    assert dnn.Attr(scales={"src": 0, "dst": 0}) == dnn.Attr(scales={"dst": 0, "src": 0})


@pytest.mark.parametrize("bound", [float("inf"), float("-inf"), 0.1])
def test_an_attr_survives_the_json_of_a_users_model(bound):
    class Layer(pydantic.BaseModel):
        attr: dnn.Attr

    layer = Layer(attr=dnn.Attr(post_ops=[dnn.Eltwise("clip", bound, bound), dnn.Sum(bound)]))
    assert Layer.model_validate_json(layer.model_dump_json()) == layer
    assert Layer.model_validate(json.loads(json.dumps(layer.model_dump(mode="json"), allow_nan=False))) == layer


def test_an_attr_copies_what_it_is_given():
    scales, post_ops = {"src": 0}, [dnn.Sum()]
    attr = dnn.Attr(scales=scales, post_ops=post_ops)
    scales["dst"] = 0
    post_ops.clear()
    with pytest.raises((TypeError, dnn.InvalidArgumentError)):
        attr.scales["dst"] = 0
    assert (dict(attr.scales), list(attr.post_ops)) == ({"src": 0}, [dnn.Sum()])


def test_algorithms_take_short_names_and_equal_onednns():
    assert dnn.Eltwise("relu") == dnn.Eltwise("eltwise_relu", 0, 0)
    assert dnn.Binary("add", SRC) == dnn.Binary("binary_add", SRC)
    assert (dnn.Eltwise("relu").algorithm, dnn.Binary("add", SRC).algorithm) == ("eltwise_relu", "binary_add")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: dnn.Eltwise("rellu"), ["rellu", "relu"]),
        (lambda: dnn.Eltwise("binary_add"), ["binary_add"]),
        (lambda: dnn.Binary("relu", SRC), ["relu"]),
        (lambda: dnn.Binary("add", dnn.MemoryDesc()), ["src1"]),
        (lambda: dnn.Eltwise("clip"), ["alpha", "beta"]),
        (lambda: dnn.Eltwise("clip", 0), ["beta"]),
        (lambda: dnn.Eltwise("clip_v2", beta=6), ["alpha"]),
        (lambda: dnn.Eltwise("clip", 7, 6), ["7", "6"]),
        (lambda: dnn.Prelu(-1), ["mask", "-1"]),
        (lambda: dnn.Attr(scales={"src": -1}), ["src", "-1"]),
        (lambda: dnn.Attr(zero_points={"dst": -2}), ["dst", "-2"]),
        (lambda: dnn.Attr(scales={"bias": 0}), ["bias"]),
        (lambda: dnn.Attr(scales={"src": 0.5}), ["src", "0.5"]),
        (lambda: dnn.Attr(fpmath="fast"), ["fpmath", "fast", "strict"]),
        (lambda: dnn.Attr(scratchpad="mine"), ["scratchpad", "mine", "user"]),
    ],
)
def test_invalid_when_set(make, words):
    with invalid(*words):
        make()


def test_the_33rd_post_op():
    with pytest.raises(dnn.OutOfMemoryError, match="32"):
        dnn.Attr(post_ops=[dnn.Sum()] * 33)


@pytest.mark.parametrize("case", [CONV, DECONV, SOFTMAX, POOL], ids=lambda case: case.name)
@pytest.mark.parametrize("dims", [(1, 1, 1), (1, 5, 1, 1), (1, 1, 1, 1, 1)])
def test_a_binary_operand_must_broadcast_to_dst(engine, case, dims):
    with invalid(dims):
        case.but(post_ops=[dnn.Binary("add", f32(*dims))]).desc(engine)


def test_a_binary_operand_may_be_any(engine):
    case = CONV.but(post_ops=[dnn.Binary("add", f32(2, 6, 5, 4, tag="any"))])
    assert not case.desc(engine).arg_desc("post_op_0").is_any
    case.check(engine)


def test_a_mask_beyond_the_rank(engine):
    for case in (CONV.but(post_ops=[dnn.Prelu(16)]), REORDER.but(scales={"src": 16})):
        with invalid("mask", 16):
            case.desc(engine)


@pytest.mark.parametrize(
    "case",
    [
        CONV.but(scales={"src": 0, "weights": 1, "dst": 0}),
        CONV.but(zero_points={"src": 0, "dst": 0}),
        CONV.but(**INT8, scales={"src": 2}),
        CONV.but(**INT8, scales={"dst": 2}),
        CONV.but(**INT8, scales={"weights": 3}),
        CONV.but(**INT8, zero_points={"weights": 0}),
        CONV.but(**INT8, zero_points={"src": 1}),
        POOL.but(scales={"src": 0, "dst": 0}),
        POOL.but(post_ops=[dnn.Sum(2.0), dnn.Prelu(2)]),
        REORDER.but(scales={"src": 1, "dst": 2}),
        REORDER.but(post_ops=[dnn.Eltwise("relu"), dnn.Sum(1.0, 2)]),
    ],
)
def test_what_onednn_lacks_is_honoured_or_unimplemented(engine, case):
    try:
        case.desc(engine)
    except dnn.UnimplementedError as error:
        assert any(word in str(error) for word in ("scale", "zero", "post"))
    else:
        case.check(engine, bound=4)


@pytest.mark.parametrize("case", [SOFTMAX, POOL, REORDER], ids=lambda case: case.name)
def test_a_scale_for_a_tensor_that_is_not_there(engine, case):
    with pytest.raises(dnn.UnimplementedError, match=r"weights|scale"):
        case.but(scales={"weights": 0}).desc(engine)


@each_problem
def test_fpmath_permits_and_never_forces(engine, case):
    case.but(fpmath="any").check(engine, rtol=2**-7, atol=2**-7)


def test_strict_math_is_not_tf32(engine):
    src, weights = f32(1, 64, 16, 16, tag="nhwc"), f32(64, 64, 1, 1, tag="any")
    case = CONV.but(src=src, weights=weights)
    inputs = case.inputs(case.desc(engine))
    case.check(engine, inputs=inputs | {"src": inputs["src"] * (1 + 2**-14)})
