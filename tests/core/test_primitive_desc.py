"""What all primitive descriptors share: identity, emptiness, queries and the choice of implementation."""

import pytest

import primdesc as dnn
from tests.common import BIAS, CONV, DECONV, DST, POOL, PROBLEMS, REORDER, SOFTMAX, SRC, each_problem, f32, invalid

TENSORS = ["src", "weights", "bias", "dst", "diff_src", "diff_weights", "diff_bias", "diff_dst"]
GENERAL = {"cpu": "cpu:numpy", "gpu": "cuda:direct"}


@each_problem
def test_a_descriptor_is_an_immutable_value(engine, case):
    desc = case.desc(engine)
    assert {desc, case.desc(engine)} == {desc}
    assert desc != case.but(scratchpad="user").desc(engine)
    assert [other for other in PROBLEMS if other.desc(engine) == desc] == [case]
    with pytest.raises((dnn.InvalidArgumentError, AttributeError)):
        desc.dst_desc = SRC
    assert case.name in repr(desc)


def test_descriptors_of_two_engines_differ(cpu, gpu):
    assert CONV.desc(cpu) != CONV.desc(gpu)


@each_problem
def test_tensors_are_reported_as_given_or_as_zero(engine, case):
    desc = case.desc(engine)
    for name in TENSORS:
        assert getattr(desc, f"{name}_desc") == desc.arg_desc(name)
        if name != "dst" or case.direction != "Forward":
            assert desc.arg_desc(name) == case.keywords.get(name, dnn.MemoryDesc())
    for name in ("src_scale", "weights_scale", "dst_scale", "src_zero_point", "dst_zero_point", "post_op_0"):
        assert desc.arg_desc(name).is_zero
    assert desc.workspace_desc == desc.arg_desc("workspace")
    assert desc.workspace_desc.is_zero == (case.family != "Pooling")
    assert desc.scratchpad_desc == desc.arg_desc("scratchpad") == dnn.MemoryDesc()
    with invalid("source"):
        desc.arg_desc("source")


@each_problem
def test_the_users_scratchpad_is_flat_bytes(engine, case):
    library, user = case.desc(engine), case.but(scratchpad="user").desc(engine)
    scratchpad = user.scratchpad_desc
    assert scratchpad.is_zero or (scratchpad.ndims, scratchpad.dtype) == (1, "u8")
    assert (user.query("memory_consumption"), library.query("memory_consumption")) == (0, scratchpad.nbytes)
    case.but(scratchpad="user").check(engine)


def test_the_descriptors_of_attribute_arguments(engine):
    operand = dnn.MemoryDesc((1, 6, 1, 4), "f16", "nhwc")
    desc = CONV.but(
        src=dnn.MemoryDesc(SRC.dims, "u8"),
        weights=dnn.MemoryDesc((6, 4, 3, 3), "s8"),
        dst=dnn.MemoryDesc(DST.dims, "s8"),
        scales={"src": 0, "weights": 1},
        zero_points={"src": 2, "dst": 0},
        post_ops=[dnn.Sum(), dnn.Binary("mul", operand), dnn.Eltwise("relu"), dnn.Prelu(0b1010)],
    ).desc(engine)
    assert (desc.arg_desc("src_scale"), desc.arg_desc("weights_scale")) == (f32(1), f32(6))
    assert desc.arg_desc("src_zero_point") == dnn.MemoryDesc((4,), "s32")
    assert desc.arg_desc("dst_zero_point") == dnn.MemoryDesc((1,), "s32")
    assert desc.arg_desc("post_op_1") == operand
    assert (desc.arg_desc("post_op_3").dims, desc.arg_desc("post_op_3").dtype) == ((1, 6, 1, 4), "f32")
    assert all(desc.arg_desc(name).is_zero for name in ("dst_scale", "post_op_0", "post_op_2"))


@each_problem
def test_queries_that_all_answer(engine, case):
    desc = case.desc(engine)
    directions = {"Forward": "forward_training", "BackwardWeights": "backward_weights", "Reorder": None}
    assert desc.query("primitive_kind") == dnn.Primitive(desc).kind == case.family.lower()
    assert desc.query("prop_kind") == directions.get(case.direction, "backward_data")
    assert desc.query("engine") == desc.query("scratchpad_engine") == engine
    assert desc.query("attributes") == dnn.Attr()
    assert desc.query("impl_info") == desc.query("impl_info_str")
    assert desc.query("bytes") >= sum(desc.arg_desc(name).nbytes for name in TENSORS)
    assert desc.query("flops") >= 0
    assert (desc.query("alpha"), desc.query("beta")) == (None, None)
    with invalid("stride_count"):
        desc.query("stride_count")


@pytest.mark.parametrize(
    ("case", "answers"),
    [
        (
            CONV.but(bias=BIAS, strides=(2, 1), padding=[(1, 0), (2, 3)], dilation=(1, 2)),
            {
                "alg_kind": "convolution_direct",
                "strides": (2, 1),
                "padding_l": (1, 2),
                "padding_r": (0, 3),
                "dilations": (1, 2),
                "axis": None,
                "num_of_inputs": 3,
                "num_of_outputs": 1,
                "reorder_src_engine": None,
            },
        ),
        (CONV, {"flops": 2 * (2 * 6 * 5 * 4) * (4 * 3 * 3), "bytes": 4 * (336 + 216 + 240), "num_of_inputs": 2}),
        (CONV.but(weights=f32(6, 2, 3, 3), groups=2), {"flops": 2 * (2 * 6 * 5 * 4) * (2 * 3 * 3)}),
        (CONV.but(algorithm="convolution_auto"), {"alg_kind": "convolution_direct"}),
        (CONV.but(prop_kind="forward_inference"), {"prop_kind": "forward_inference"}),
        (DECONV, {"alg_kind": "deconvolution_direct", "flops": 2 * (2 * 4 * 7 * 6) * (6 * 3 * 3)}),
        (SOFTMAX.but(axis=-3), {"axis": 1, "alg_kind": "softmax_accurate", "strides": None, "kernel": None}),
        (POOL, {"kernel": (2, 2), "strides": (2, 2), "dilations": (1, 1), "padding_l": (0, 0), "num_of_outputs": 2}),
        (POOL.but(prop_kind="forward_inference"), {"alg_kind": "pooling_max", "num_of_outputs": 1}),
        (REORDER, {"alg_kind": None, "axis": None, "padding_r": None, "bytes": 2 * SRC.nbytes}),
    ],
)
def test_answers_are_resolved(engine, case, answers):
    desc = case.desc(engine)
    assert {name: desc.query(name) for name in answers} == answers


@each_problem
def test_an_empty_descriptor_is_false_and_unusable(engine, case):
    refused = case.but(**{next(iter(case.keywords)): f32(3)})
    with invalid():
        refused.desc(engine)
    empty = refused.desc(engine, allow_empty=True)
    for desc in (empty, getattr(dnn, f"{case.name}Desc")()):
        assert not desc
        for use in (dnn.Primitive, lambda d: d.dst_desc, lambda d: d.query("flops"), lambda d: d.implementations()):
            with invalid("empty"):
                use(desc)
    assert case.desc(engine, allow_empty=True) == case.desc(engine)


def test_allow_empty_covers_the_unimplemented(engine):
    winograd = CONV.but(algorithm="convolution_winograd")
    with pytest.raises(dnn.UnimplementedError, match=r"(?i)winograd"):
        winograd.desc(engine)
    assert not winograd.desc(engine, allow_empty=True)


@each_problem
def test_each_listed_implementation_can_be_forced(engine, case):
    desc = case.desc(engine)
    names = list(desc.implementations())
    assert names[-1] == GENERAL[engine.kind]
    assert desc.query("impl_info").startswith(names[0])
    for impl in dict.fromkeys([*names, *desc.variants()]):
        forced = case.desc(engine, impl=impl)
        assert forced.query("impl_info").split(":")[:2] == impl.split(":")[:2]
        assert ":".join(impl.split(":")[:2]) in forced.explain()
    for name in names:  # each family's own tests run all of its variants
        own = [variant for variant in desc.variants() if f"{variant}:".startswith(f"{name}:")]
        for impl in (name, own[-1]):
            case.check(engine, impl=impl)


def test_an_unknown_implementation(engine):
    refusals = (dnn.InvalidArgumentError, dnn.UnimplementedError)
    with pytest.raises(refusals, match=f"impl.*cuda:magic.*{GENERAL[engine.kind]}"):
        CONV.desc(engine, impl="cuda:magic")


def test_a_refusal_by_a_faster_implementation_is_explained(gpu):
    src, weights = dnn.MemoryDesc((2, 64, 14, 14), "f64", "nhwc"), dnn.MemoryDesc((64, 64, 3, 3), "f64", "any")
    case = CONV.but(src=src, weights=weights)
    desc = case.desc(gpu)
    assert list(desc.implementations()) in (["cuda:fma", "cuda:direct"], ["cuda:direct"])  # the latter before sm_80
    assert "cuda:wgmma" in desc.explain()
    with pytest.raises(dnn.UnimplementedError, match=r"f64|sm_90"):
        case.desc(gpu, impl="cuda:wgmma")
    assert not case.desc(gpu, impl="cuda:wgmma", allow_empty=True)


def test_only_the_primitive_compiles(gpu):
    def kernels():
        info = dnn.kernel_cache_info()
        return info.compiled + info.loaded

    before = kernels()
    desc = CONV.but(post_ops=[dnn.Eltwise("abs")] * 7).desc(gpu)  # a chain that no other test has built
    assert desc.explain()
    assert kernels() == before
    dnn.Primitive(desc)
    assert kernels() > before
