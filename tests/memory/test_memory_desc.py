"""`MemoryDesc`: making one, reading it back, comparing it and storing it."""

import copy
import enum
import json

import ml_dtypes
import numpy as np
import pydantic
import pytest

import primdesc as dnn
from tests import oracle
from tests.common import f32, invalid


def test_the_default_is_row_major():
    desc = dnn.MemoryDesc([2, 3, 4], "f16")
    assert isinstance(desc, pydantic.BaseModel)
    assert (desc.dims, desc.ndims, desc.padded_dims, desc.strides) == ((2, 3, 4), 3, (2, 3, 4), (12, 4, 1))
    assert (desc.offset0, desc.nbytes, desc.tag, desc.inner_blocks) == (0, 48, "abc", ())
    assert not (desc.is_zero or desc.is_any or desc.leading_block)


def test_the_zero_descriptor():
    zero = dnn.MemoryDesc()
    assert (zero.is_zero, zero.dims, zero.ndims, zero.nbytes) == (True, (), 0, 0)
    assert {zero, dnn.MemoryDesc((), "f32"), dnn.MemoryDesc((2, 3), "s8", "undef")} == {zero}
    assert not f32(2, 0).is_zero


def test_any_has_dims_and_type_but_no_layout():
    desc = f32(2, 3, tag="any")
    assert (desc.is_any, desc.dims, desc.dtype, desc.nbytes) == (True, (2, 3), "f32", 0)
    assert desc.permute_axes((1, 0)) == f32(3, 2, tag="any")
    assert desc.reshape((6,)) == f32(6, tag="any")
    with invalid("any"):
        desc.offset((0, 0))


@pytest.mark.parametrize(("name", "numpy"), oracle.NUMPY.items())
def test_types_by_name_or_by_numpy_type(name, numpy):
    desc = dnn.MemoryDesc((3,), name)
    assert isinstance(desc.dtype, enum.StrEnum)
    assert (desc.dtype, f"{desc.dtype}", desc.nbytes) == (name, name, 3 * numpy.itemsize)
    assert desc == dnn.MemoryDesc((3,), numpy) == dnn.MemoryDesc((3,), numpy.type)


@pytest.mark.parametrize("dtype", ["f8", "u64", np.uint64, np.complex64, np.dtype(">f4"), ml_dtypes.float8_e4m3, None])
def test_other_types_are_refused(dtype):
    with invalid("dtype"):
        dnn.MemoryDesc((3,), dtype)


def test_numpy_integers_are_dims():
    desc = dnn.MemoryDesc((np.int64(2**53 + 1), np.int8(1)), "u8")
    assert desc.dims == (2**53 + 1, 1)
    assert {type(dim) for dim in desc.dims} == {int}


@pytest.mark.parametrize("dims", [(2, -3), (2, 3.0), (2, "3"), (True, 3), (1,) * 13, (2**70,), (2**40, 2**40)])
def test_bad_dims(dims):
    with invalid("dims"):
        dnn.MemoryDesc(dims, "f32")


@pytest.mark.parametrize(
    "tag",
    ["", "abc", "abcc", "abce", "aBcd", "abcd8b", "aBcd0b", "aBcd8", "aBcd8e", "nchx", "NCHW", "nchw ", "4aabcd4"],
)
def test_bad_tags(tag):
    with invalid("tag", tag):
        f32(2, 3, 4, 5, tag=tag)


def test_a_tag_and_strides_exclude_each_other():
    with invalid("tag", "strides"):
        dnn.MemoryDesc((2, 3), "f32", "ab", strides=(3, 1))


def test_a_tag_outside_onednns_list():
    desc = f32(5, 7, 2, tag="wOI3i5o2i")
    assert (desc.tag, desc.padded_dims) == ("cAB3b5a2b", (5, 12, 2))
    assert desc.inner_blocks == ((1, 3), (0, 5), (1, 2))


def test_a_leading_block_is_outermost_and_the_lowest_part_of_its_axis():
    desc = f32(17, 9, 1, 2, tag="4ihwIO8o")
    assert (desc.inner_blocks, desc.padded_dims, desc.tag) == (((0, 8),), (24, 12, 1, 2), "4bcdBA8a")
    assert tuple(desc.leading_block)[:2] == (1, 4)
    assert [desc.offset((0, i, 0, 0)) for i in range(5)] == [0, 144, 288, 432, 24]
    assert desc != f32(17, 9, 1, 2, tag="hwIO8o4i")


def test_tag_and_matches():
    assert dnn.MemoryDesc((2, 3, 4, 5), "f32", strides=(60, 1, 15, 3)).tag == "acdb"
    assert f32(2, 3, 4, 5, tag="nhwc").matches("ohwi")
    assert not f32(2, 3, 4, 5, tag="nhwc").matches("nchw")
    for strides in [(10, 1), (0, 1), (8, 2)]:
        desc = dnn.MemoryDesc((3, 4), "f32", strides=strides)
        assert desc.tag is None
        assert not desc.matches("ab")


@pytest.mark.parametrize("width", [4, 5])
def test_every_second_column_is_a_valid_layout(width):
    assert dnn.MemoryDesc((3, (width + 1) // 2), "f32", strides=(width, 2)).offset((2, 1)) == 2 * width + 2


@pytest.mark.parametrize("strides", [(4, 2), (1,), (3, 1, 1), (-3, 1), (2**62, 1)])
def test_bad_strides(strides):
    with invalid("strides"):
        dnn.MemoryDesc((3, 3), "f32", strides=strides)


def test_the_stride_of_a_unit_axis_does_not_count():
    first, second = (dnn.MemoryDesc((2, 1, 3, 3), "f32", strides=(9, stride, 3, 1)) for stride in (9, 1))
    assert first == second
    assert hash(first) == hash(second)
    assert first.matches("nchw")
    assert first.matches("nhwc")


def test_offset0_counts_in_equality():
    parent = f32(4, 6)
    assert parent.submemory((2, 6), (0, 0)) == f32(2, 6) != parent.submemory((2, 6), (2, 0))
    assert parent != "f32"


@pytest.mark.parametrize("index", [(2, 0), (0, -1), (0,), (0, 0, 0)])
def test_an_index_out_of_range(index):
    with invalid("index"):
        f32(2, 3).offset(index)


@pytest.mark.parametrize("desc", [dnn.MemoryDesc(), f32(2, 3, tag="any"), f32(0, 3), f32(5, 5, 1, tag="4owIO2o4i")])
def test_special_descriptors_survive_json_and_copying(desc):
    assert dnn.MemoryDesc.model_validate_json(desc.model_dump_json()) == desc
    assert dnn.MemoryDesc.model_validate(desc.model_dump()) == desc
    assert copy.deepcopy(desc) == desc


def test_a_descriptor_nests_in_a_users_model():
    class Layer(pydantic.BaseModel):
        weights: dnn.MemoryDesc

    layer = Layer(weights=f32(9, 7, 3, 3, tag="OIhw8i8o"))
    assert Layer.model_validate_json(layer.model_dump_json()) == layer


def test_json_is_small_and_versioned():
    text = f32(128, 64, 56, 56, tag="nhwc").model_dump_json()
    assert len(text) < 120
    with invalid("version", 99):
        dnn.MemoryDesc.model_validate_json(json.dumps(json.loads(text) | {"version": 99}))


@pytest.mark.parametrize("text", ["", "{", "[]", "null", "3", '{"dims": "x"}', b"\xff"])
def test_bad_json(text):
    with invalid():
        dnn.MemoryDesc.model_validate_json(text)


@pytest.mark.parametrize("change", [{"dims": [2, -3]}, {"dims": [2]}, {"dtype": "f7"}, {"surprise": 1}])
def test_stored_json_is_validated(change):
    stored = json.loads(f32(2, 3, tag="ba").model_dump_json())
    with invalid():
        dnn.MemoryDesc.model_validate_json(json.dumps(stored | change))


def test_a_tag_in_capitals_is_told_its_spelling():
    with invalid("write 'nhwc'"):
        dnn.MemoryDesc((1, 2, 3, 4), "f32", "NHWC")
