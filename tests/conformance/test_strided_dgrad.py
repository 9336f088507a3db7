"""CUTLASS's strided backward-data cases, f16 to f32, which must match exactly."""

import zlib

import numpy as np
import pytest

import primdesc as dnn
from tests import oracle
from tests.cases import Case
from tests.conformance.data import document, each_case

FILE = "cases/strided_dgrad.json"


def fill(name, dims):
    """The values of one tensor. They go by the physical index, and all three tensors lie channels last."""
    rule = document(FILE)["fill"][name]
    x = (oracle.Layout.from_tag(dims, "acdb").offsets() + rule["salt"]).astype(np.uint32) * np.uint32(2654435761)
    x = (x ^ (x >> 15)) * np.uint32(2246822519)
    return ((x >> 16) % (2 * rule["bound"] + 1)).astype(np.float64) - rule["bound"]


def check(engine, case):
    common = document(FILE)["common"]
    inputs = {name: fill(name, case[f"{name}_dims"]) for name in ("diff_dst", "weights")}
    post_ops = [] if case["alpha"] == 1 else [dnn.Eltwise("linear", case["alpha"])]
    if case["beta"] != 0:
        post_ops.append(dnn.Sum(case["beta"]))
        inputs["diff_src"] = fill("old_diff_src", case["diff_src_dims"])
    problem = Case(
        "ConvolutionBackwardData",
        **{
            name: dnn.MemoryDesc(case[f"{name}_dims"], common[name]["dtype"], common[name]["tag"])
            for name in ("diff_src", "weights", "diff_dst")
        },
        strides=case["strides"],
        padding=list(zip(case["pad_begin"], case["pad_end"], strict=True)),
        dilation=case["dilations"],
        mode=case["mode"],
        post_ops=post_ops,
    )

    got = problem.check(engine, inputs=inputs)["diff_src"].transpose(0, 2, 3, 1).astype("<i4")

    assert {"crc32": zlib.crc32(got.tobytes()), "sum": got.sum(), "max_abs": np.abs(got).max()} == case["expected"]


@pytest.mark.host
@each_case(FILE, lambda case: not case["large"])
def test_small(engine, case):
    check(engine, case)


@each_case(FILE, lambda case: case["large"])
def test_large(engine, case):
    check(engine, case)
