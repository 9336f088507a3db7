"""Reads the folder that PRIMDESC_CONFORMANCE names, and states its problems in primdesc's terms."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from tests.cases import Case

FOLDER = os.environ.get("PRIMDESC_CONFORMANCE")


@cache
def document(name):
    return json.loads((Path(FOLDER) / name).read_text())


@cache
def arrays(name):
    with np.load(Path(FOLDER) / name) as archive:
        return dict(archive)


def each_case(name, where=lambda case: True, key="cases"):
    """Parametrise `case` over the cases of one file."""
    if not FOLDER:
        absent = pytest.param(None, id="absent", marks=pytest.mark.skip(reason="PRIMDESC_CONFORMANCE is not set"))
        return pytest.mark.parametrize("case", [absent])
    cases = [case for case in document(name)[key] if where(case)]
    assert cases, f"{name} holds no such case"
    return pytest.mark.parametrize("case", cases, ids=[case.get("id", str(i)) for i, case in enumerate(cases)])


def status_of(action):
    """oneDNN's name for how `action` ends."""
    try:
        action()
    except dnn.Error as error:
        return error.status
    return "success"


def memory_desc(record):
    if "strides" in record:
        return dnn.MemoryDesc(record["dims"], record["dtype"], strides=record["strides"])
    return dnn.MemoryDesc(record["dims"], record["dtype"], record["tag"])


def post_op(record):
    if record["kind"] == "sum":
        return dnn.Sum(record["scale"], record["zero_point"], record.get("dtype"))
    if record["kind"] == "eltwise":
        return dnn.Eltwise(record["alg"], record["alpha"], record["beta"])
    if record["kind"] == "binary":
        return dnn.Binary(record["alg"], memory_desc(record["src1"]))
    return dnn.Prelu(record["mask"])


def as_case(problem):
    """A recorded problem as a `Case`."""
    keywords = {name: memory_desc(record) for name, record in problem["tensors"].items()}
    renamed = {"alg": "algorithm", "axis": "axis", "kernel": "kernel", "strides": "strides"}
    keywords |= {ours: problem[theirs] for theirs, ours in renamed.items() if theirs in problem}
    if "dilations" in problem:
        keywords["dilation"] = [gap + 1 for gap in problem["dilations"]]
        keywords["padding"] = list(zip(problem["padding_l"], problem["padding_r"], strict=True))
    if "hint" in problem:
        keywords["hint"] = as_case(problem["hint"])

    attr = problem.get("attr", {})
    renamed = {
        "scales": "scales",
        "zero_points": "zero_points",
        "fpmath_mode": "fpmath",
        "scratchpad_mode": "scratchpad",
    }
    keywords |= {ours: attr[theirs] for theirs, ours in renamed.items() if theirs in attr}
    if "post_ops" in attr:
        keywords["post_ops"] = [post_op(record) for record in attr["post_ops"]]

    family, direction = problem["primitive"].title(), problem.get("prop_kind", "")
    if direction.startswith("forward"):
        return Case(f"{family}Forward", prop_kind=direction, **keywords)
    if family in ("Softmax", "Pooling"):
        return Case(f"{family}Backward", **keywords)
    return Case(family + direction.title().replace("_", ""), **keywords)
