"""TensorFlow Lite's packed weights, reached by one reorder each and compared as raw buffers."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.conformance.data import arrays, each_case

FILE = "cases/weights_layouts.json"


def tag_of(case):
    if case["needs"] != "planes":
        return case["tag"]
    group = case["output_group_size"]
    return f"4ihwIO{4 * group}o" if case["layout"].startswith("2DX4I4") else f"4ohwIO{group}o4i"


def ohwi_index(case):
    return oracle.Layout.from_tag(case["dims"], "ohwi").offsets()


def packed(engine, case, values, dtype, source_tag):
    src = harness.memory(values, engine, dtype, source_tag)
    dst = harness.Tensor(dnn.MemoryDesc(case["dims"], dtype, tag_of(case)), engine, is_output=True)
    desc = dnn.ReorderDesc(engine, src=src.desc, dst=dst.memory.desc, spatial_remap=case["spatial_remap"])
    stream = dnn.Stream(engine)
    dnn.Primitive(desc).execute(stream, src=src, dst=dst.memory)
    stream.wait()
    dst.check_writes()
    return harness.to_host(dst.memory.buffer)


@each_case(FILE)
def test_descriptor(case):
    desc = dnn.MemoryDesc(case["dims"], "f16", tag_of(case))
    assert (list(desc.padded_dims), desc.nbytes) == (case["padded_dims"], 2 * case["elements"])
    assert desc == dnn.MemoryDesc(case["dims"], "f16", case["letter_tag"] or desc.tag)
    assert bool(desc.leading_block) == (case["needs"] == "planes")


@each_case(FILE)
def test_the_oracle_agrees(case):
    layout = oracle.Layout.from_tag(case["dims"], tag_of(case))
    index = np.full(layout.extent, -1)
    index[layout.offsets()] = oracle.reorder(ohwi_index(case), case["spatial_remap"])
    np.testing.assert_array_equal(index, arrays("cases/weights_layouts.npz")[f"{case['id']}_index"])
    assert layout.padding_offsets().size == case["padding_elements"]


@pytest.mark.host
@each_case(FILE)
@pytest.mark.parametrize("source_tag", ["ohwi", "hwio"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_values(engine, case, source_tag, dtype):
    got = packed(engine, case, oracle.convert(ohwi_index(case), "f16"), dtype, source_tag)
    np.testing.assert_array_equal(got, arrays("cases/weights_layouts.npz")[case["id"]])


@pytest.mark.host
@each_case(FILE)
@pytest.mark.parametrize("source_tag", ["ohwi", "hwio"])
def test_where_each_element_comes_from(engine, case, source_tag):
    got = packed(engine, case, ohwi_index(case) + 1, "f32", source_tag)
    np.testing.assert_array_equal(got - 1, arrays("cases/weights_layouts.npz")[f"{case['id']}_index"])
