"""oneDNN's softmax test: the nine points that each case must show, and the values, which it does not compare."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.cases import Case
from tests.conformance.data import document, each_case, status_of

FILE = "cases/softmax.json"


def is_valid(case):
    return case["expect"] == "ok"


def tensor(case, name):
    return dnn.MemoryDesc(case["dims"], case[name]["dtype"], case[name]["tag"])


def passes(case):
    """The forward problem, followed in a backward case by the backward one."""
    common = {"axis": case["axis"], "algorithm": case["algorithm"], "dst": tensor(case, "dst")}
    if case["prop"] != "backward_data":
        return [Case("SoftmaxForward", src=tensor(case, "src"), prop_kind=case["prop"], **common)]
    forward = Case("SoftmaxForward", src=tensor(case, "forward_src"), prop_kind="forward_training", **common)
    gradients = {name: tensor(case, name) for name in ("diff_src", "diff_dst")}
    return [forward, Case("SoftmaxBackward", hint=forward, **gradients, **common)]


def sine_fill(desc, mean):
    """Upstream's fill, which goes by the physical index."""
    return oracle.convert(mean + mean * np.sin(np.arange(37)), str(desc.dtype))[harness.layout_of(desc).offsets() % 37]


def attributes_of(probe, ndims):
    attr = probe["attr"]
    if "post_op" not in attr:
        return {key: {attr[key]: attr["mask"]} for key in ("scales", "zero_points") if key in attr}
    if attr["post_op"] == "sum":
        return {"post_ops": [dnn.Sum(attr["scale"])]}
    if attr["post_op"] == "eltwise":
        return {"post_ops": [dnn.Eltwise(attr["algorithm"], attr["alpha"], attr["beta"])]}
    if attr["post_op"] == "prelu":
        return {"post_ops": [dnn.Prelu(attr["mask"])]}
    ones = {"ones, rank of dst": [1] * ndims, "ones, rank of dst minus 1": [1] * (ndims - 1)}
    dims = ones.get(str(attr["dims"]), attr["dims"])
    return {"post_ops": [dnn.Binary(attr["algorithm"], dnn.MemoryDesc(dims, attr["dtype"]))]}


@each_case(FILE, lambda case: not is_valid(case))
def test_invalid(engine, case):
    assert status_of(lambda: passes(case)[-1].desc(engine)) == "invalid_arguments", case["reason"]


@each_case(FILE, is_valid)
def test_handles(engine, case):
    for problem in passes(case):
        assert not getattr(dnn, f"{problem.name}Desc")()
        assert not dnn.Primitive()
        desc = problem.desc(engine)
        primitive = dnn.Primitive(desc)
        assert desc
        assert primitive
        assert primitive.kind == "softmax"
        assert primitive.desc == desc
        assert dnn.Primitive(primitive.desc).desc.dst_desc == desc.dst_desc
        with pytest.raises(dnn.InvalidArgumentError, match="cache_blob"):
            dnn.Primitive(desc, cache_blob=b"")


@each_case(FILE, is_valid)
def test_queries(engine, case):
    for problem in passes(case):
        desc = problem.desc(engine)
        assert desc.query("primitive_kind") == "softmax"
        assert desc.query("prop_kind") == problem.keywords.get("prop_kind", "backward_data")
        assert (desc.query("axis"), desc.query("alg_kind")) == (case["axis"], case["algorithm"])
        for name in ("src", "dst", "diff_src", "diff_dst", "weights", "diff_weights", "workspace"):
            given = problem.keywords.get(name, dnn.MemoryDesc())
            assert getattr(desc, f"{name}_desc") == desc.arg_desc(name)
            assert given.is_any or desc.arg_desc(name) == given
    for name, tag in case["resolved_tags"].items():
        assert desc.arg_desc(name) == dnn.MemoryDesc(case["dims"], case[name]["dtype"], tag)


@each_case(FILE, is_valid)
def test_attribute_probes(engine, case):
    for problem in passes(case):
        forward = "forward_int8" if case.get("int8") else "forward_float"
        column = "backward" if problem.direction == "Backward" else forward
        for probe in document(FILE)["attribute_probes"]:
            probed = problem.but(**attributes_of(probe, len(case["dims"])))
            if probe[column] == "accept":
                assert probed.desc(engine), probe["id"]
            elif probe[column] == "empty":
                assert not probed.desc(engine, allow_empty=True), probe["id"]
            elif probe[column] == "refuse":
                with pytest.raises((dnn.InvalidArgumentError, dnn.UnimplementedError)):
                    probed.desc(engine)


@each_case(FILE, lambda case: is_valid(case) and not case["large"])
def test_the_empty_workspace_is_accepted(engine, case):
    descs = [problem.desc(engine) for problem in passes(case)]
    workspace, stream = dnn.Memory(descs[0].workspace_desc, engine), dnn.Stream(engine)
    assert workspace.desc.is_zero
    for desc, names in zip(descs, [("src", "dst"), ("dst", "diff_dst", "diff_src")], strict=False):
        arguments = {name: dnn.Memory(desc.arg_desc(name), engine) for name in names}
        dnn.Primitive(desc).execute(stream, workspace=workspace, **arguments)
        assert np.isfinite(oracle.decode(arguments[names[-1]].read(stream=stream))).all()


@each_case(FILE, is_valid)
def test_values(engine, case):
    forward, *backward = passes(case)
    # A probability is held to a relative bound alone, since it may be far smaller than any absolute one.
    limits = {"rtol": 1e-5, "atol": 1e-5 if case["algorithm"] == "softmax_log" else 0.0}
    problem, source, inputs = forward, "src", {"src": sine_fill(forward.desc(engine).src_desc, 1)}
    outputs = forward.check(engine, inputs=inputs, **limits)
    if backward:
        problem, source = backward[0], "diff_dst"
        inputs = {"dst": outputs["dst"], "diff_dst": sine_fill(problem.desc(engine).diff_dst_desc, 2)}
        # The gradient is a difference of terms as large as 4 times a probability, or as 4 for the logarithm.
        limits["atol"] = 4e-5 * (1.0 if case["algorithm"] == "softmax_log" else outputs["dst"].max(initial=0))
        problem.check(engine, inputs=inputs, **limits)
    if case["in_place"]:
        problem.check(engine, inputs=inputs, in_place=source, **limits)


@each_case(FILE, lambda case: is_valid(case) and case.get("int8") and 0 not in case["dims"])
def test_int8_values_with_a_scale_that_spreads_them(engine, case):
    [problem] = passes(case)
    src = sine_fill(problem.desc(engine).src_desc, 1)
    exact = problem.expected({"src": src})["dst"]
    scale = np.float32(exact.flat[np.abs(exact).argmax()] / 120)  # negative for the logarithm, so that u8 holds it
    got = problem.but(scales={"dst": 0}).check(engine, inputs={"src": src, "dst_scale": [scale]}, atol=1e-3)
    assert got["dst"].max() == 120
