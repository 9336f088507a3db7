"""`primdesc.layouts`."""

import re
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc import layouts

TAGS = ["nchw", "nhwc", "hwio", "nChw8c", "OIhw4i16o4i", "OhwI1o4i4o", "4ihwIO8o", "4ohwIO2o4i"]


def tflite_offset(name, group, dims, o, i, y, x):
    """TFLite's own index arithmetic, with no tags."""
    slices_out, slices_in = -(-dims[0] // (4 * group)) * group, -(-dims[1] // 4)
    taps, tap = dims[2] * dims[3], y * dims[3] + x
    (o1, o0), (i1, i0) = divmod(o, 4), divmod(i, 4)
    grouped = (((o1 // group * taps + tap) * slices_in + i1) * group + o1 % group) * 16
    custom = ((o1 * slices_in + i1) * taps + tap) * 16
    return {
        "OSpatialIOGroupI4O4": grouped + 4 * i0 + o0,
        "OSpatialIOGroupO4I4": grouped + 4 * o0 + i0,
        "OICustomSpatialI4O4": custom + 4 * i0 + o0,
        "OICustomSpatialO4I4": custom + 4 * o0 + i0,
        "2DX4I4YIsSpatialIAndXIsOOGroupO4": (((i0 * taps + tap) * slices_in + i1) * slices_out + o1) * 4 + o0,
        "2DX4O4YIsSpatialIAndXIsOOGroupI4": (((o0 * taps + tap) * slices_in + i1) * slices_out + o1) * 4 + i0,
    }[name]


@pytest.mark.parametrize(
    ("name", "group"),
    [(name, group) for name in layouts.TFLITE for group in (1, 2, 3) if group == 1 or "Group" in name],
)
def test_tflite_layouts_put_each_weight_where_tflite_does(name, group):
    dims = (13, 7, 2, 3)
    desc = dnn.MemoryDesc(dims, "f16", dnn.layouts.tflite(name, group))
    assert desc.padded_dims == (13 + -13 % (4 * group), 8, 2, 3)
    for index in np.ndindex(dims):
        assert desc.offset(index) == tflite_offset(name, group, dims, *index)


@pytest.mark.parametrize(
    ("text", "tag"),
    [
        ("nChw8c", "nChw8c"),
        ("aBx16b", "aBx16b"),
        ("OSpatialIOGroupI4O4", "OhwI4i4o"),
        ("kOSpatialIOGroupI4O4:2", "OhwI2o4i4o"),
        ("2DX4O4YIsSpatialIAndXIsOOGroupI4:2", "4ohwIO2o4i"),
    ],
)
def test_resolve(text, tag):
    assert layouts.resolve(text) == tag


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("any", "names a layout"),
        ("nchw8c", "capital"),
        ("OSpatialIOGroup", "expected one of OSpatialIOGroupI4O4"),
        ("OSpatialIOGroupI4O4:", "after the colon"),
        ("OSpatialIOGroupI4O4:0", "at least 1"),
        ("OICustomSpatialI4O4:2", "has no groups"),
        (None, "layout is None"),
    ],
)
def test_resolve_refuses(text, words):
    with pytest.raises(dnn.InvalidArgumentError, match=words):
        layouts.resolve(text)


@pytest.mark.parametrize("tag", TAGS)
def test_physical_axes_index_the_buffer(tag):
    values = np.arange(1, 1 + 17 * 9 * 2 * 3, dtype=np.int32).reshape(17, 9, 2, 3)
    memory = dnn.reorder(values, tag)
    array = memory.buffer.reshape(layouts.physical_shape(memory.desc))
    index = np.indices(values.shape)
    gathered = array[tuple(index[a.axis] // a.unit % a.size for a in layouts.physical_axes(memory.desc))]
    np.testing.assert_array_equal(gathered, values)


@pytest.mark.parametrize("tag", [*TAGS, "aBx4b"])
def test_a_physical_shape_gives_the_padded_dims_back(tag):
    desc = dnn.MemoryDesc((17, 9, 1, 3), "f32", tag)
    assert layouts.from_physical_shape(layouts.physical_shape(desc), "f32", tag) == desc.like(desc.padded_dims)


@pytest.mark.parametrize(("shape", "words"), [((2, 3, 5, 5), "5 axes"), ((2, 3, 5, 5, 4), "blocks"), ((), "5 axes")])
def test_a_shape_that_the_tag_cannot_give(shape, words):
    with pytest.raises(dnn.InvalidArgumentError, match=words):
        layouts.from_physical_shape(shape, "f32", "nChw8c")


@pytest.mark.parametrize("how", [{"tag": "any"}, {"strides": (8, 2)}])
def test_only_a_dense_layout_has_a_physical_shape(how):
    with pytest.raises(dnn.InvalidArgumentError, match="a layout that a tag gives"):
        layouts.physical_shape(dnn.MemoryDesc((2, 3), "f32", **how))


def test_the_page_on_memory_is_true():
    page = (Path(__file__).parents[1] / "docs/memory.md").read_text()
    examples = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    assert "assert" in examples
    exec(examples, {})
    for name in layouts.TFLITE:
        assert f"| `{name}` | `{layouts.tflite(name, 2 if 'Group' in name else 1)}`" in page
