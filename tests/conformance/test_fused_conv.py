"""PaddlePaddle's convolution cases: bias, residual and activation, its padding rules, and gradients."""

import numpy as np
import pytest

import primdesc as dnn
from tests import oracle
from tests.cases import Case
from tests.conformance.data import document, each_case

FILE = "cases/fused_conv.json"


def geometry(case):
    """Paddle's way of stating the geometry, in ours. Its SAME alone resets the dilation."""
    given = case["given"]
    numbers = given["paddings"]
    explicit = numbers if len(numbers) == 2 else [numbers[:2], numbers[2:]]
    return {
        "strides": case["strides"],
        "padding": {"EXPLICIT": explicit, "VALID": "valid", "SAME": "same"}[given["padding_algorithm"]],
        "dilation": 1 if given["padding_algorithm"] == "SAME" else given["dilations"],
    }


def tensor(case, name):
    tag = {"weights": case["weights_tag"], "bias": "x"}.get(name, case["data_tag"])
    return dnn.MemoryDesc(case[f"{name}_dims"], case["dtype"], tag)


def forward(case, residual=None):
    keywords = {name: tensor(case, name) for name in ("src", "weights", "bias") if case[f"{name}_dims"]}
    post_ops = [residual] if residual else []
    if activation := case["activation"]:
        post_ops.append(dnn.Eltwise(activation["kind"], activation["min"], activation["max"]))
    return Case("ConvolutionForward", **keywords, **geometry(case), groups=case["groups"], post_ops=post_ops)


def random_inputs(case):
    rng = np.random.default_rng(0)
    return {
        name: oracle.convert(rng.uniform(*bounds, case[f"{name}_dims"]), case["dtype"])
        for name, bounds in document(FILE)["common"]["uniform_ranges"].items()
        if case[f"{name}_dims"]
    }


def finite_differences(problem, inputs, name, step):
    """The gradient of the mean of dst by the input `name`."""
    gradient = np.zeros(inputs[name].shape)
    for index in np.ndindex(*gradient.shape):
        nudge = np.zeros(gradient.shape)
        nudge[index] = step
        above, below = (problem.expected(inputs | {name: inputs[name] + by})["dst"].mean() for by in (nudge, -nudge))
        gradient[index] = (above - below) / (2 * step)
    return gradient


def assert_resolved(desc, case):
    assert list(desc.query("padding_l")) == case["pad_begin"]
    assert list(desc.query("padding_r")) == case["pad_end"]
    assert list(desc.geometry.dilation) == case["dilations"]


@each_case(FILE)
def test_geometry_and_dst_are_inferred(engine, case):
    desc = forward(case).desc(engine)
    assert_resolved(desc, case)
    assert desc.dst_desc == tensor(case, "dst")


@each_case(FILE, key="padding_examples")
def test_padding_examples(engine, case):
    src, weights = (dnn.MemoryDesc((1, 1, *case[key]), "f32") for key in ("input", "kernel"))
    desc = dnn.ConvolutionForwardDesc(engine, src=src, weights=weights, **geometry(case))
    assert_resolved(desc, case)
    assert list(desc.dst_desc.dims[2:]) == case["output"]


@each_case(FILE, lambda case: not case["residual_dims"])
def test_forward(engine, case):
    forward(case).check(engine, inputs=random_inputs(case), **document(FILE)["common"]["forward"])


@each_case(FILE, lambda case: case["residual_dims"])
@pytest.mark.parametrize("route", ["sum", "binary", "binary in place"])
def test_forward_with_residual(engine, case, route):
    inputs = random_inputs(case)
    inputs["dst" if route == "sum" else "post_op_0"] = inputs.pop("residual")
    problem = forward(case, dnn.Sum() if route == "sum" else dnn.Binary("add", tensor(case, "residual")))
    in_place = "post_op_0" if route == "binary in place" else None
    problem.check(engine, inputs=inputs, in_place=in_place, **document(FILE)["common"]["forward"])


@each_case(FILE, lambda case: case["activation"])
def test_activation_reaches_both_bounds(engine, case):
    inputs = random_inputs(case)
    inputs["src"] *= 8
    dst = forward(case).check(engine, inputs=inputs, **document(FILE)["common"]["forward"])["dst"]
    assert (dst.min(), dst.max()) == (case["activation"]["min"], case["activation"]["max"])


@each_case(FILE, lambda case: case["check_gradients"])
@pytest.mark.parametrize("name", ["src", "weights"])
def test_gradient(engine, case, name):
    rules, inputs, problem = document(FILE)["common"]["gradients"], random_inputs(case), forward(case)
    other = "weights" if name == "src" else "src"
    backward = Case(
        "ConvolutionBackwardData" if name == "src" else "ConvolutionBackwardWeights",
        **{f"diff_{name}": tensor(case, name), other: tensor(case, other), "diff_dst": tensor(case, "dst")},
        **geometry(case),
        groups=case["groups"],
        hint=problem,
    )
    diff_dst = oracle.convert(np.full(case["dst_dims"], 1 / np.prod(case["dst_dims"])), case["dtype"])

    got = backward.check(engine, inputs={other: inputs[other], "diff_dst": diff_dst}, rtol=1e-5, atol=1e-7)

    want = finite_differences(problem, inputs, name, rules["step"])
    error = np.abs(got[f"diff_{name}"] - want) / np.where(np.abs(want) < rules["small_reference"], 1, np.abs(want))
    assert error.max() <= min(run["max_relative_error"] for run in rules["runs"] if name in run["wrt"])
