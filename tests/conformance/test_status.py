"""Which problems are accepted, invalid or unimplemented, against oneDNN's verdicts."""

from tests.cases import Case
from tests.conformance.data import as_case, each_case, status_of

FILE = "onednn/status.json"

# Where primdesc gives another answer on purpose, or settles one that oneDNN leaves open.
DIFFERENCES = {
    "conv-232a72": "success",  # integer src with float weights is converted as it is read
    "conv-0b57c0": "success",  # every valid problem runs: f32 to bf16
    "conv-dcf34c": "success",  # and f64
    "conv-f4e3cb": "success",  # the hint of a backward convolution is optional
    "deconv-6869e9": "success",
    "softmax-1d1d3f": "success",
    "conv-879db8": "invalid_arguments",  # the output size is a floor
    "conv-f94914": "invalid_arguments",  # what oneDNN leaves unchecked is invalid: a binary that does not broadcast
    "pooling-2733c6": "invalid_arguments",  # a kernel of 0
    "reorder-d9b114": "invalid_arguments",  # a mask beyond the rank
    "softmax-743979": "invalid_arguments",  # dims that differ
}


def conforming_answers(case):
    if case["id"] in DIFFERENCES:
        return {DIFFERENCES[case["id"]]}
    if case["basis"] == "unchecked":
        return {case["status"], "invalid_arguments"}
    may_be_honoured = "attr" in case["problem"] and case["problem"]["primitive"] != "softmax"
    if case["status"] == "unimplemented" and (may_be_honoured or case["basis"] == "coverage"):
        return {"unimplemented", "success"}
    return {case["status"]}


@each_case(FILE)
def test_status(engine, case):
    assert status_of(lambda: as_case(case["problem"]).desc(engine)) in conforming_answers(case), case["title"]


@each_case(FILE, lambda case: "resolved" in case)
def test_any_resolves_as_in_onednn(engine, case):
    desc = as_case(case["problem"]).desc(engine)
    for name, want in case["resolved"].items():
        got = desc.arg_desc(name)
        assert (list(got.padded_dims), list(got.strides)) == (want["padded_dims"], want["strides"])
        assert got.inner_blocks == tuple(zip(want["inner_idxs"], want["inner_blks"], strict=True))


@each_case(FILE, lambda case: "success" in conforming_answers(case))
def test_what_is_accepted_is_computed(engine, case):
    """Above all, an attribute that oneDNN lacks is honoured or refused, and never ignored."""
    problem = as_case(case["problem"])
    status = status_of(lambda: problem.desc(engine))
    if status != "success":
        assert status in conforming_answers(case)
    elif problem.name == "PoolingBackward" and "hint" not in problem.keywords:
        geometry = {key: value for key, value in problem.keywords.items() if not key.startswith("diff_")}
        forward = Case("PoolingForward", src=problem.keywords["diff_src"], **geometry)
        problem.but(hint=forward).check(engine)
    else:
        problem.check(engine)
