"""Memory descriptors against the layouts that oneDNN reports."""

import zlib

import numpy as np

from tests import harness, oracle
from tests.conformance.data import each_case, memory_desc, status_of

FILE = "onednn/layouts.json"


def outcome(case):
    desc = memory_desc(case["desc"])
    if case["op"] == "create":
        return desc
    return getattr(desc, case["op"])(*(case[key] for key in ("dims", "offsets", "permutation") if key in case))


def checksum(offsets):
    return zlib.crc32(np.asarray(offsets, "<i8").tobytes())


@each_case(FILE, lambda case: case["status"] != "success")
def test_refusal(case):
    assert status_of(lambda: outcome(case)) == case["status"]


@each_case(FILE, lambda case: case["op"] == "equal")
def test_equality(case):
    one, other = memory_desc(case["desc"]), memory_desc(case["other"])
    assert (one == other) is (other == one) is case["result"]["equal"]
    assert len({one, other}) == (1 if case["result"]["equal"] else 2)


@each_case(FILE, lambda case: case["op"] != "equal" and case["status"] == "success")
def test_layout(case):
    desc, want = outcome(case), case["result"]
    assert (list(desc.dims), desc.dtype, desc.nbytes) == (want["dims"], want["dtype"], want["size"])
    assert (desc.is_zero, desc.is_any) == (want["format_kind"] == "undef", want["format_kind"] == "any")
    if want["format_kind"] != "blocked":
        return

    assert (list(desc.padded_dims), desc.offset0) == (want["padded_dims"], want["offset0"])
    assert desc.inner_blocks == tuple(zip(want["inner_idxs"], want["inner_blks"], strict=True))
    axes = [axis for axis, dim in enumerate(want["padded_dims"]) if case["op"] != "reshape" or dim != 1]
    assert [desc.strides[axis] for axis in axes] == [want["strides"][axis] for axis in axes]
    if "canonical_tag" in want:
        assert desc.matches(want["canonical_tag"])
        assert desc.matches(desc.tag)
        if len(set(want["strides"])) == desc.ndims and 1 not in want["padded_dims"]:  # else several tags say it
            assert desc.tag == want["canonical_tag"]
    if "offsets_crc32" in want:
        offsets = harness.layout_of(desc).offsets()
        assert checksum(offsets) == want["offsets_crc32"]
        sample = list(np.ndindex(*desc.dims))[:: offsets.size // 200 + 1]
        assert [desc.offset(index) for index in sample] == [offsets[index] for index in sample]
    if "offsets" in want:
        assert [desc.offset(index) for index in np.ndindex(*desc.dims)] == want["offsets"]


@each_case(FILE, lambda case: case["op"] == "create" and "canonical_tag" in case.get("result", {}))
def test_the_oracle_agrees(case):
    layout, want = oracle.Layout.from_tag(case["desc"]["dims"], case["desc"]["tag"]), case["result"]
    assert oracle.letter_form(case["desc"]["tag"]) == want["canonical_tag"]
    assert (list(layout.padded_dims), list(layout.strides)) == (want["padded_dims"], want["strides"])
    if "offsets_crc32" in want:
        assert checksum(layout.offsets()) == want["offsets_crc32"]
