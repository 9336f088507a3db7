"""Results against those recorded from oneDNN, for the product and for the oracle."""

import numpy as np
import pytest

from tests import oracle
from tests.conformance.data import arrays, as_case, each_case

FILE = "onednn/numerics.json"
# oneDNN rounds to fp8 through f16, and we round once. By case: inputs, oneDNN's results for them, and ours.
ROUNDED_TWICE = {"reorder_convert-d264a5": [(61439, np.inf, 57344), (1.1251, 1.0, 1.25)]}


def recorded(case, name):
    return oracle.decode(arrays("onednn/numerics.npz")[f"{case['id']}.{name}"])


def inputs_of(case):
    inputs = {}
    for name in case["inputs"]:
        values = recorded(case, name)
        match name.split("."):
            case ["dst_init"]:
                inputs["dst"] = values
            case ["scales" | "zero_points" as kind, tensor]:
                inputs[f"{tensor}_{kind[:-1]}"] = values
            case ["post_op", i, "src1"]:
                inputs[f"post_op_{i}"] = values
            case ["post_op", i, "weights"]:
                mask = case["problem"]["attr"]["post_ops"][int(i)]["mask"]
                inputs[f"post_op_{i}"] = oracle.expand_prelu(values, mask, case["problem"]["tensors"]["dst"]["dims"])
            case _:
                inputs[name] = values
    return inputs


def assert_conforms(case, outputs):
    for name, limits in case["outputs"].items():
        got, want = outputs[name], recorded(case, name)
        for value, theirs, ours in ROUNDED_TWICE.get(case["id"], ()):
            differs = recorded(case, "src") == np.float32(value)
            assert want[differs].tolist() == [theirs]
            want[differs] = ours
        np.testing.assert_allclose(got, want, limits["rtol"], limits["atol"], err_msg=name, strict=True)
        if "max_inexact" in limits:
            assert np.count_nonzero(got != want) <= limits["max_inexact"]


@pytest.mark.host
@each_case(FILE)
def test_numerics(engine, case):
    problem = as_case(case["problem"])
    in_place = ("diff_dst" if problem.direction == "Backward" else "src") if case["problem"].get("in_place") else None
    assert_conforms(case, problem.run(engine, inputs_of(case), in_place=in_place))


@each_case(FILE)
def test_the_oracle_agrees(case):
    problem, tensors = as_case(case["problem"]), case["problem"]["tensors"]
    exact = problem.expected(inputs_of(case))
    assert_conforms(case, {name: oracle.convert(values, tensors[name]["dtype"]) for name, values in exact.items()})
